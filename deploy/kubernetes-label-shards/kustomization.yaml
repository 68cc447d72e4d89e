# One model whose labels are divided among four learners. The settings are in ../kubernetes.
# The count stands three times below, and cannot change without learning the topic again.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../kubernetes

patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: streamxml-learner
      spec:
        replicas: 4
        # A shard that replays is not ready, and the others need not wait for it.
        podManagementPolicy: Parallel
        template:
          spec:
            containers:
              - name: streamxml
                args:
                  - run
                  - --replicated
                  - --label-shard=$(POD_INDEX)/4
                  - --state=/state
                  - --publish-snapshots=$(STREAMXML_PUBLISH_SNAPSHOTS)/shard-$(POD_INDEX)
                  - --snapshot-interval=1m
                  - --fence-file=/tmp/fenced
                env:
                  - name: POD_INDEX
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: streamxml-replica
      spec:
        template:
          spec:
            containers:
              - name: streamxml
                args:
                  - serve
                  - --state=$(STREAMXML_PUBLISH_SNAPSHOTS)/shard-0
                  - --state=$(STREAMXML_PUBLISH_SNAPSHOTS)/shard-1
                  - --state=$(STREAMXML_PUBLISH_SNAPSHOTS)/shard-2
                  - --state=$(STREAMXML_PUBLISH_SNAPSHOTS)/shard-3
                # A replica maps every shard's model, and two of each during a swap.
                resources:
                  requests: {memory: 4608Mi}
                  limits: {memory: 8704Mi}

# Learners that share the topic's partitions, with a model for each in the object store.
# The other settings are in ../kubernetes. The sizes here are for twelve partitions.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../kubernetes
  - disruption-budget.yaml

configMapGenerator:
  - name: streamxml
    behavior: merge
    literals:
      # Producers must key each record by this field, so that a tenant stays in one partition.
      - STREAMXML_TENANT_FIELD=tenant
      # Both are for each partition.
      - STREAMXML_MEMORY=256MiB
      - STREAMXML_HOLD_DISK=1GiB

patches:
  # A sharded learner has no identity and no volume of its own.
  - target: {kind: StatefulSet, name: streamxml-learner}
    options: {allowKindChange: true}
    patch: |
      - {op: replace, path: /kind, value: Deployment}
      - {op: remove, path: /spec/serviceName}
      - {op: remove, path: /spec/volumeClaimTemplates}
      - {op: replace, path: /spec/replicas, value: 3}
      - op: replace
        path: /spec/template/spec/containers/0/volumeMounts
        value: [{name: tmp, mountPath: /tmp}]
      # Replicas read the state itself, so there is nothing to publish.
      - op: replace
        path: /spec/template/spec/containers/0/args
        value:
          - run
          - --sharded
          - --replicated
          - --state=$(STREAMXML_PUBLISH_SNAPSHOTS)
          - --publish-snapshots=
          - --snapshot-interval=1m
      # With one of the three away, each of the others holds six partitions.
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value:
          requests: {cpu: "1", memory: 2048Mi, ephemeral-storage: 20Gi}
          limits: {memory: 3584Mi}
  # A replica maps every partition's model, and two of each during a swap.
  - target: {kind: Deployment, name: streamxml-replica}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value:
          requests: {cpu: "1", memory: 3584Mi, ephemeral-storage: 8Gi}
          limits: {memory: 6656Mi}

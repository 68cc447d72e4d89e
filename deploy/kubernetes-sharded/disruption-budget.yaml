# The learners that stay take over the partitions of one that leaves, and have memory for no more.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamxml-learner
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: streamxml
      app.kubernetes.io/component: learner

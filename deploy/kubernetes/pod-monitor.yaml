# For the Prometheus Operator. The rules take a job for one stream, so the job is the namespace's.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: streamxml
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: streamxml
  podMetricsEndpoints:
    - port: http
      relabelings:
        - sourceLabels: [__meta_kubernetes_namespace]
          targetLabel: job
          replacement: streamxml/$1

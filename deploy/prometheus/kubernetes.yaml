# For a Prometheus in the cluster, without the Operator: add this to its scrape_configs.
# The rules take a job for one stream, so each namespace gets a job of its own.
scrape_configs:
  - job_name: streamxml
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
        regex: streamxml;http
        action: keep
      - source_labels: [__meta_kubernetes_namespace]
        target_label: job
        replacement: streamxml/$1

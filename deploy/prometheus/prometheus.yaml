# For the Compose stack. Give a learner and its replicas one job, and each other stream its own.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yaml

scrape_configs:
  - job_name: streamxml
    static_configs:
      - targets: ["streamxml:9464"]

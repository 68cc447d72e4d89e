apiVersion: 1
providers:
  - name: streamxml
    type: file
    options:
      path: /etc/grafana/dashboards

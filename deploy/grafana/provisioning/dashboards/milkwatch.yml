apiVersion: 1
providers:
  - name: milkwatch
    type: file
    options:
      path: /etc/grafana/dashboards

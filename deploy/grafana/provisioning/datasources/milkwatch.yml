apiVersion: 1
datasources:
  - name: milkwatch
    uid: milkwatch  # the dashboard relies on this
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 15s  # Prometheus's scrape interval

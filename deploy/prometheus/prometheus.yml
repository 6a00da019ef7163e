global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: milkwatch  # the alerts and the dashboard rely on this name
    static_configs:
      - targets: ["edge:9464"]  # the compose service; 127.0.0.1:9464 beside a daemon under systemd

# Alerts reach nobody until they are sent to an Alertmanager:
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["alertmanager.example:9093"]

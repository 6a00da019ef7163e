# The daemon, Mosquitto, Prometheus and Grafana on one computer; see docs/deploying.md.
name: milkwatch

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # it rotates; the default fills the disk that holds the readings

services:
  edge:
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile}
    depends_on: [mosquitto]
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 15s
    networks: [line, monitoring]
    ports: ["127.0.0.1:9464:9464"]
    volumes:
      - ./container/edge:/etc/milkwatch:ro  # the folder, so that a reload sees a replaced file
      - edge:/var/lib/milkwatch

  mosquitto:
    <<: *service
    image: eclipse-mosquitto:2.0.22
    user: mosquitto
    stop_grace_period: 1m  # it saves its queue as it stops
    networks: [line]
    ports: ["127.0.0.1:1883:1884"]
    volumes:
      - ./container/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ./mosquitto.conf:/mosquitto/config/conf.d/milkwatch.conf:ro
      - mosquitto:/mosquitto/data

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=1y
      - --storage.tsdb.retention.size=2GB
    networks: [monitoring]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana and put it in deploy/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/milkwatch.json
      # Grafana calls out for each of these unless told not to.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    networks: [monitoring]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

networks:
  line:
  monitoring:

volumes:
  edge:
  mosquitto:
  prometheus:
  grafana:

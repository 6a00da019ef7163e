"""What the daemon publishes: results and present values over MQTT, Sparkplug B and Prometheus."""

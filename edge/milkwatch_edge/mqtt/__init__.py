"""The MQTT client: connections, the daemon's session with the broker, and credentials."""

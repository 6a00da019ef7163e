"""The HTTP server: the read-only status page, `/health` and `/metrics`."""

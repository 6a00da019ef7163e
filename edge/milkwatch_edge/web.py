"""The HTTP server on the metrics port."""

import logging
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, MetricsHandler

from milkwatch_edge.config import MetricsConfig
from milkwatch_edge.errors import InputError

log = logging.getLogger(__name__)

STALLED_SECONDS = 5.0


@contextmanager
def serving(config: MetricsConfig, metrics: CollectorRegistry, daemon: object) -> Iterator[int]:
    """Serves on threads of its own, and gives the port."""

    class Handler(MetricsHandler):
        registry = metrics
        timeout = STALLED_SECONDS

    class Server(socketserver.ThreadingTCPServer):  # http.server's own would look its name up in the DNS
        address_family = socket.AF_INET6 if ":" in config.listen.host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: object, client_address: object) -> None:
            log.debug("a scrape failed", exc_info=True)

    try:
        server = Server((config.listen.host, config.listen.port), Handler)
    except OSError as error:
        raise InputError(
            f"metrics.listen: cannot listen on {config.listen}: {error.strerror}; choose another"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="web", daemon=True).start()
        port = server.server_address[1]
        log.info("metrics at http://%s/metrics", config.listen._replace(port=port))
        try:
            yield port
        finally:
            server.shutdown()

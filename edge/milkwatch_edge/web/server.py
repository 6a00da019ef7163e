"""The HTTP server on the metrics port: the status page, `/metrics` and `/health`."""

import logging
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

import orjson
from prometheus_client import CollectorRegistry, MetricsHandler

from milkwatch_edge.config import MetricsConfig
from milkwatch_edge.daemon.loop import Daemon
from milkwatch_edge.errors import InputError
from milkwatch_edge.web import health
from milkwatch_edge.web.page import POLICY, page

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 32
CONNECTION_SECONDS = 10.0  # for the request and its answer together; Prometheus waits as long
PAUSE_SECONDS = 0.002
HTML, JSON, TEXT = "text/html; charset=utf-8", "application/json", "text/plain; charset=utf-8"


class Site:
    """Drawing a page holds the interpreter's lock, which the readings need too. So pages are drawn one at a time,
    with a pause after each piece, and browsers that ask for the same one within a second share it."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._drawing = daemon, threading.Lock()
        self._recent = lru_cache(maxsize=4)(self._draw)

    def get(self, path: str, query: str) -> tuple[HTTPStatus, str, bytes]:
        if path == "/health":
            checks = health.checks(self._daemon)
            healthy = all(checks.values())
            status = HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE
            return status, JSON, orjson.dumps({"healthy": healthy, **checks})
        lines = self._daemon.lines
        name = dict(parse_qsl(query)).get("instrument", next(iter(lines)) if len(lines) == 1 else None)
        if path != "/" or (name and name not in lines):
            return HTTPStatus.NOT_FOUND, TEXT, b"Not found. There are /, /metrics and /health.\n"
        with self._drawing:
            return HTTPStatus.OK, HTML, self._recent(name, int(time.monotonic()))

    def _draw(self, name: str | None, _second: int) -> bytes:
        pieces = []
        for piece in page(self._daemon, self._daemon.lines.get(name or "")):
            pieces.append(piece)
            time.sleep(PAUSE_SECONDS)
        return "".join(pieces).encode()


class Server(socketserver.ThreadingTCPServer):  # http.server's own would look its name up in the DNS
    """A thread for each connection, with a cap on their number and a deadline for each.

    At the cap the oldest gives way, so slow clients can neither use up the descriptors nor keep a scrape out.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, host: str, port: int, handler: type[MetricsHandler]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._deadlines: dict[socket.socket, float] = {}  # oldest first
        self._changed = threading.Condition()
        super().__init__((host, port), handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._changed:
            if len(self._deadlines) >= MOST_CONNECTIONS:
                _hang_up(next(iter(self._deadlines)))
                self._changed.wait()
            self._deadlines[request] = time.monotonic() + CONNECTION_SECONDS
        super().process_request(request, client_address)

    def service_actions(self) -> None:
        with self._changed:
            for connection, deadline in self._deadlines.items():
                if deadline < time.monotonic():
                    _hang_up(connection)

    def close_request(self, request: Any) -> None:
        with self._changed:
            self._deadlines.pop(request, None)
            request.close()
            self._changed.notify()

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("a request failed", exc_info=True)


def _hang_up(connection: socket.socket) -> None:
    """Wake the connection's thread from any read or write. That thread closes it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def serving(config: MetricsConfig, metrics: CollectorRegistry, daemon: Daemon) -> Iterator[int]:
    """Serves on threads of its own, and gives the port."""
    site = Site(daemon)

    class Handler(MetricsHandler):
        registry = metrics

        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            if path == "/metrics":
                super().do_GET()
                return
            try:
                status, kind, body = site.get(path, query)
            except Exception:
                log.exception("cannot draw the status page")
                status, kind, body = HTTPStatus.INTERNAL_SERVER_ERROR, TEXT, b"See the daemon's log.\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", POLICY)
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)

    try:
        server = Server(config.listen.host, config.listen.port, Handler)
    except OSError as error:
        raise InputError(
            f"metrics.listen: cannot listen on {config.listen}: {error.strerror}; choose another"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="web", daemon=True).start()
        port = server.server_address[1]
        address = config.listen._replace(port=port)
        log.info("status page at http://%s/ and metrics at http://%s/metrics", address, address)
        try:
            yield port
        finally:
            server.shutdown()

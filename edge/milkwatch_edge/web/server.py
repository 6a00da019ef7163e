"""The HTTP server on the metrics port: the status page, `/metrics` and `/health`."""

import logging
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import orjson
from prometheus_client import CollectorRegistry, MetricsHandler

from milkwatch_edge.errors import InputError
from milkwatch_edge.interfaces import Context, Output

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 32
CONNECTION_SECONDS = 10.0  # for the request and its answer together; Prometheus waits as long
HTML = "text/html; charset=utf-8"
JSON = "application/json"
TEXT = "text/plain; charset=utf-8"


class Response(NamedTuple):
    status: HTTPStatus
    content_type: str
    body: bytes
    policy: str = "default-src 'none'; frame-ancestors 'none'"  # Content-Security-Policy


class WebOutput(Output):
    """Serves on threads of its own, which read the snapshot.

    Drawing a page holds the interpreter's lock, which the readings need too. So pages are drawn one at a time,
    and browsers that ask for the same one within a second share it.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._drawing = threading.Lock()
        self._recent_pages = lru_cache(maxsize=4)(self._draw)
        listen = context.plant.config.metrics.listen
        try:
            server = Server(listen.host, listen.port, _handler(context.metrics.registry, self.get))
        except OSError as error:
            raise InputError(
                f"metrics.listen: cannot listen on {listen}: {error.strerror}; choose another"
            ) from None
        context.on_close.enter_context(server)
        threading.Thread(target=server.serve_forever, args=(0.2,), name="web", daemon=True).start()
        context.on_close.callback(server.shutdown)
        self.address = listen._replace(port=server.server_address[1])
        log.info("status page at http://%s/ and metrics at http://%s/metrics", self.address, self.address)

    def get(self, path: str, query: str) -> Response:
        """The answer to any address but `/metrics`."""
        snapshot = self._context.snapshot
        if path == "/health":
            checks = {check.name: check.passed for check in snapshot.health(time.monotonic())}
            healthy = all(checks.values())
            status = HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE
            return Response(status, JSON, orjson.dumps({"healthy": healthy, **checks}))
        only = next(iter(snapshot.lines)) if len(snapshot.lines) == 1 else None
        instrument = dict(parse_qsl(query)).get("instrument", only)
        if path != "/" or (instrument and instrument not in snapshot.lines):
            return Response(HTTPStatus.NOT_FOUND, TEXT, b"Not found. There are /, /metrics and /health.\n")
        with self._drawing:
            return self._recent_pages(instrument, int(time.monotonic()))

    def _draw(self, instrument: str | None, _second: int) -> Response:
        from milkwatch_edge.web import page  # a daemon whose page nobody opens never loads Jinja

        html = page.render(self._context.snapshot, instrument, self._context.plant.config.state_dir)
        return Response(HTTPStatus.OK, HTML, html.encode(), page.POLICY)


def _handler(metrics: CollectorRegistry, get: Callable[[str, str], Response]) -> type[MetricsHandler]:
    class Handler(MetricsHandler):
        registry = metrics

        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            if path == "/metrics":
                super().do_GET()
                return
            try:
                response = get(path, query)
            except Exception:
                log.exception("cannot draw the status page")
                response = Response(HTTPStatus.INTERNAL_SERVER_ERROR, TEXT, b"See the daemon's log.\n")
            self.send_response(response.status)
            self.send_header("Content-Type", response.content_type)
            self.send_header("Content-Length", str(len(response.body)))
            self.send_header("Content-Security-Policy", response.policy)
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(response.body)

    return Handler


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

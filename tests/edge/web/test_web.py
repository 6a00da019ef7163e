"""Slow HTTP clients take nothing from the readings, or from other clients."""

import resource
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from milkwatch_edge.web import server
from tests.rig.processes import PATIENCE, wait_until
from tests.rig.tiny_model import spectrum


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


@pytest.fixture
def port(monkeypatch, make_context):
    monkeypatch.setattr(server, "CONNECTION_SECONDS", 1.0)
    return server.WebOutput(make_context()).address.port


def test_a_stalled_client_blocks_no_other_and_is_dropped(port):
    with connect(port) as stalled, connect(port) as other:
        other.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert other.recv(100).startswith(b"HTTP/1.0 200")
        assert stalled.recv(100) == b""


def test_a_client_that_keeps_trickling_is_dropped(port):
    with connect(port) as client, pytest.raises(ConnectionError):
        wait_until(lambda: client.sendall(b"G"), "the server to hang up", timeout=10)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")
def test_more_slow_clients_than_descriptors_stop_neither_the_store_nor_a_scrape(daemon, collector):
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (100, 100))
    with ExitStack() as stack:
        clients = []
        for _ in range(150):
            clients.append(stack.enter_context(connect(urlsplit(daemon.metrics_url).port)))
            for client in clients:
                with suppress(ConnectionError):
                    client.sendall(b"G")
        assert '"healthy":true' in daemon.scrape("/health")
        assert len(list(Path(f"/proc/{daemon.pid}/fd").iterdir())) < 60
        collector.send(spectrum())
        assert collector.results(1)[0]["quality"] == "good"
        assert daemon.metric("milkwatch_readings_total") == 1
    assert "cannot write" not in daemon.log

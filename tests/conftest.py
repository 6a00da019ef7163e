"""Fixtures for every test: the real data, a broker, a client of it, and the daemon."""

import os
from pathlib import Path

import pytest

import milkwatch_edge  # noqa: F401  (turns onnxruntime's telemetry off before a test can import it)
from tests.rig.broker import Mosquitto
from tests.rig.client import Collector
from tests.rig.daemon import Daemon
from tests.rig.tiny_model import write_model
from tests.rig.tools import absent, need


@pytest.fixture(scope="session")
def shared_data(pytestconfig):
    folder = Path(os.environ.get("MILKWATCH_DATA", pytestconfig.rootpath / "../shared/data")).resolve()
    return folder if folder.is_dir() else absent(f"no data at {folder}; set MILKWATCH_DATA")


@pytest.fixture
def make_broker(tmp_path, request):
    """Makes a Mosquitto that is not yet started."""
    need("mosquitto")

    def make(*settings):
        broker = Mosquitto(tmp_path / "broker", *settings)
        request.addfinalizer(broker.kill)
        return broker

    return make


@pytest.fixture
def mosquitto(make_broker):
    """A running broker, with `url`, `host` and `port`."""
    return make_broker().start()


@pytest.fixture
def make_collector(request):
    def make(port, *topics):
        collector = Collector(port, topics) if topics else Collector(port)
        request.addfinalizer(collector.close)
        return collector

    return make


@pytest.fixture
def collector(mosquitto, make_collector):
    return make_collector(mosquitto.port)


@pytest.fixture
def make_daemon(tmp_path, request):
    """Makes a daemon that is not yet started. All those of one test share a state directory."""

    def make(url, model, **settings):
        daemon = Daemon(tmp_path / "edge", url, model, **settings)
        request.addfinalizer(daemon.kill)
        return daemon

    return make


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "tiny.onnx")


@pytest.fixture
def daemon(make_daemon, mosquitto, model_file):
    """Running and subscribed."""
    return make_daemon(mosquitto.url, model_file).start()

import pytest

from milkwatch_edge.config import InstrumentConfig
from milkwatch_edge.model import Model
from milkwatch_edge.plant import Instrument
from tests.rig.tiny_model import write_model


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "tiny.onnx")


@pytest.fixture(scope="session")
def model(model_file):
    return Model.load(model_file)


@pytest.fixture(scope="session")
def make_instrument(model, model_file):
    return lambda **keys: Instrument(
        InstrumentConfig(name="line1", model=model_file, **keys), lambda _: model
    )


@pytest.fixture
def daemon(make_daemon, mosquitto, model_file):
    """Running and subscribed."""
    return make_daemon(mosquitto.url, model_file).start()

import pytest

from milkwatch_edge.config import InstrumentConfig
from milkwatch_edge.model.runner import Model
from milkwatch_edge.readings.plant import Instrument
from tests.rig.bench import Bench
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


@pytest.fixture
def make_bench(tmp_path, model_file, request):
    def make(**keys):
        bench = Bench(tmp_path / "state", **{"model": model_file} | keys)
        request.addfinalizer(lambda: bench.store.close())
        return bench

    return make


@pytest.fixture
def make_model(tmp_path, model):
    """The tiny model under another name, with other fields for its first target, or for its card."""

    def make(name, first=(), **card):
        fat, protein = model.card.targets
        targets = fat.model_copy(update=dict(first)), protein
        return write_model(tmp_path / f"{name}.onnx", name=name, targets=targets, **card)

    return make

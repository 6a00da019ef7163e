import time
from contextlib import ExitStack, closing

import pytest

from milkwatch_edge.interfaces import Context
from milkwatch_edge.lines.line import Lines
from milkwatch_edge.lines.snapshot import Snapshot
from milkwatch_edge.metrics import Metrics
from milkwatch_edge.model.runner import Model
from milkwatch_edge.plant import load_plant
from milkwatch_edge.store.store import Store
from tests.rig.bench import Bench
from tests.rig.daemon import Daemon
from tests.rig.tiny_model import write_model


@pytest.fixture(scope="session")
def model(model_file):
    return Model.load(model_file)


@pytest.fixture
def make_bench(tmp_path, model_file, request):
    def make(**keys):
        bench = Bench(tmp_path / "state", **{"model": model_file} | keys)
        request.addfinalizer(lambda: bench.store.close())
        return bench

    return make


@pytest.fixture
def make_context(tmp_path, model_file):
    """What the loop gives an input or output, for one line that has had no reading."""
    with ExitStack() as on_close:

        def make(url="mqtt://127.0.0.1:1", tables=""):
            plant = load_plant(
                Daemon(tmp_path / "edge", url, model_file, 'protocol = "3.1.1"', tables=tables).config
            )
            store = on_close.enter_context(closing(Store(plant.config.state_dir)))
            snapshot = Snapshot(Lines(plant.instruments, store).snapshots, time.monotonic())
            return Context(plant, snapshot, store, Metrics(), node="test", on_close=on_close)

        yield make


@pytest.fixture
def make_model(tmp_path, model):
    """The tiny model under another name, with other fields for its first target, or for its card."""

    def make(name, first=(), **card):
        fat, protein = model.card.targets
        targets = fat.model_copy(update=dict(first)), protein
        return write_model(tmp_path / f"{name}.onnx", name=name, targets=targets, **card)

    return make

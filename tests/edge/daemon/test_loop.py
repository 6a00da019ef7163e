"""The loop with no broker, on the input and output that docs/development.md gives as examples."""

import json
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import ModuleType
from unittest.mock import Mock

import pytest

from milkwatch_edge.daemon import loop
from milkwatch_edge.inputs.payload import decode_json
from milkwatch_edge.interfaces import Input, Output
from milkwatch_edge.plant import load_plant
from milkwatch_edge.readings.events import Arrival
from milkwatch_edge.store.store import Store
from tests.rig.daemon import Daemon
from tests.rig.manual import ROOT, blocks
from tests.rig.tiny_model import scan


@pytest.fixture
def daemon(tmp_path, model_file, monkeypatch):
    examples = ModuleType("examples")
    vars(examples).update({each.__name__: each for each in (Input, Output, Arrival, decode_json, Path, time)})
    exec(
        "".join(blocks(ROOT / "docs/development.md", "python", "Adding an input or an output")),
        vars(examples),
    )
    monkeypatch.setitem(sys.modules, "examples", examples)
    monkeypatch.setattr(loop, "INPUTS", [("history", "examples:InboxInput"), ("sparkplug", "never:Imported")])
    monkeypatch.setattr(loop, "OUTPUTS", [("history", "examples:PrintOutput")])
    monkeypatch.chdir(tmp_path)
    plant = load_plant(Daemon(tmp_path / "edge", "mqtt://127.0.0.1:1", model_file).config)
    with closing(Store(plant.config.state_dir)) as store, ExitStack() as on_close:
        yield loop.Daemon(plant, store, node="test", on_close=on_close)


def test_a_reading_is_released_and_published_only_once_it_is_committed(daemon, monkeypatch, capsys):
    Path("inbox").mkdir()
    (file := Path("inbox/a.json")).write_text(json.dumps(scan()))
    with monkeypatch.context() as failing:
        failing.setattr(daemon.context.store, "_preallocate", Mock(side_effect=OSError("broken")))
        daemon.cycle()
    assert (file.exists(), capsys.readouterr().out) == (True, "")
    daemon.cycle()
    daemon.cycle()
    assert not file.exists()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["good"]

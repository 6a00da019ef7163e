"""What a release has written opens, whole, in every later one. Add to tests/released; never change a file there."""

import csv
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from milkwatch_edge.cli import main
from milkwatch_edge.line import Line
from milkwatch_edge.model import Model
from milkwatch_edge.plant import load_plant
from milkwatch_edge.schema import FILE
from milkwatch_edge.store import Store

RELEASED = Path(__file__).parent / "released"


def test_a_model_of_format_1_gives_what_it_gave():
    then = json.loads((RELEASED / "model-1.json").read_text())
    (verdict,) = Model.load(RELEASED / "model-1.onnx").assess([then["spectrum"]])
    assert (verdict.quality, verdict.classification.label) == (then["quality"], then["label"])
    assert verdict.values == pytest.approx(then["values"])
    assert verdict.intervals["fat"] == pytest.approx(then["intervals"]["fat"])
    assert (verdict.t2, verdict.q) == pytest.approx((then["t2"], then["q"]))


def test_a_store_of_version_1_keeps_its_outbox_state_feedback_and_history(tmp_path, capsys, monkeypatch):
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        db.executescript((RELEASED / "store-1.sql").read_text())
        (written,) = db.execute("SELECT max(received) FROM readings").fetchone()
    monkeypatch.setattr(time, "time", lambda: written)  # or the history would be past its age limit
    (config := tmp_path / "edge.toml").write_text(
        'state_dir = "."\nmqtt.url = "mqtt://127.0.0.1"\n[[instruments]]\nname = "line1"\n'
        f"model = '{RELEASED / 'model-1.onnx'}'\nmax_correction.protein = 0.3\n"
    )
    with closing(Store(tmp_path)) as store:
        line = Line(load_plant(config).instruments[0], store)
        ids = [json.loads(letter.payload)["id"] for letter in store.letters(0, 100)]
    (feedback,) = line.feedback.values()
    assert ids == [f"sim{number}" for number in range(6)]
    assert (line.state.mode, line.state.product, line.state.seq) == ("cleaning", "plain", 5)
    assert len(feedback.checks) == 4
    assert feedback.corrections["protein"] == pytest.approx(0.0297, abs=1e-4)
    assert main(["export", str(config)]) == 0
    assert [row["id"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == ids[:4]
    assert main(["audit", str(config)]) == 0
    assert "correction" in capsys.readouterr().out

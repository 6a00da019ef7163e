"""What a release has written opens, whole, in every later one. Add to tests/released; never change a file there."""

import csv
import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from milkwatch_edge.cli import main
from milkwatch_edge.lines.line import Lines
from milkwatch_edge.model.runner import Model
from milkwatch_edge.mqtt.connection import Message
from milkwatch_edge.mqtt.receipts import Receipts
from milkwatch_edge.plant import load_plant
from milkwatch_edge.store.schema import FILE
from milkwatch_edge.store.store import Store

RELEASED = Path(__file__).parent / "released"


def test_a_model_of_format_1_gives_what_it_gave():
    then = json.loads((RELEASED / "model-1.json").read_text())
    (verdict,) = Model.load(RELEASED / "model-1.onnx").assess([then["spectrum"]])
    assert (verdict.quality, verdict.classification.label) == (then["quality"], then["label"])
    assert verdict.values == pytest.approx(then["values"])
    assert verdict.intervals["fat"] == pytest.approx(then["intervals"]["fat"])
    assert (verdict.t2, verdict.q) == pytest.approx((then["t2"], then["q"]))


@pytest.mark.parametrize(
    ("dump", "files", "correction"),
    [
        ("store-1.sql", [], 0.0297),
        ("store-2/milkwatch.sql", ["store-2/spectra"], 0.0310),
        ("store-3/milkwatch.sql", ["store-3/spectra"], 0.0310),
    ],
)
def test_a_store_keeps_its_outbox_state_feedback_and_history(tmp_path, capsys, dump, files, correction):
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        db.executescript((RELEASED / dump).read_text())
    for name in files:
        shutil.copytree(RELEASED / name, tmp_path / Path(name).name)
    (config := tmp_path / "edge.toml").write_text(
        'state_dir = "."\nmqtt.url = "mqtt://127.0.0.1"\n[[instruments]]\nname = "line1"\n'
        f"model = '{RELEASED / 'model-1.onnx'}'\nmax_correction.protein = 0.3\n"
    )
    with closing(Store(tmp_path)) as store:
        (line,) = Lines(load_plant(config).instruments, store).snapshots.values()
        store.commit()
        ids = [json.loads(message.payload)["id"] for message in store.outbox(0, 100)]
    (feedback,) = line.feedback.values()
    assert ids == [f"sim{number}" for number in range(6)]
    assert line.state[:4] == (5, "cleaning", "plain", True)
    assert len(feedback.checks) == 4
    assert feedback.corrections["protein"] == pytest.approx(correction, abs=1e-4)
    for options, expected in (([], ids[:4]), (["--all"], ids)):
        assert main(["export", str(config), *options]) == 0
        assert [row["id"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == expected
    assert main(["audit", str(config)]) == 0
    assert "correction" in capsys.readouterr().out


def test_a_store_of_version_1_still_knows_a_redelivery(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        db.executescript((RELEASED / "store-1.sql").read_text())
        receipts = json.dumps([[7, zlib.crc32(b"topicpayload")]]).encode()
        db.execute("INSERT INTO memory VALUES ('receipts', ?)", [receipts])
    with closing(Store(tmp_path)) as store:
        again = Message("topic", b"payload", 7, 1, True, False, 0.0, 0.0)
        assert not Receipts(store).admit(again, 1)


def test_a_store_of_version_2_keeps_its_doubt_about_the_state(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as db, db:
        db.executescript((RELEASED / "store-2/milkwatch.sql").read_text())
        state = json.dumps({"seq": 5, "checksum": 77, "unsure": True}).encode()
        db.execute("REPLACE INTO memory VALUES ('state/b', ?, ?)", [state, zlib.crc32(b"state/b" + state)])
    with closing(Store(tmp_path)) as store:
        assert store.get("state/b") == {
            "seq": 5,
            "in_doubt": ["mode", "product"],
            "checksums": [77],
            "has_plc": False,
        }
        assert store.get("state/line1")["in_doubt"] == []

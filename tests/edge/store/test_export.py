"""The `export` command, on a store that is open for writing."""

import csv
import errno
import subprocess
import sys

import numpy as np
import pytest

from milkwatch import read_spectra
from milkwatch_edge.cli import main
from milkwatch_edge.formats.cells import PlainTable
from milkwatch_edge.model.card import Axis
from tests.rig.tiny_model import AXIS, spectrum, write_model


@pytest.fixture
def export(tmp_path):
    config, out = tmp_path / "edge.toml", tmp_path / "table.csv"
    config.write_text(
        'state_dir = "state"\nmqtt.url = "mqtt://127.0.0.1"\ninstruments = [{name = "line1", model = "m"}]'
    )

    def run(bench, *options):
        if bench:
            bench.store.commit()
        status = main(["export", str(config), "--out", str(out), *options])
        return status or read_spectra(out)

    return run


def test_the_table_has_the_spectra_and_their_latest_lab_values(make_bench, export):
    bench = make_bench(products={"whole": {}, "skim": {}})
    uids = [bench.read(fat, product=name)["uid"] for fat, name in ((3, "skim"), (4, "whole"), (5, "whole"))]
    bad = bench.send(b"?")["uid"]
    for uid, values in ((0, {"fat": 30}), (0, {"Fat": 3.1}), (2, {"fat": 5.1, "urea": 20})):
        bench.lab(uid=uids[uid], values=values)
    bench.lab(uid=bad, values={"fat": 1})
    table = export(bench)
    assert table.axis.tolist() == AXIS.tolist()
    assert table.values == pytest.approx(np.array([spectrum(3), spectrum(5)]), rel=1e-6)
    assert [list(table.columns[name]) for name in ("sample", "fat", "urea")] == [
        uids[::2],
        ["3.1", "5.1"],
        ["", "20.0"],
    ]
    assert list(export(bench, "--all").columns["sample"]) == uids
    assert list(export(bench, "--all", "--product", "whole").columns["sample"]) == uids[1:]


def test_ids_and_names_stay_text(make_bench, export, tmp_path):
    bench = make_bench()
    ids = ["=1+1", '@"a",b', "a\r\nb\0", "é;\t", "total"]
    names = ["=A1", "1650", "1650 nm", "X1650", "Sample", "id", "lab id value", "simulated", "a,\nb", "\0"]
    for label in ids:
        bench.read(id=label)
        bench.lab(id=label, values={name: n + 1 for n, name in enumerate(names)})
    table = export(bench)
    assert (table.values.shape, table.simulated) == ((len(ids), AXIS.size), False)
    assert len(table.columns) == 5 + len(names)
    assert list(table.columns["id"]) == ["=1+1", '@"a",b', "a  b", "é;", "total"]
    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "@"))]


def test_readings_of_earlier_models_are_put_on_the_latest_axis_or_said_to_be_left_out(
    make_bench, make_model, export, caplog
):
    bench = make_bench()
    for name, axis in (("far", AXIS * 2), ("reversed", AXIS[::-1]), ("latest", AXIS)):
        bench.reload(model=make_model(name, axis=Axis(values=axis.tolist())))
        bench.read(values=spectrum(axis=axis))
    assert export(bench, "--all").values == pytest.approx(np.array([spectrum()] * 2), rel=1e-6)
    assert "1 readings of far@" in caplog.text


def test_nothing_to_export_exits_2_and_writes_no_file(make_bench, export, capsys, tmp_path):
    assert export(None) == 2
    assert "has the daemon run" in capsys.readouterr().err
    bench = make_bench()
    bench.read()
    assert export(bench) == 2
    assert "--all" in capsys.readouterr().err
    assert not (tmp_path / "table.csv").exists()


@pytest.fixture
def export_to(make_bench, export, tmp_path):
    """Exports one stored reading to a path, and gives the exit status."""
    bench = make_bench()
    bench.read()
    bench.store.commit()
    return lambda out: main(["export", str(tmp_path / "edge.toml"), "--all", "--out", str(out)])


@pytest.mark.parametrize(
    "name",
    [
        "state/milkwatch.db",
        "state/new.csv",
        "state/spectra/../new.csv",
        "linked-state/new.csv",
        "soft.csv",
        "hard.csv",
        "dangling.csv",
        "edge.toml",
        "model.onnx",
        "lab.csv",
        "spectra.csv",
    ],
)
def test_no_other_file_is_replaced_and_none_is_added_to_the_state(export_to, tmp_path, capsys, name):
    store = tmp_path / "state/milkwatch.db"
    (tmp_path / "linked-state").symlink_to("state")
    (tmp_path / "soft.csv").symlink_to(store)
    (tmp_path / "hard.csv").hardlink_to(store)
    (tmp_path / "dangling.csv").symlink_to("state/new.csv")
    (tmp_path / "lab.csv").write_text("sample,fat\na,3.9\n")
    (tmp_path / "spectra.csv").write_text("sample,fat,400.0,402.0\na,3.9,0.5,1.0\n")
    write_model(tmp_path / "model.onnx")
    out = tmp_path / name
    before = out.read_bytes() if out.exists() else None
    assert export_to(out) == 2
    assert str(out) in capsys.readouterr().err
    assert (out.read_bytes() if out.exists() else None) == before


def test_a_failed_export_leaves_the_earlier_one(export_to, tmp_path, monkeypatch):
    def fail(_, file):
        file.write("sample,")
        raise OSError(errno.ENOSPC, "full")

    out = tmp_path / "table.csv"
    assert export_to(out) == 0
    before = out.read_bytes()
    monkeypatch.setattr(PlainTable, "write", fail)
    assert export_to(out) == 2
    assert out.read_bytes() == before


def test_standard_output_can_be_named_whether_a_pipe_or_a_file(export_to, tmp_path):
    out = tmp_path / "table.csv"
    assert export_to(out) == 0
    command = [sys.executable, "-m", "milkwatch_edge", "export", tmp_path / "edge.toml", "--all"]
    command += ["--out", "/dev/stdout"]
    assert subprocess.check_output(command, timeout=120) == out.read_bytes()
    with (tmp_path / "redirected").open("w+b") as file:
        subprocess.run(command, stdout=file, check=True, timeout=120)
        assert file.read() == out.read_bytes()

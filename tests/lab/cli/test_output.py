"""What the commands may write over, and how they write."""

import errno
import os
from pathlib import Path

import pytest

from milkwatch.cli.main import main
from milkwatch.io.table import save_table
from milkwatch.simulate import simulate_milk
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.files import MODEL, Output
from tests.rig.tiny_model import AXIS, spectrum, write_model

TRAIN = "train lab.csv --target fat --out"
TRANSFER = "transfer tiny.onnx --primary lab.csv --secondary lab.csv --out"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory. Its three samples are too few to train on, so only an early refusal names an output."""
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "tiny.onnx")
    rows = [["fat", *AXIS.tolist()], *([fat, *spectrum(fat)] for fat in (3, 4, 5))]
    Path("lab.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    Path("notes.html").write_text("<!doctype html><title>Notes</title>")
    Path("results.csv").write_text("sample,fat\na,3.9\n")
    Path("scans.csv").write_text("sample,400,402\na,0.5,1\n")
    Path("foreign.onnx").write_bytes(b"\x08\x0a\x12\x07pytorch")
    Path("soft.html").symlink_to("lab.csv")
    Path("soft.onnx").symlink_to("tiny.onnx")
    Path("hard.csv").hardlink_to("lab.csv")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("command", "refused"),
    [
        (f"{TRAIN} notes.onnx", "notes.html"),
        (f"{TRAIN} foreign.onnx", "foreign.onnx"),
        (f"{TRAIN} soft.onnx --recipe tiny.onnx", "soft.onnx"),
        (f"{TRANSFER} foreign.onnx", "foreign.onnx"),
        (f"{TRANSFER} soft.onnx", "soft.onnx"),
        ("predict tiny.onnx lab.csv --report notes.html", "notes.html"),
        ("validate tiny.onnx lab.csv --report notes.html", "notes.html"),
        ("validate tiny.onnx lab.csv --report soft.html", "soft.html"),
        (
            "compare lab.csv --target fat --recipe default --recipe tiny.onnx --report notes.html",
            "notes.html",
        ),
        ("convert lab.csv --out results.csv", "results.csv"),
        ("convert lab.csv --out scans.csv", "scans.csv"),
        ("convert lab.csv --out hard.csv", "hard.csv"),
        ("convert l*.csv --out hard.csv", "hard.csv"),
    ],
)
def test_an_input_or_a_file_of_another_kind_is_refused_before_the_work(folder, capsys, command, refused):
    before = contents(folder)
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.startswith(f"milkwatch: {refused}: ")) == ("", True)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "command",
    [
        "convert milk.csv --out plain.csv",
        "train milk.csv --target fat --recipe a.toml --out milk.onnx",
        "compare milk.csv --target fat --recipe a.toml --recipe b.toml --folds 3 --report report.html",
        "validate tiny.onnx lab.csv --report report.html",
        "predict tiny.onnx lab.csv --report report.html",
    ],
)
def test_a_command_replaces_its_own_output(folder, command):
    save_table(simulate_milk(30, replicates=1), Path("milk.csv"))
    for name, regressor in (("a.toml", "pls"), ("b.toml", "ridge")):
        Path(name).write_text(f'search = {{ name = "fixed", pipelines = [{{ regressor = "{regressor}" }}] }}')
    assert main(command.split()) == 0
    assert main(command.split()) == 0


def test_one_kind_of_report_does_not_replace_another(folder):
    assert main(["validate", "tiny.onnx", "lab.csv", "--report", "signed.html"]) == 0
    assert main(["predict", "tiny.onnx", "lab.csv", "--report", "signed.html"]) == 2


def test_a_released_model_is_replaced_while_its_reader_keeps_all_of_it(tmp_path, pytestconfig):
    path = (pytestconfig.rootpath / "tests/released/model-1.onnx").copy(tmp_path / "model.onnx")
    old = path.read_bytes()
    with path.open("rb") as reader:
        Output(path, MODEL).write(b"new")
        assert reader.read() == old
    assert contents(tmp_path) == {"model.onnx": b"new"}


def test_a_link_and_the_permissions_are_kept(folder):
    Path("tiny.onnx").chmod(0o640)
    Output(Path("soft.onnx"), MODEL).write(b"new")
    assert Path("soft.onnx").is_symlink()
    assert (Path("tiny.onnx").read_bytes(), Path("tiny.onnx").stat().st_mode & 0o777) == (b"new", 0o640)


def test_a_file_that_appears_during_the_work_is_not_replaced(folder):
    out = Output(Path("new.onnx"), MODEL)
    out.path.write_text("notes")
    with pytest.raises(InputError, match="is no model"):
        out.write(b"new")


@pytest.mark.parametrize(
    ("fault", "seen"), [(OSError(errno.ENOSPC, "full"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(folder, monkeypatch, fault, seen):
    def fail(_):
        raise fault

    before = contents(folder)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(seen):
        Output(Path("tiny.onnx"), MODEL).write(b"new")
    assert contents(folder) == before

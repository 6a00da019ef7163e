import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pytest

from milkwatch.cli.demo.dairy import earlier_and_later
from milkwatch.cli.main import main
from milkwatch.simulate import simulate_milk
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import write_rows
from tests.rig.tiny_model import AXIS, scan, write_model


@contextmanager
def demo(folder, *arguments):
    """The demo once its first reading is shown, with its daemon. Both must then leave nothing behind."""
    (scratch := folder / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as process:
        try:
            assert any(line.startswith("sample") for line in process.stdout), process.stderr.read()
            children = psutil.Process(process.pid).children()
            (daemon,) = (child for child in children if "milkwatch_edge" in child.cmdline())
            yield process, daemon
        finally:
            process.terminate()
    assert not psutil.wait_procs(children, timeout=30)[1]
    assert not list(scratch.glob("milkwatch*"))


@pytest.fixture
def quick(tmp_path):
    """A program and options for a demo on a table, with the tiny model in place of a trained one."""
    with (tmp_path / "milk.csv").open("w") as file:
        rows = ([f"vat{row}", 4.5, 3, *scan(fat=4.25)] for row in range(60))
        write_rows([["Sample", "Fat", "Protein", *AXIS.tolist()], *rows], file)
    program = f"""
import pathlib, signal, sys, types
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
from milkwatch.cli.main import main
def train(spectra, targets, **_):
    assert (len(spectra), targets) == (42, ["fat", "protein"])
    return pathlib.Path({str(write_model(tmp_path / "tiny.onnx"))!r}).read_bytes(), None
sys.modules["milkwatch.train"] = types.SimpleNamespace(train=train)
sys.exit(main())"""
    return "-c", program, "demo", "--data", tmp_path / "milk.csv"


def test_the_demo_flags_faults_cleans_corrects_a_drift_and_ends_by_itself(tmp_path):
    with demo(tmp_path, "-m", "milkwatch", "demo", "--rate", 50) as (process, _):
        out, err = process.stdout.read(), process.stderr.read()
        assert process.wait(60) == 0, err
    rows = re.findall(r"^sim\d+ .*", out, re.MULTILINE)
    assert len(rows) == 100
    for fault in ("air bubble", "added water", "fouling"):
        assert {row.split()[7] for row in rows if fault in row} == {"uncertain"}
    assert {tuple(row.split()[1:8]) for row in rows if "[cleaning]" in row} == {("-",) * 6 + ("bad",)}
    clean = [row for row in rows if "[" not in row and "settling" not in row]
    assert sum(row.split()[7] == "good" for row in clean) >= 0.85 * len(clean)
    raw, corrected = map(float, re.search(r"fat: (\S+) from the model, (\S+) as published", out).groups())
    assert raw > 0.15
    assert abs(corrected) < 0.05
    assert "100 simulated readings" in out
    assert float(re.search(r"fat: RMSEP (\S+)", out)[1]) < 0.1
    assert "\x1b" not in out + err
    assert "Traceback" not in err


def test_with_a_table_the_later_rows_are_streamed(tmp_path, quick):
    with demo(tmp_path, *quick, "--count", 5) as (process, _):
        out = process.stdout.read()
        assert process.wait(60) == 0
    assert re.findall(r"vat\d+", out) == [f"vat{row}" for row in range(42, 47)]
    assert "fat: RMSEP 0.25 over 5 good readings" in out
    assert "simulated" not in out


def test_the_demo_prints_the_address_of_a_page_that_answers(tmp_path, quick):
    with demo(tmp_path, *quick, "--rate", 0.5) as (process, _):
        url = next(filter(None, (re.match(r"Status page: (\S+)", line) for line in process.stderr)))[1]
        with build_opener(ProxyHandler({})).open(url, timeout=30) as page:
            assert "<h1>demo</h1>" in page.read().decode()


@pytest.mark.parametrize(
    ("mishap", "status", "message"),
    [
        (lambda demo, daemon: demo.send_signal(signal.SIGINT), 130, ""),
        (lambda demo, daemon: demo.terminate(), 143, ""),
        (lambda demo, daemon: demo.stdout.close(), 141, ""),
        (lambda demo, daemon: daemon.kill(), 1, "the daemon ended"),
    ],
    ids=["ctrl-c", "sigterm", "closed pipe", "dead daemon"],
)
def test_the_demo_cleans_up_however_it_ends(tmp_path, quick, mishap, status, message):
    with demo(tmp_path, *quick, "--rate", 2) as (process, daemon):
        mishap(process, daemon)
        assert process.wait(60) == status
        err = process.stderr.read()
    assert message in err
    assert "Traceback" not in err


def test_a_table_is_cut_by_time_and_never_through_a_sample():
    milk = simulate_milk(5, replicates=2)
    earlier, later = earlier_and_later(milk.take(np.arange(10)[::-1]))
    assert earlier.columns["sample"] == milk.columns["sample"][:8]
    assert later.columns["sample"] == ["sim0005"] * 2
    with pytest.raises(InputError, match="no sample is left"):
        earlier_and_later(simulate_milk(1, replicates=4))


def test_a_table_without_the_usual_targets_asks_for_one(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("brix,1,2\n" + "1,2,3\n" * 10)
    assert main(["demo", "--data", str(tmp_path / "a.csv")]) == 2
    assert "name a column with --target" in capsys.readouterr().err

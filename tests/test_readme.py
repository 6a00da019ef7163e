"""The README's commands, taken from its text and run by a shell. Only the ports are changed.

`make demo` is in lab/test_demo.py, and installing is in test_packaging.py.
"""

import csv
import gzip
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from milkwatch.io.table import write_table
from tests.rig.broker import SHIPPED
from tests.rig.manual import README, ROOT, blocks
from tests.rig.milk import table
from tests.rig.processes import Process, free_port
from tests.rig.tiny_model import spectrum, write_model
from tests.rig.tools import need

PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
OWN_SPECTRA, PUBLIC_MILK = blocks(README, "sh", "Calibrate")
MOSQUITTO, RUN, REPLAY = blocks(README, "sh", "Run the daemon")
(CONFIG,) = blocks(README, "toml")
PORT = "1883"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def launch(request):
    def launch(command, log, ready):
        process = Process(["sh", "-c", f"exec env {command}"], Path(log), PATH).launch()
        request.addfinalizer(process.kill)
        process.wait_for_log(ready)
        return process

    return launch


@pytest.fixture
def port(launch):
    """Of a running broker."""
    need("mosquitto")
    port = str(free_port())
    Path("deploy").mkdir()
    Path("deploy/mosquitto.conf").write_text(SHIPPED.replace(PORT, port))
    Path("edge.toml").write_text(CONFIG.replace(PORT, port) + '[metrics]\nlisten = "127.0.0.1:0"\n')
    assert all(f":{PORT}" in text for text in (CONFIG, REPLAY))
    launch(MOSQUITTO, "broker.log", " running")
    return port


@pytest.fixture
def collector(port, make_collector):
    return make_collector(int(port))


def shell(script):
    ended = subprocess.run(["sh", "-ec", script], env=os.environ | PATH, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def rmsep(validation, target="fat"):
    return float(re.search(rf"^{target}.*: RMSEP is (\S+)", validation, re.M)[1])


def test_no_shell_block_is_left_untested():
    tested = [OWN_SPECTRA, PUBLIC_MILK, MOSQUITTO, RUN, REPLAY]
    others = "".join(block for block in blocks(README, "sh") if block not in tested)
    assert "milkwatch" not in others


def test_spectra_and_a_lab_workbook_give_a_model_that_predicts_and_validates():
    milk = table(50)
    spectra = replace(milk, columns={"sample": milk.columns["sample"]})
    for name, part in (("spectra.csv", np.arange(40)), ("new.csv", np.arange(40, 50))):
        with Path(name).open("w") as file:
            write_table(spectra.take(part), file)
    lab = openpyxl.Workbook()
    lab.active.append(names := ["sample", "fat", "protein"])
    for sample, *values in zip(*(milk.columns[name] for name in names), strict=True):
        lab.active.append([sample, *map(float, values)])
    lab.save("lab.xlsx")

    validation = shell(OWN_SPECTRA)

    assert Path("milk.html").exists()
    fat = np.array(milk.columns["fat"][40:], float)
    errors = [float(row["fat"]) for row in rows("predictions.csv")] - fat
    assert rmsep(validation) == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.01)
    assert rmsep(validation) < fat.std() / 4


def test_the_broker_keeps_every_spectrum_while_the_daemon_is_away(launch, collector):
    write_model(Path("milk.onnx"))
    launch(RUN, "edge.log", "subscribed to").stop()
    [collector.send(spectrum()) for _ in range(1500)][-1].wait_for_publish()
    launch(RUN, "edge.log", "subscribed to")
    assert len(collector.results(1500)) == 1500


def test_on_public_milk_the_daemon_gives_what_predict_gives(shared_data, launch, port, collector):
    deposit = shared_data / "files/kuleuven_data_table.csv.gz"
    Path("data_table.csv").write_bytes(gzip.decompress(deposit.read_bytes()))
    validation = shell(PUBLIC_MILK)
    for target, most in {"fat": 0.103, "protein": 0.066, "lactose": 0.082}.items():
        assert rmsep(validation, target) <= most
    shell("milkwatch predict milk.onnx new.csv > predictions.csv")
    predicted = rows("predictions.csv")

    launch(RUN, "edge.log", "subscribed to")
    shell(REPLAY.replace(PORT, port).rstrip() + " --rate 5000")

    for result, row in zip(collector.results(len(predicted)), predicted, strict=True):
        assert (result["id"], result["quality"]) == (row["sample"], row["quality"])
        for name in ("fat", "protein", "lactose"):
            value, low, high = (float(row[name + suffix]) for suffix in ("", "_low", "_high"))
            added = max(low - result["intervals"][name][0], 0)  # for the drift that the daemon has seen
            expected = [value, low - added, high + added]
            assert [result["values"][name], *result["intervals"][name]] == pytest.approx(expected, abs=2e-5)

    sent = np.array([[float(row[name]) for name in row if name[0].isdigit()] for row in rows("new.csv")])
    backwards, absorbance = sent[:, ::-1], -np.log10(sent.clip(min=1e-6))
    for values in (*backwards, *absorbance):
        collector.send(values.tolist())
    assert "good" not in {result["quality"] for result in collector.results(3 * len(sent))[len(sent) :]}

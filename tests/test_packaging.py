"""milkwatch as users install it. This needs a package index, so only `make test-packaging` runs them."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.tiny_model import AXIS, spectrum, write_model

pytestmark = pytest.mark.packaging

TARGETS = ("fat", "protein", "lactose")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def run(*command, status=0):
        """Its standard output, or its standard error if it is meant to fail."""
        ended = subprocess.run(command, capture_output=True, text=True, timeout=900)
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended.stderr if status else ended.stdout

    return run


@pytest.fixture
def install(run, tmp_path, pytestconfig):
    """Installs a requirement in the test's own environment, and gives the folder of its commands."""
    run(sys.executable, "-m", "venv", "venv")

    def install(requirement):
        pins = pytestconfig.rootpath / "constraints.txt"
        run("venv/bin/pip", "install", "--no-compile", "--constraint", pins, requirement)
        return tmp_path / "venv/bin"

    return install


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "build", "--outdir", folder, pytestconfig.rootpath]
    subprocess.run(command, check=True, timeout=900)
    return next(folder.glob("*.whl"))


@pytest.fixture
def check_real_milk(run, tmp_path, shared_data, mosquitto, collector, make_daemon):
    """Trains on the first week of real milk, and checks the daemon's answers to the later weeks against `predict`."""
    with (shared_data / "regression/milk_nir.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    for split in ("train", "test"):
        with Path(f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                [header, *(row for row in rows if row[header.index("split")] == split)]
            )

    def check(commands):
        milkwatch, model = commands / "milkwatch", tmp_path / "milk.onnx"
        run(milkwatch, "train", "train.csv", *(f"--target={name}" for name in TARGETS), "--out", model)
        predictions = list(csv.DictReader(io.StringIO(run(milkwatch, "predict", model, "test.csv"))))
        assert len(predictions) == 857

        daemon = make_daemon(mosquitto.url, model)
        daemon.command = [commands / "milkwatch-edge", "run", daemon.config]
        daemon.start()
        run(milkwatch, "replay", "test.csv", "--broker", mosquitto.url, "--instrument=line1", "--rate=500")
        for result, predicted in zip(collector.results(857), predictions, strict=True):
            assert (result["id"], result["quality"]) == (predicted["sample"], predicted["quality"])
            assert ";".join(result["reasons"]) == predicted["reasons"]
            for name in TARGETS:
                value, low, high = (float(predicted[name + end]) for end in ("", "_low", "_high"))
                added = max(low - result["intervals"][name][0], 0)  # for the drift that the daemon has seen
                expected = [value, low - added, high + added]
                assert [result["values"][name], *result["intervals"][name]] == pytest.approx(
                    expected, rel=1e-9
                )

    return check


def test_the_wheel_alone_runs_the_daemon_and_names_the_extra(
    run, install, wheel, tmp_path, mosquitto, collector, make_daemon
):
    commands = install(wheel)
    for module in ("scipy", "sklearn", "pandas"):
        assert "No module named" in run(commands / "python", "-c", f"import {module}", status=1)

    daemon = make_daemon(mosquitto.url, write_model(tmp_path / "tiny.onnx"))
    daemon.command = [commands / "milkwatch-edge", "run", daemon.config]
    daemon.start()
    collector.send({"values": spectrum(fat=4.5)})
    assert collector.results(1)[0]["values"]["fat"] == pytest.approx(4.5)

    assert "self-test passed" in run(commands / "milkwatch", "inspect", "tiny.onnx")
    lines = (AXIS.tolist(), spectrum(fat=4.5))
    (tmp_path / "new.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    assert "good" in run(commands / "milkwatch", "predict", "tiny.onnx", "new.csv")
    for command in ("train", "demo"):
        options = ["milk.csv", "--target", "fat", "--out", "milk.onnx"] if command == "train" else []
        assert 'pip install ".[train]"' in run(commands / "milkwatch", command, *options, status=2)


def test_the_wheel_with_the_extra_measures_real_milk(install, wheel, check_real_milk):
    check_real_milk(install(f"{wheel}[train]"))


def test_a_git_url_with_the_extra_runs_the_demo_and_measures_real_milk(
    run, install, pytestconfig, check_real_milk
):
    commands = install(f"milkwatch[train] @ git+{pytestconfig.rootpath.as_uri()}")
    assert "10 simulated readings" in run(commands / "milkwatch", "demo", "--count", "10")
    check_real_milk(commands)

"""milkwatch as users install it. This needs a package index, so only `make test-packaging` runs them."""

import subprocess
import sys

import pytest

from tests.rig.tiny_model import spectrum, write_model

pytestmark = pytest.mark.packaging


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def run(*command, status=0):
        ended = subprocess.run(command, capture_output=True, text=True, timeout=900)
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended.stdout + ended.stderr

    return run


@pytest.fixture
def install(run, tmp_path, pytestconfig):
    """Installs a requirement in a new environment, and gives the folder of its commands."""

    def install(requirement):
        run(sys.executable, "-m", "venv", "venv")
        pins = pytestconfig.rootpath / "constraints.txt"
        run("venv/bin/pip", "install", "--no-compile", "--constraint", pins, requirement)
        return tmp_path / "venv/bin"

    return install


def test_the_wheel_alone_runs_the_daemon_and_names_the_extra(
    run, install, tmp_path, pytestconfig, mosquitto, collector, make_daemon
):
    run(sys.executable, "-m", "build", "--outdir", "dist", pytestconfig.rootpath)
    commands = install(*tmp_path.glob("dist/*.whl"))
    for module in ("scipy", "sklearn", "pandas"):
        assert "No module named" in run(commands / "python", "-c", f"import {module}", status=1)

    daemon = make_daemon(mosquitto.url, write_model(tmp_path / "tiny.onnx"))
    daemon.command = [commands / "milkwatch-edge", "run", daemon.config]
    daemon.start()
    collector.send({"values": spectrum(fat=4.5)})
    assert collector.results(1)[0]["values"]["fat"] == pytest.approx(4.5)

    assert "self-test passed" in run(commands / "milkwatch", "inspect", "tiny.onnx")
    for command in ("train", "demo"):
        options = ["milk.csv", "--target", "fat", "--out", "milk.onnx"] if command == "train" else []
        assert 'pip install ".[train]"' in run(commands / "milkwatch", command, *options, status=2)


def test_a_git_url_with_the_extra_runs_the_demo(run, install, pytestconfig):
    url = pytestconfig.rootpath.as_uri().replace("://", "://localhost", 1)  # an older pip wants a host
    commands = install(f"milkwatch[train] @ git+{url}")
    assert "10 simulated readings" in run(commands / "milkwatch", "demo", "--count", "10")

import subprocess
import sys

import pytest

from milkwatch.cli import inspect
from milkwatch.cli.main import COMMANDS, main


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def imported_by(*argv):
    code = f"""
import atexit, sys
from milkwatch.cli.main import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main({list(argv)})"""
    return set(python(code).stderr.split())


def test_help_imports_nothing_heavy():
    modules = imported_by("--help")
    assert "argparse" in modules
    assert not modules & {"numpy", "pydantic", "rich"}


@pytest.mark.parametrize("command", ["predict", "inspect", "replay"])
def test_using_a_model_imports_nothing_that_training_needs(command):
    modules = imported_by(command, "--help")
    assert "numpy" in modules
    assert not modules & {"scipy", "sklearn", "pandas", "onnx", "rich"}


def test_scikit_learns_estimators_are_imported_only_to_be_fitted():
    modules = set(python("import sys, milkwatch.report.prediction; print(*sys.modules)").stdout.split())
    assert "milkwatch.steps" in modules
    assert not modules & {"sklearn.ensemble", "sklearn.linear_model", "sklearn.svm"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: milkwatch {command}" in capsys.readouterr().out


@pytest.mark.parametrize("argv", [[], ["nonsense"], ["predict"]])
def test_wrong_usage_exits_2(argv):
    with pytest.raises(SystemExit, match="2"):
        main(argv)


def test_a_users_mistake_exits_2_with_one_line(capsys):
    assert main(["inspect", "absent.onnx"]) == 2
    assert capsys.readouterr() == (
        "",
        "milkwatch: absent.onnx: cannot read the model: No such file or directory\n",
    )


def test_ctrl_c_exits_130_in_silence(monkeypatch, capsys):
    def interrupted(args):
        raise KeyboardInterrupt

    monkeypatch.setattr(inspect, "run", interrupted)
    assert main(["inspect", "milk.onnx"]) == 130
    assert capsys.readouterr() == ("", "")


def test_without_the_extra_the_install_command_is_named():
    ended = python(
        "import sys; sys.modules['amqtt'] = None; from milkwatch.cli.main import main; exit(main(['demo']))"
    )
    assert ended.returncode == 2
    assert 'pip install ".[train]"' in ended.stderr
    assert "Traceback" not in ended.stderr

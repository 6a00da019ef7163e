"""`milkwatch train`, as a user runs it."""

import gc
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace

import pytest

from milkwatch.cli.main import main
from milkwatch.io.table import save_table
from milkwatch.numerics.parallel import across_cores
from milkwatch.simulate import simulate_milk
from milkwatch_edge.model.runner import Model
from tests.rig.milk import shuffled, table
from tests.rig.processes import Process

pytestmark = pytest.mark.filterwarnings("error")

RECIPE = 'folds = 3\n[search]\nname = "fixed"\npipelines = [{ regressor = "ridge" }]\n'


@pytest.fixture
def train(tmp_path, capsys):
    """Runs the command on a table with one wrong reference. Gives the status, the card if any, and both outputs."""
    milk, out = table(40), tmp_path / "milk.onnx"
    fat = list(milk.columns["fat"])
    extra = {"noise": shuffled(fat).tolist(), "Farm": list("abcd" * 10), "fat": [*fat[:6], "55", *fat[7:]]}
    data = save_table(replace(milk, columns={**milk.columns, **extra}), tmp_path / "milk.csv")

    def run(options, recipe=RECIPE):
        (tmp_path / "recipe.toml").write_text(recipe)
        status = main(
            ["train", str(data), f"--out={out}", f"--recipe={tmp_path}/recipe.toml", *options.split()]
        )
        return status, Model.load(out).card if out.exists() else None, *capsys.readouterr()

    return run


def test_train_writes_a_model_in_the_tables_spelling_and_lists_what_it_left_out(train):
    status, card, out, err = train("--target FAT --target TotalSolids --group farm")
    assert status == 0
    assert [target.name for target in card.targets] == ["fat", "total_solids"]
    assert card.training.folds == "3 folds by Farm"
    assert [(s.row, s.sample, s.target) for s in card.training.screened] == [(7, "sim0007", "fat")]
    assert card.targets[0].validation.rmse < 0.5 < card.targets[0].validation_with_screened.rmse
    assert "the reference is 55" in out
    assert "Dropped" not in err


def test_options_reach_the_model(train):
    _, card, _, _ = train("--target protein --monitor pls --confidence 0.95 --seed 3 --no-screening")
    assert (card.limits.monitor, card.limits.confidence, card.recipe["seed"]) == ("pls", 0.95, 3)
    assert not card.recipe["screening"]["references"]


def test_an_unpredictable_target_can_be_dropped(train):
    status, card, _, err = train("--target noise --target fat --drop-unpredictable")
    assert (status, [target.name for target in card.targets]) == (0, ["fat"])
    assert "Dropped noise" in err


@pytest.mark.parametrize(
    ("options", "recipe", "message"),
    [
        ("--target fat --target noise", RECIPE, "'noise' no better"),
        ("--target noise --drop-unpredictable", RECIPE, "'noise' no better"),
        ("--target fta", RECIPE, "no column 'fta'"),
        ("--target fat --target FAT", RECIPE, "each target once"),
        ("--target fat --group herd", RECIPE, "no column 'herd'"),
        ("--target fat --confidence 99", RECIPE, "confidence"),
        ("--target fat --out absent/milk.onnx", RECIPE, "a folder that exists"),
        ("--target fat", "folds = ", "recipe.toml: this is not TOML"),
        ("--target fat", "fold = 3", "recipe.toml: fold"),
        ("--target fat", RECIPE.replace("ridge", "rigde"), "no regressor 'rigde'"),
        ("--target fat", RECIPE.replace('"ridge"', '{ name = "pls", k = 3 }'), "no parameter 'k'"),
        ("--target fat", RECIPE.replace('"ridge"', '{ name = "pls", components = 0 }'), "greater than"),
        ("--target fat", RECIPE.replace('"ridge"', '{ name = "ridge", penalty = inf }'), "finite"),
        ("--target fat", RECIPE.replace("{", '{ steps = [{ name = "savgol", window = 4 }],'), "odd window"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_exits_2_with_its_cause_and_writes_nothing(train, options, recipe, message):
    status, card, out, err = train(options, recipe)
    assert (status, card, out) == (2, None, "")
    assert message in err


def test_ctrl_c_between_two_results_leaves_no_warning(recwarn):
    def interrupted(stage, done, total):
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        across_cores("Waiting", time.sleep, [(0.05,)] * 6, True, interrupted)
    gc.collect()
    assert not recwarn.list


def test_ctrl_c_during_the_search_ends_it_and_writes_nothing(tmp_path, request):
    data = save_table(simulate_milk(200, replicates=1), tmp_path / "milk.csv")
    # A shell starts its background jobs with SIGINT ignored, and Python leaves it so.
    start = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); import milkwatch.__main__"
    command = [sys.executable, "-c", start, "train", str(data), "--target=fat", f"--out={tmp_path}/milk.onnx"]
    process = Process(command, tmp_path / "log").launch()
    request.addfinalizer(process.kill)
    process.wait_for_log("validating, search 1 of 6")
    assert process.stop(signal.SIGINT) == 130
    assert all(line.startswith(("Screening", "Searching")) for line in process.log.splitlines())
    assert {path.name for path in tmp_path.iterdir()} == {"log", "milk.csv"}

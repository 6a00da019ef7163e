"""Recipes as users write them, and the ones in models/."""

import json
import tomllib

import numpy as np
import pytest
from scipy import stats

from milkwatch.calibration.comparison import difference
from milkwatch.calibration.fitting import calibrate
from milkwatch.calibration.recipe import Recipe, read_recipe, with_options
from milkwatch.cli.main import main
from milkwatch.export.model_file import Labels, model_file
from milkwatch.io.table import save_table
from milkwatch.numerics.parallel import on_cluster
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model
from tests.rig.manual import ROOT
from tests.rig.milk import QUICK, milk, table

MODELS = ROOT / "models"
METHODS = ["pls", "aom-pls", "aom-ridge", "aom-blend", "bayesian", "whey-svr", "fatty-acid"]
BUDGETS = {"folds": 2, "count": 2, "initial": 3, "guided": 1, "trials": 2, "generations": 2, "population": 8}
DATA, NEW = milk(30).only([0]), milk(50, seed=1)


def shortened(value):
    """The same method, on a budget that a test can afford."""
    if isinstance(value, dict):
        return {key: BUDGETS.get(key, shortened(item)) for key, item in value.items()}
    return [shortened(item) for item in value] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("name", METHODS)
def test_a_published_recipe_trains_exports_and_predicts(name):
    recipe = Recipe.model_validate(
        shortened(read_recipe(MODELS / f"{name}.toml").model_dump(exclude_none=True))
    )
    model = Model(model_file(calibrate(DATA, recipe), Labels(name)))
    assert np.std(model.run(NEW.x)["values"][:, 0] - NEW.y[:, 0]) < 0.4 * NEW.y[:, 0].std()


def test_the_default_recipe_spells_out_the_defaults():
    assert read_recipe(MODELS / "default.toml") == Recipe()


STAGE = '[search]\nname = "stages"\n[[search.stages]]\n'
MISTAKES = {
    "fold = 3": r"fold: there is no such key; the choices are seed, folds",
    "[monitor]\nkind = 'ica'": r"monitor\.kind: .*'pca' or 'pls'",
    "[search]\nname = 'magic'": r"search: .*'evidence', 'fixed', 'stages'",
    STAGE
    + "regressors = ['pls']\nsteps = [['snv', 'svn']]": r"search\.stages\[1\]\.steps\[1\]\[2\]: .*no step 'svn'.* snv",
    STAGE
    + "regressors = [{name = 'pls', n = 3}]": r"regressors\[1\]: pls has no parameter 'n'; it takes components",
    STAGE
    + "regressors = [{name = 'pls', most = {any = [3, 0]}}]": r"regressors\[1\]\.most: .*greater than or equal to 1",
    STAGE
    + "regressors = [{name = 'svr', C = {low = 2, high = 1}}]": r"regressors\[1\]: low must be under high",
    STAGE
    + "regressors = ['pls']\nsplit = {name = 'kfold', k = 3}": r"search\.stages\[1\]\.split\.k: .*name, count",
    "keep = [[1, 2]": r"not TOML",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_gets_its_place_and_the_choices(text, tmp_path):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.toml: .*{MISTAKES[text]}"):
        read_recipe(path)


def test_excluded_channels_reach_neither_the_model_nor_its_monitor():
    units = {"axis": "cm-1", "default": "%", "targets": {"Fat": "g/100 g"}}
    ranges = {"keep": [[900, 3000]], "exclude": [[1600, 1700]]}
    recipe = Recipe.model_validate(QUICK.model_dump() | ranges | {"units": units})
    model = Model(model_file(calibrate(milk(30), recipe), Labels("milk")))
    unused = (model.axis > 3000) | ((model.axis >= 1600) & (model.axis <= 1700))
    for name, values in model.run(NEW.x).items():
        np.testing.assert_array_equal(model.run(NEW.x + unused)[name], values)
    assert not any(low < 1650 < high or high > 3000 for low, high in model.card.limits.bands)
    assert [model.card.axis.unit, *(target.unit for target in model.card.targets)] == ["cm-1", "g/100 g", "%"]


def test_screening_by_the_monitor_lists_a_spectrum_beyond_its_limits():
    data = milk(40)
    data.x[7] += 0.05 * np.sin(np.arange(133))
    screening = Recipe(
        screening={"spectra": False, "references": False, "monitor": {"kind": "pls"}}
    ).screening
    rows = [exclusion.row for exclusion in screening.run(data)]
    assert 7 in rows
    assert len(rows) <= 4


@pytest.fixture
def lab(tmp_path):
    return str(save_table(table(40), tmp_path / "lab.csv"))


def test_a_models_recipe_reruns_from_the_file_or_from_its_toml(lab, tmp_path, capsys):
    def trained(recipe, name):
        assert main(["train", lab, "--target=fat", f"--recipe={recipe}", f"--out={tmp_path / name}"]) == 0
        return Model.load(tmp_path / name).run(NEW.x)["values"]

    first = trained(MODELS / "aom-ridge.toml", "first.onnx")
    capsys.readouterr()
    main(["inspect", str(tmp_path / "first.onnx"), "--recipe"])
    (tmp_path / "ended.toml").write_text(text := capsys.readouterr().out)
    assert tomllib.loads(text)["search"]["name"] == "fixed"
    np.testing.assert_array_equal(trained(tmp_path / "ended.toml", "second.onnx"), first)
    np.testing.assert_array_equal(trained(tmp_path / "first.onnx", "third.onnx"), first)


def test_compare_tells_a_worse_recipe_from_an_equal_one(lab, tmp_path, capsys):
    for name, components in (("good", 8), ("same", 8), ("poor", 1)):
        pipeline = f'{{ regressor = {{ name = "pls", components = {components} }} }}'
        (tmp_path / f"{name}.toml").write_text(f'search = {{ name = "fixed", pipelines = [{pipeline}] }}')
    command = [
        "compare",
        lab,
        "--target=fat",
        *(f"--recipe={tmp_path / name}.toml" for name in ("good", "same", "poor")),
    ]
    assert main([*command, "--json"]) == 0
    good, same, poor = json.loads(capsys.readouterr().out)["scores"]
    assert len(good["fold_rmse"]) == 10
    assert same["fold_rmse"] == good["fold_rmse"]
    assert (same["difference"]["verdict"], poor["difference"]["verdict"]) == ("no clear difference", "worse")
    assert main(command) == 0
    assert capsys.readouterr().out.splitlines()[3].endswith("worse")


def test_the_paired_test_gives_students_sleep_figures():
    """Student (1908): the one large difference fails Shapiro-Wilk, and without it the t-test applies."""
    first = np.array([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]) + 5
    second = np.array([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]) + 5
    whole = difference(first, second, comparisons=3)
    assert (whole.test, whole.verdict) == ("Wilcoxon", "better")
    assert [whole.mean, whole.low, whole.high, whole.cohens_d] == pytest.approx(
        [-1.58, -2.46, -0.70, -1.285], abs=1e-3
    )
    assert whole.p_corrected == pytest.approx(3 * 2 / 2**9)
    rest = difference(np.delete(first, 8), np.delete(second, 8), comparisons=1)
    assert rest.test == "paired t"
    assert rest.p == pytest.approx(stats.ttest_rel(np.delete(first, 8), np.delete(second, 8)).pvalue)


def test_a_dask_cluster_gives_the_same_model():
    from distributed import LocalCluster

    recipe = with_options(read_recipe(MODELS / "aom-ridge.toml"), {"folds": 2})
    local = calibrate(DATA, recipe)
    with LocalCluster(1, 2, host="127.0.0.1", dashboard_address=None) as cluster:
        with on_cluster(cluster.scheduler_address):
            remote = calibrate(DATA, recipe)
        assert any(prefix.state_counts["memory"] for prefix in cluster.scheduler.task_prefixes.values())
    assert model_file(remote, Labels("milk")) == model_file(local, Labels("milk"))

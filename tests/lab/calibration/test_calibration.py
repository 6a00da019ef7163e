"""The whole calibration, from numbers to the model file."""

from dataclasses import replace

import numpy as np
import pytest
from joblib import parallel_config
from threadpoolctl import threadpool_limits

from milkwatch.calibration import cross_validation
from milkwatch.calibration.fitting import calibrate
from milkwatch.calibration.recipe import Recipe, with_options
from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.export import model_file as export
from milkwatch.export.model_file import Labels, model_file
from milkwatch.io import read_spectra
from milkwatch.pipelines import blend
from milkwatch.search import DefaultSearch, Stages
from milkwatch.simulate import SOLIDS, simulate_milk
from milkwatch.train import dataset
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model
from tests.rig.milk import CHANNELS, QUICK, milk, shuffled

pytestmark = pytest.mark.filterwarnings("error")

DATA, NEW = milk(36), milk(300, seed=1)
X, FAT = DATA.x, DATA.y[:, 0]
DEFAULT = Recipe(folds=2)
STAGE = {"steps": [["none", "snv"], ["none", "autoscale"]], "regressors": ["pls", "ridge"]}
GRID = Recipe(folds=3, search={"name": "stages", "stages": [STAGE]})


@pytest.fixture(scope="module", params=[DEFAULT, GRID], ids=["default", "grid"])
def recipe(request):
    return request.param


@pytest.fixture(scope="module")
def calibration(recipe):
    return calibrate(DATA, recipe)


@pytest.fixture(scope="module")
def content(calibration):
    return model_file(calibration, Labels("milk"))


def test_new_milk_is_predicted_within_its_intervals(content):
    outputs = Model(content).run(NEW.x)
    assert ((outputs["values"] - NEW.y).std(axis=0) < 0.2 * NEW.y.std(axis=0)).all()
    assert ((outputs["low"] <= NEW.y) & (outputs["high"] >= NEW.y)).mean() >= 0.9


def test_a_folds_references_do_not_reach_its_predictions(recipe, calibration):
    held, y = folds(DATA, recipe.folds)[0], DATA.y.copy()
    y[held] = shuffled(y[held]) + 1
    changed = calibrate(replace(DATA, y=y), with_options(recipe, {"unpredictable": "keep"}))
    np.testing.assert_array_equal(changed.held_out[held], calibration.held_out[held])
    assert (changed.held_out[~held] != calibration.held_out[~held]).all()


def test_the_same_input_gives_the_same_bytes_on_one_core(recipe, content):
    with parallel_config(backend="sequential"):
        assert model_file(calibrate(DATA, recipe), Labels("milk")) == content


def test_the_bytes_do_not_depend_on_the_threads_of_blas():
    data, contents = dataset(simulate_milk(150, replicates=1), ["fat"])[0], set()
    for threads in (1, 2):
        with threadpool_limits(threads):
            contents.add(model_file(calibrate(data, QUICK), Labels("milk")))
    assert len(contents) == 1


def test_the_cards_recipe_fits_the_same_model_without_a_search(content, monkeypatch):
    monkeypatch.delattr(DefaultSearch, "run")
    monkeypatch.delattr(Stages, "run")
    model = Model(content)
    again = calibrate(DATA, Recipe.model_validate(model.card.recipe))
    np.testing.assert_allclose(blend.predict(again.blends, NEW.x), model.run(NEW.x)["values"], atol=1e-7)


@pytest.mark.parametrize("error", [5e-6, 0.1])
def test_a_graph_that_disagrees_is_refused(error, monkeypatch):
    calibration, graph = calibrate(DATA, QUICK), export.graph
    wrong = [(replace(member, weight=1 + error),) for (member,) in calibration.blends]
    monkeypatch.setattr(export, "graph", lambda c: graph(replace(c, blends=wrong)))
    with pytest.raises(InputError, match=r"not written.*`values`"):
        model_file(calibration, Labels("milk"))


def test_a_search_that_fails_is_no_silent_best(monkeypatch):
    monkeypatch.setattr(cross_validation, "predict", lambda blends, x: np.full((len(x), len(blends)), np.nan))
    with pytest.raises(InputError, match="found no model"):
        calibrate(DATA, QUICK)


ADDED = np.where(np.arange(36) % 5, 0, np.linspace(0.5, 2, 36))
AWKWARD = {
    "ten samples": (X[:10], FAT[:10]),
    "two levels": (X + np.outer(np.arange(36) % 2, 3 * SOLIDS[2, CHANNELS]), np.arange(36) % 2),
    "mostly zeros": (X + np.outer(ADDED, 3 * SOLIDS[2, CHANNELS]), ADDED),
    "constant channels": (np.where(np.arange(133) % 50 < 15, 0.3, X), FAT),
    "two channels": (X[:, [68, 75]], FAT),
    "five channels": (X[:, [68, 75, 106, 112, 127]], FAT),
    "no noise": (DATA.y @ SOLIDS[:2, CHANNELS], FAT),
    "huge spectra, tiny target": (X * 1e6, FAT * 1e-6),
    "tiny spectra, huge target": (X * 1e-6, FAT * 1e6),
    "offsets": (X + 1e6, FAT + 1e6),
    "duplicates": (np.vstack([X[:20]] * 2), np.tile(FAT[:20], 2)),
    "sparse": (X, np.where(np.arange(36) % 2, FAT, np.nan)),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_gives_a_sound_model(case):
    x, y = AWKWARD[case]
    model = Model(model_file(calibrate(Dataset.of(x, y), DEFAULT), Labels("milk")))
    assert np.nanstd(model.run(np.ascontiguousarray(x))["values"][:, 0] - y) < 0.3 * np.nanstd(y)
    assert not model.card.training.screened


TRIPLICATES = milk(30, replicates=3)
HOPELESS = {
    "nine samples": (Dataset.of(X[:9], FAT[:9]), "'y0' has 9 distinct samples"),
    "no reference": (Dataset.of(X, FAT * np.nan), "'y0' has 0 distinct samples"),
    "equal spectra": (Dataset.of(X[[0] * 36], FAT), "identical spectra count once"),
    "flat spectra": (Dataset.of(X * 0, FAT), "0 distinct samples"),
    "constant target": (Dataset.of(X, FAT * 0 + 4), "'y0' is 4 in every row"),
    "absurd reference": (Dataset.of(X, np.append(FAT[1:], 1e200)), "'y0' has a value beyond"),
    "two groups": (Dataset.of(X, FAT, groups=np.arange(36) % 2), "at least 3 groups, and the rows form 2"),
    "reserved name": (replace(DATA, targets=("fat", "fat_low")), "cannot be called 'fat_low'"),
    "shuffled": (replace(DATA, y=np.column_stack([FAT, shuffled(FAT)])), "predict 'protein' no better"),
    "shuffled triplicates": (
        Dataset.of(TRIPLICATES.x, np.repeat(shuffled(TRIPLICATES.y[::3, 0]), 3)),
        "predict 'y0' no better",
    ),
}


@pytest.mark.parametrize("case", HOPELESS)
def test_hopeless_data_is_refused_with_the_cause(case):
    data, message = HOPELESS[case]
    with pytest.raises(InputError, match=message):
        calibrate(data, Recipe())


def test_somatic_cells_in_real_milk_are_refused_by_name(shared_data):
    table = read_spectra([shared_data / "regression/milk_nir.csv"])
    table = table.take(np.flatnonzero(np.array(table.columns["split"]) == "train"))
    with pytest.raises(InputError, match="predict 'scc' no better"):
        calibrate(dataset(table, ["fat", "scc"])[0], Recipe(folds=3))

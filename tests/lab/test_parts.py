"""The contract that every entry of STEPS, REGRESSORS and CLASSIFIERS inherits."""

import pkgutil
from dataclasses import replace
from importlib import import_module

import ndonnx as ndx
import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from sklearn import config_context
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from milkwatch.calibration.fitting import calibrate
from milkwatch.calibration.recipe import Recipe
from milkwatch.classification.classifiers import CLASSIFIERS
from milkwatch.classification.search import Classification
from milkwatch.data.dataset import Dataset
from milkwatch.export.compiler import folded
from milkwatch.export.model_file import AGREEMENT, Labels, model_file
from milkwatch.io import read_spectra
from milkwatch.pipelines.blend import Member, predict
from milkwatch.pipelines.views import Views
from milkwatch.regressors import PLS, REGRESSORS, SVR, BandKernel, Forest, Network, Ridge
from milkwatch.steps import PCA, SNV, STEPS, Autoscale, Bin, Detrend, Normalise, Ranges, SavitzkyGolay
from milkwatch.train import dataset
from milkwatch_edge.axis import runs
from milkwatch_edge.model.runner import Model, open_session
from tests.rig.milk import milk

PARTS = {**STEPS, **REGRESSORS}
# Searches and ensembles are cut short: their size is not what the contract is about.
BRIEF = {
    "annealing": {"iterations": 2},
    "bipls": {"intervals": 4},
    "boosting": {"trees": 20},
    "forest": {"trees": 10},
    "forest_importance": {"trees": 3, "permutations": 1},
    "genetic": {"bins": 30, "generations": 2, "population": 8},
    "network": {"hidden": 2, "decay": 1.0},
    "sipls": {"intervals": 5},
}


def made(name):
    return PARTS[name](**BRIEF.get(name, {}))


@pytest.fixture(scope="module", params=["simulated", "real"])
def data(request):
    """60 spectra on an axis with two gaps, with one target."""
    if request.param == "real":
        table = read_spectra([request.getfixturevalue("shared_data") / "regression/milk_mir.csv"])
        table = table.take(np.flatnonzero(np.array(table.columns["split"]) == "train"))
        found = dataset(table, ["fat"])[0].measured([0]).at_most(60)
    else:
        found, kept = milk(60).only([0]), np.r_[:40, 55:100, 104:133]
        found = replace(found, x=found.x[:, kept] + 1, axis=found.axis[kept])
    assert len(runs(found.axis)) == 3
    return found


def member(data, steps, regressor, weight=1.0, views=None):
    view = (views or Views(data))(steps)
    return Member(view.steps, regressor.fitted(view.data), weight)


def compiled(blends, data):
    x = ndx.argument(shape=("N", len(data.axis)), dtype=ndx.float64)
    return ndx.build({"x": x}, {"y": folded(blends, x)})


def assert_onnx_agrees(blends, data):
    session = open_session(compiled(blends, data).SerializeToString())
    for x in (data.x, data.x[:1]):
        np.testing.assert_allclose(
            session.run(None, {"x": x})[0], predict(blends, x), rtol=0, atol=1e-7 * data.y.std()
        )


@pytest.mark.parametrize("name", PARTS)
def test_a_part_passes_scikit_learns_checks(name):
    results = estimator_checks.check_estimator(made(name), on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("name", PARTS)
def test_a_part_leaves_its_input_alone_and_treats_rows_independently(name, data):
    frozen = replace(data, x=data.x.copy(), y=data.y.copy())
    frozen.x.flags.writeable = frozen.y.flags.writeable = False
    part = made(name).fitted(frozen)
    together = part.apply(frozen.x)
    alone = np.concatenate([part.apply(row[None]) for row in frozen.x])
    assert np.isfinite(together).all()
    np.testing.assert_allclose(alone, together, rtol=0, atol=1e-8 * np.abs(together).max())


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("after", [(), (SNV(),)], ids=["folded", "in the trunk"])
def test_a_step_is_the_same_in_numpy_and_onnx(name, after, data):
    assert_onnx_agrees([(member(data, (made(name), *after), PLS(5)),)], data)


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_regressor_is_the_same_in_numpy_and_onnx(name, data):
    assert_onnx_agrees([(member(data, (SavitzkyGolay(7, 2, 1), Autoscale()), made(name)),)], data)


@pytest.mark.parametrize(
    "regressor", [SVR("linear"), SVR("poly"), SVR(gamma=1e5), SVR(epsilon=100), Forest(3, 1)], ids=str
)
def test_a_regressors_other_forms_are_the_same_in_numpy_and_onnx(regressor, data):
    assert_onnx_agrees([(member(data, (SNV(), SavitzkyGolay(7, 2, 2)), regressor),)], data)


@pytest.mark.parametrize("name", PARTS)
@pytest.mark.parametrize("data", ["real"], indirect=True)
def test_a_part_trains_to_a_model_file_with_a_monitor_and_intervals(name, data):
    pipeline = {"steps": [made(name)], "regressor": PLS(5)} if name in STEPS else {"regressor": made(name)}
    recipe = Recipe(folds=2, unpredictable="keep", search={"name": "fixed", "pipelines": [pipeline]})
    calibration, unseen = calibrate(data.take(np.arange(45)), recipe), data.x[45:]
    got = Model(model_file(calibration, Labels(name))).run(unseen)
    expected = calibration.outputs(unseen, predict)
    for output in ("values", "low", "high"):
        np.testing.assert_allclose(got[output], expected[output], rtol=0, atol=AGREEMENT * data.y.std())
    for output in ("t2", "q"):
        np.testing.assert_allclose(got[output], expected[output], rtol=AGREEMENT)
    assert ((got["low"] < got["values"]) & (got["values"] < got["high"])).all()


@pytest.mark.parametrize("regressor", [SVR(), SVR("poly"), Forest(3), Network(2, 1.0)], ids=str)
def test_a_curved_regressor_on_every_channel_puts_no_square_matrix_in_the_file(regressor):
    rng, channels = np.random.default_rng(0), 1500
    data = Dataset.of(rng.normal(size=(20, channels)), rng.normal(size=20))
    blends = [(member(data, (Detrend(), SavitzkyGolay(7, 2, 1), Autoscale()), regressor),)]
    assert compiled(blends, data).ByteSize() < 8 * channels**2 / 20
    assert_onnx_agrees(blends, data)


@pytest.mark.parametrize(
    ("folder", "registry"), [("steps", STEPS), ("regressors", REGRESSORS), ("classification", CLASSIFIERS)]
)
def test_every_part_with_a_name_is_registered(folder, registry):
    package = import_module(f"milkwatch.{folder}")
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    defined = {
        kind
        for module in modules
        for kind in vars(import_module(module.name)).values()
        if isinstance(kind, type) and kind.__module__ == module.name and "name" in vars(kind)
    }
    assert defined == set(registry.values())


def in_a_recipe(kind, spec):
    if kind in CLASSIFIERS.values():
        return Classification(classifiers=[spec])
    pipeline = {"steps": [spec], "regressor": "ridge"} if kind in STEPS.values() else {"regressor": spec}
    return Recipe(search={"name": "fixed", "pipelines": [pipeline]})


@pytest.mark.parametrize("kind", [*PARTS.values(), *CLASSIFIERS.values()])
def test_a_bad_parameter_is_refused_by_name_in_fitting_as_in_a_recipe(kind):
    x, y = np.random.default_rng(0).normal(size=(20, 30)), np.arange(20) % 2
    for key in kind().get_params():
        for bad in (-1, "L2", np.nan, object()):
            part = kind(**{key: bad})
            fit = (
                part.fit
                if hasattr(part, "fit")
                else lambda x, y, p=part: p.fitted(Dataset.of(x, np.eye(2)[y]))
            )
            with pytest.raises(ValueError, match=rf"\): {key}: "):
                fit(x, y)
            with pytest.raises(ValidationError, match=key):
                in_a_recipe(kind, {"name": kind.name, key: bad})


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (Normalise(norm="L2"), "norm: Input should be 'l1', 'l2', 'max' or 'area'"),
        (PLS(components=0), "components: Input should be greater than or equal to 1"),
        (PLS(components=2.0), "components: Input should be a valid integer"),
        (Autoscale(with_mean="false"), "with_mean: Input should be a valid boolean"),
    ],
)
def test_a_parameter_that_is_nearly_right_is_refused(part, message, data):
    with pytest.raises(ValueError, match=message):
        part.fit(data.x, data.y[:, 0])


def test_parameters_may_be_lists_and_numpys_numbers():
    x = np.random.default_rng(0).normal(size=(20, 30))
    for keep in ([[0, 9]], np.array([[0, 9]])):
        steps = make_pipeline(
            Ranges(keep), Autoscale(np.True_), Bin(np.int64(2)), PCA(variance=np.float32(0.999))
        )
        assert steps.fit_transform(x).shape == (20, 5)


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_a_step_passes_scikit_learns_checks_of_data_frame_output(name):
    for check in (
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
    ):
        check(name, made(name))


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("data", ["simulated"], indirect=True)
def test_a_pipeline_of_data_frames_predicts_as_one_of_arrays(name, data):
    def pipeline():
        return make_pipeline(made(name), Autoscale(), PLS(3))

    frame, y = pd.DataFrame(data.x, columns=map(str, data.axis), index=np.arange(60) + 100), data.y[:, 0]
    expected = pipeline().fit(frame, y).predict(frame)
    asked = pipeline().set_output(transform="pandas").fit(frame, y)
    assert asked[:-1].transform(frame).index.equals(frame.index)
    np.testing.assert_allclose(asked.predict(frame), expected)
    with config_context(transform_output="pandas"):
        np.testing.assert_allclose(pipeline().fit(frame, y).predict(frame), expected)


@pytest.mark.parametrize(
    ("step", "names"),
    [(SNV(), ["a", "b", "c"]), (Ranges(exclude=[(1, 1)]), ["a", "c"]), (PCA(2), ["pca0", "pca1"])],
)
def test_a_channel_keeps_its_name_and_a_new_one_is_named_after_its_step(step, names):
    frame = pd.DataFrame(np.eye(3), columns=["a", "b", "c"])
    assert step.set_output(transform="pandas").fit_transform(frame).columns.tolist() == names


@pytest.mark.parametrize("name", PARTS)
def test_a_part_survives_being_written_in_a_recipe(name):
    spec = PARTS[name]().spec()
    recipe = in_a_recipe(PARTS[name], spec)
    (read,) = Recipe.model_validate_json(recipe.model_dump_json()).search.pipelines
    assert (read.steps[0] if name in STEPS else read.regressor).spec() == spec


def test_linear_members_fold_to_one_product_for_each_trunk(data):
    views, derivative = Views(data), SavitzkyGolay(7, 2, 1)
    chains = [(), (derivative,), (Detrend(), Autoscale()), (SNV(),), (SNV(), derivative, Autoscale())]
    blends = [
        tuple(member(data, chain, regressor, 0.2, views) for chain in chains)
        for regressor in (Ridge(), PLS(4))
    ]
    assert [node.op_type for node in compiled(blends, data).graph.node].count("MatMul") == 2
    assert_onnx_agrees([blends[0], (*blends[1], member(data, (SNV(),), BandKernel(), 0.3, views))], data)

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from milkwatch import Calibrator, InputError, Model
from milkwatch.regressors import PLS
from milkwatch.steps import SNV
from tests.rig.milk import QUICK, milk

pytestmark = pytest.mark.filterwarnings("error")

DATA = milk(40)


def test_it_clones_pickles_and_cross_validates():
    estimator = Calibrator(QUICK, axis=DATA.axis, targets=["fat"], random_state=1)
    assert cross_val_score(estimator, DATA.x, DATA.y[:, 0], cv=2).min() > 0.7
    predicted = estimator.fit(DATA.x, DATA.y[:, 0]).predict(DATA.x)
    assert predicted.shape == (40,)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(DATA.x), predicted)
    with pytest.raises(NotFittedError):
        clone(estimator).predict(DATA.x)


def test_lists_go_in_and_the_exported_model_gives_the_same_values(tmp_path):
    x = DATA.x.tolist()
    estimator = Calibrator(QUICK, targets=np.array(["fat", "protein"]))
    estimator.fit(x, DATA.y.tolist(), list("abcde" * 8)).export(str(tmp_path / "milk.onnx"))
    model = Model.load(tmp_path / "milk.onnx")
    assert model.card.training.folds == "3 folds by group"
    np.testing.assert_allclose([v.values["protein"] for v in model.assess(x)], estimator.predict(x)[:, 1])


def test_data_frames_give_the_axis_and_the_names():
    x, y = pd.DataFrame(DATA.x, columns=map(str, DATA.axis)), pd.DataFrame(DATA.y, columns=DATA.targets)
    estimator = Calibrator(QUICK).fit(x, y, pd.Series(list("abcde" * 8)))
    model = estimator.to_model()
    np.testing.assert_array_equal(model.axis, DATA.axis)
    np.testing.assert_allclose([v.values["fat"] for v in model.assess(x)], estimator.predict(x)[:, 0])
    assert Calibrator(QUICK).fit(x, y["protein"]).targets_ == ("protein",)


@pytest.mark.parametrize("name", [float, round, str, "{} cm-1".format])
@pytest.mark.parametrize("order", [slice(None, None, -1), [1, 0, *range(2, DATA.axis.size)]])
def test_a_frame_with_its_channels_in_another_order_is_refused(name, order, recwarn):
    x = pd.DataFrame(DATA.x, columns=map(name, DATA.axis))
    estimator = Calibrator(QUICK, axis=DATA.axis).fit(DATA.x, DATA.y)
    np.testing.assert_allclose(estimator.predict(x), estimator.predict(DATA.x))
    step, regressor = SNV().fit(x), PLS(components=2).fit(DATA.x, DATA.y[:, 0], axis=DATA.axis)
    calls = estimator.predict, estimator.to_model().assess, step.transform, regressor.predict
    for call in (*calls, lambda frame: estimator.fit(frame, DATA.y)):
        call(x)
        with pytest.raises(InputError, match="another order"):
            call(x.iloc[:, order])


def test_columns_that_only_count_the_channels_must_stay_as_they_were_fitted():
    x = pd.DataFrame(DATA.x)
    estimator = Calibrator(QUICK, axis=DATA.axis).fit(x, DATA.y)
    assert estimator.predict(x).shape == (40, 2)
    for other in (x.iloc[:, ::-1], x.set_axis(x.columns + 5, axis=1)):
        with pytest.raises(InputError, match="axis"):
            estimator.predict(other)


def test_targets_in_another_order_than_their_columns_are_refused():
    with pytest.raises(InputError, match="one order"):
        Calibrator(QUICK, targets=["protein", "fat"]).fit(DATA.x, pd.DataFrame(DATA.y, columns=DATA.targets))


def test_unusable_spectra_are_listed_by_their_own_rows():
    x, y = DATA.x.copy(), DATA.y.copy()
    x[2, 5], x[4], x[5, 0], y[9, 1] = np.nan, 1, np.inf, 47
    found = Calibrator(QUICK, targets=DATA.targets).fit(x, y).calibration_.exclusions
    assert [(e.row, e.target) for e in found] == [(2, None), (4, None), (5, None), (9, "protein")]
    assert "NaN" in found[0].reason
    assert "same value" in found[1].reason


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [({"axis": [1, 2]}, None, "axis has 2"), ({"targets": ["fat"]}, None, "1 target"), ({}, [1], "1 group")],
)
def test_arguments_of_the_wrong_length_are_refused(options, groups, message):
    with pytest.raises(InputError, match=message):
        Calibrator(QUICK, **options).fit(DATA.x, DATA.y, groups)


@pytest.mark.parametrize(
    ("key", "bad"),
    [
        ("recipe", 0),
        ("recipe", PLS()),
        ("axis", "nm"),
        ("axis", [1, np.nan]),
        ("targets", [1, 2]),
        ("random_state", -1),
        ("random_state", 2**32),
        ("random_state", np.random.RandomState(0)),
    ],
)
def test_a_bad_parameter_is_refused_by_name(key, bad):
    with pytest.raises(InputError, match=f"Calibrator: {key}"):
        Calibrator(QUICK).set_params(**{key: bad}).fit(DATA.x, DATA.y)


def test_the_axis_reaches_it_through_a_pipeline_of_data_frames():
    x = pd.DataFrame(DATA.x, columns=map(str, DATA.axis))
    with config_context(transform_output="pandas"):
        pipeline = make_pipeline(SNV(), Calibrator(QUICK, random_state=np.int64(1))).fit(x, DATA.y)
    np.testing.assert_array_equal(pipeline[-1].to_model().axis, DATA.axis)

"""The fast solvers against plain refits."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import ensemble, linear_model, svm
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.numerics.gram import Principal, RidgePath
from milkwatch.pipelines.blend import Member, blended
from milkwatch.regressors import (
    PCR,
    PLS,
    SVR,
    Boosting,
    ElasticNet,
    Forest,
    LassoLars,
    LeastSquares,
    Network,
    Ridge,
    linear,
)
from milkwatch.regressors.bands import posterior
from milkwatch.regressors.kernels import Kernels
from milkwatch.regressors.linear import pls
from milkwatch.regressors.trees import Trees, tick_scaling
from tests.rig.milk import milk

shapes = pytest.mark.parametrize("shape", [(24, 50), (48, 5), (24, 23)], ids=["wide", "tall", "square"])


def problem(n, p):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, (n, p))
    return x, x @ rng.normal(size=p) + rng.normal(10, 0.5, n)


def refit(x, y, alpha, rows=slice(None), weights=None):
    return linear_model.Ridge(alpha).fit(x[rows], y[rows], None if weights is None else weights[rows])


@shapes
def test_the_ridge_path_and_its_leave_one_out_errors_equal_refits(shape):
    x, y = problem(*shape)
    path, rows = RidgePath(Principal(x), y, np.array([1e-5, 0.1])), np.arange(len(y))
    for k, alpha in enumerate(path.penalties):
        plain = refit(x, y, alpha)
        np.testing.assert_allclose(path.coefficients()[:, k], plain.coef_, atol=1e-7)
        np.testing.assert_allclose(path.predict(x + 1, k)[0], plain.predict(x + 1), atol=1e-7)
        residuals = [y[i] - refit(x, y, alpha, rows != i).predict(x[[i]])[0] for i in rows]
        np.testing.assert_allclose(path.held_out[0][:, k], residuals, atol=1e-6)


@shapes
@pytest.mark.parametrize("groups", [3, 12], ids=["big groups", "small groups"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_posteriors_leave_group_out_errors_equal_refits(shape, groups, weighted):
    (x, y), rng = problem(*shape), np.random.default_rng(1)
    units = rng.integers(groups, size=len(y))
    shares, held = rng.uniform(0.2, 1, len(y)) if weighted else np.ones(len(y)), units != 1
    coefficients, residuals = posterior(x, y, shares=shares, units=units, held=held)
    expected = np.empty(len(y))
    for out in (units == unit for unit in np.unique(units)):
        expected[out] = y[out] - refit(x, y, 1, ~out, shares).predict(x[out])
    np.testing.assert_allclose(coefficients, refit(x, y, 1, weights=shares).coef_, atol=1e-5)
    np.testing.assert_allclose(residuals, expected[held], atol=1e-4)


@shapes
@pytest.mark.parametrize("components", [1, 4])
def test_pls_equals_scikit_learns(shape, components):
    x, y = problem(*shape)
    expected = PLSRegression(components, scale=False).fit(x, y).predict(x + 1)
    np.testing.assert_allclose(PLS(components).fit(x, y).predict(x + 1), expected, atol=1e-8)


def test_pls_with_more_components_than_channels_is_least_squares():
    x, y = problem(30, 4)
    np.testing.assert_allclose(PLS(20).fit(x, y).predict(x), refit(x, y, 1e-12).predict(x))


@pytest.mark.parametrize(
    "regressor", [PLS(most=6), PLS(3), PCR(most=12), PCR(3), Ridge(), Ridge(0.1)], ids=str
)
def test_a_path_equals_its_settings_fitted_one_by_one(regressor):
    x, y = problem(24, 10)
    expected = np.column_stack([setting.fit(x, y).predict(x + 1) for setting in regressor.settings()])
    np.testing.assert_allclose(regressor.path(Dataset.of(x, y), x + 1)[:, 0], expected, atol=1e-8)


def test_pls_on_a_batch_of_masks_equals_scikit_learns_on_each():
    x, y = problem(24, 12)
    x, y, new = x - x.mean(axis=0), y - y.mean(), x[:5]
    masks = np.arange(12) % np.array([[1], [2], [6], [12]]) == 0
    held, scores = pls(x, y[:, None], 4, masks=masks, new=new)
    for mask, predicted in zip(masks, np.matvec(held, y @ scores), strict=True):
        plain = PLSRegression(min(4, mask.sum()), scale=False).fit(x[:, mask], y)
        np.testing.assert_allclose(predicted, plain.predict(new[:, mask]), atol=1e-8)


def test_pls_of_several_targets_has_scikit_learns_scores():
    x, y = problem(24, 12)
    x, y = x - x.mean(axis=0), np.column_stack([y - y.mean(), x[:, 0] - x[:, 0].mean()])
    rotations, scores = pls(x, y, 3)
    plain = PLSRegression(3, scale=False, tol=1e-20).fit(x, y).x_scores_
    np.testing.assert_allclose(np.abs(scores.T @ plain) / np.linalg.norm(plain, axis=0), np.eye(3), atol=1e-6)
    np.testing.assert_allclose(x @ rotations, scores, atol=1e-12)


def overall(x, new):
    return [(rows - x.mean(axis=0)) / np.sqrt(x.var(axis=0).mean()) for rows in (x, new)]


def ticks(x, new):
    return [np.rint((rows - x.mean(axis=0)) / x.std(axis=0) * 2**14) for rows in (x, new)]


def splits(data):
    return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in folds(data, 5)]


# Ours, how it scales the spectra, and scikit-learn's given the scaled spectra z, the scaled target y and the data.
PAIRS = [
    (LeastSquares(), overall, lambda z, y, d: linear_model.LinearRegression()),
    (PCR(3), overall, lambda z, y, d: make_pipeline(PCA(3), linear_model.LinearRegression())),
    (
        ElasticNet(0.05, 0.7),
        overall,
        lambda z, y, d: linear_model.ElasticNet(
            0.05 * np.abs(y @ z).max() / len(y), l1_ratio=0.7, tol=1e-12, max_iter=10**5
        ),
    ),
    (LassoLars(), overall, lambda z, y, d: linear_model.LassoLarsCV(cv=splits(d))),
    (SVR("linear", 3, 0.2), overall, lambda z, y, d: svm.SVR(kernel="linear", C=3 / z.shape[1], epsilon=0.2)),
    (SVR("rbf", 3, 0.2), overall, lambda z, y, d: svm.SVR(C=3, epsilon=0.2, gamma="scale")),
    (
        SVR("poly", 3, 0.2, 4, 2),
        overall,
        lambda z, y, d: svm.SVR(kernel="poly", C=3 / 25, epsilon=0.2, gamma=4 / z.shape[1], degree=2, coef0=1),
    ),
    (
        Network(2, 0.5),
        overall,
        lambda z, y, d: MLPRegressor(
            hidden_layer_sizes=(2,), activation="logistic", solver="lbfgs", alpha=0.5, tol=1e-6, random_state=0
        ),
    ),
    (
        Boosting(20, 0.2, 4, 5, 0.5),
        ticks,
        lambda z, y, d: ensemble.GradientBoostingRegressor(
            n_estimators=20, learning_rate=0.2, max_depth=4, min_samples_split=5, max_features=0.5, init="zero",
            random_state=0,
        ),
    ),
    (
        Forest(20, 5),
        ticks,
        lambda z, y, d: ensemble.RandomForestRegressor(20, max_depth=5, max_features=1 / 3, random_state=0),
    ),
]  # fmt: skip


@shapes
@pytest.mark.parametrize(("ours", "scaled", "theirs"), PAIRS, ids=[str(pair[0]) for pair in PAIRS])
def test_a_regressor_equals_scikit_learns(shape, ours, scaled, theirs):
    x, y = problem(*shape)
    new, data = (
        x + np.random.default_rng(1).normal(0, 0.3, shape),
        Dataset.of(x, y, groups=np.arange(len(y)) // 2),
    )
    (z, unseen), standard = scaled(x, new), (y - y.mean()) / y.std()
    expected = theirs(z, standard, data).fit(z, standard).predict(unseen)
    iterative = isinstance(ours, SVR | Network)
    got = (ours.fitted(data).apply(new) - y.mean()) / y.std()
    np.testing.assert_allclose(got, expected, atol=5e-3 if iterative else 1e-7)


@pytest.mark.parametrize("regressor", [pair[0] for pair in PAIRS], ids=str)
def test_a_regressors_parameters_have_no_unit(regressor):
    x, y = problem(30, 8)
    rescaled = regressor.fitted(Dataset.of(x * 2.0**-20, y * 2.0**10)).apply((x + 0.1) * 2.0**-20)
    np.testing.assert_allclose(rescaled / 2**10, regressor.fitted(Dataset.of(x, y)).apply(x + 0.1), rtol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("regressor", [pair[0] for pair in PAIRS], ids=str)
@pytest.mark.parametrize("flat", ["x", "y"])
def test_a_regressor_with_nothing_to_learn_gives_a_constant(regressor, flat):
    data = Dataset.of(*problem(12, 5))
    blank = replace(data, **{flat: np.ones_like(getattr(data, flat))})
    predicted = regressor.fitted(blank).apply(blank.x)
    np.testing.assert_allclose(predicted, blank.y.mean(), atol=blank.y.std() + 1e-3)
    assert np.ptp(predicted) < 1e-3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "regressor",
    [ElasticNet(1e-9), SVR("linear", 1e9, 0), SVR("poly", 1e9, 0, 1e5, 10), Network(5, 0)],
    ids=str,
)
def test_a_solver_that_cannot_converge_stops_without_a_warning(regressor):
    data = milk(40).only([0])
    assert np.isfinite(regressor.fitted(data).apply(data.x)).all()


def test_the_elastic_net_is_optimal_on_collinear_spectra_at_a_small_penalty():
    data = milk(60).only([0])
    (z, _), y = overall(data.x, data.x), (data.y[:, 0] - data.y.mean()) / data.y.std()
    slopes = ElasticNet(1e-4).fitted(data).projection_.matrix[:, 0]
    w, half = slopes * np.sqrt(data.x.var(axis=0).mean()) / data.y.std(), 1e-4 * np.abs(y @ z).max() / 2
    pull = (y - z @ w) @ z / half - w  # the lasso's subgradient: a coefficient's sign, or within 1 of zero
    np.testing.assert_allclose(pull[w != 0], np.sign(w[w != 0]), atol=1e-3)
    assert np.abs(pull).max() < 1.001


def test_the_elastic_net_on_too_many_channels_for_a_gram_matrix_reaches_the_same_model(monkeypatch):
    x, y = problem(24, 50)
    expected = ElasticNet(0.05).fit(x, y).predict(x + 1)
    monkeypatch.setattr(linear, "GRAM_CHANNELS", 10)
    np.testing.assert_allclose(ElasticNet(0.05).fit(x, y).predict(x + 1), expected, atol=1e-3 * y.std())


@pytest.mark.parametrize("regressor", [Boosting(5), Forest(5), Network(2)], ids=str)
def test_randomness_comes_from_the_datas_seed(regressor):
    data = Dataset.of(*problem(24, 10))
    first, again, other = (regressor.fitted(replace(data, seed=s)).apply(data.x) for s in (1, 1, 2**40))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_rounding_moves_no_row_across_a_split_in_a_table_of_few_decimals():
    x, y = problem(200, 6)
    x = x.round(1)
    forest = Forest(20).fit(x[:60], y[:60])
    assert np.array_equal(forest.predict(x - 1e-13), forest.predict(x + 1e-13))


def test_trees_give_nan_for_a_row_that_has_one():
    x, y = problem(30, 4)
    forest = Forest(5).fit(x, y)
    x[0, 0] = np.nan
    assert np.isnan(forest.apply(x)).tolist() == [True] + [False] * 29


def test_trees_and_kernels_handle_several_outputs():
    x, y = problem(40, 6)
    z, classes = tick_scaling(x)(x), np.argsort(np.argsort(y)) % 3
    forest = ensemble.RandomForestClassifier(10, random_state=0).fit(np.rint(z[:25]), classes[:25])
    shapes = [tree.tree_ for tree in forest.estimators_]
    trees = Trees.of(shapes, [shape.value[:, 0] / 10 for shape in shapes])
    np.testing.assert_allclose(trees(z), forest.predict_proba(np.rint(z)), atol=1e-12)
    centres, heights, offset = x[:7], x[7:14, :3], y[:3]
    np.testing.assert_allclose(
        Kernels(centres, heights, offset)(x), rbf_kernel(x, centres, 1) @ heights + offset
    )
    np.testing.assert_allclose(
        Kernels(centres, heights, offset, 3, 2)(x), polynomial_kernel(x, centres, 3, 1, 2) @ heights + offset
    )


def test_a_blend_weights_independent_errors_by_their_precision_and_drops_a_useless_member():
    residuals = np.random.default_rng(0).normal(size=(5000, 3)) * [1, 2, 50]
    blend = blended([Member((), Ridge())] * 3, residuals, np.ones(5000), 0)
    assert [member.weight for member in blend] == pytest.approx([0.8, 0.2], abs=0.02)

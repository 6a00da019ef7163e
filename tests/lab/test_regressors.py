"""The fast solvers against plain refits."""

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.cross_decomposition import PLSRegression

from milkwatch.blend import Member, blended
from milkwatch.dataset import Dataset
from milkwatch.gram import Principal, RidgePath
from milkwatch.regressors import PLS, Ridge
from milkwatch.regressors.evidence import posterior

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
    coefficients, residuals = posterior(x, y, shares, units, held)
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


@pytest.mark.parametrize("regressor", [PLS(most=6), PLS(3), Ridge(), Ridge(0.1)], ids=str)
def test_a_path_equals_its_settings_fitted_one_by_one(regressor):
    x, y = problem(24, 10)
    expected = np.column_stack([setting.fit(x, y).predict(x + 1) for setting in regressor.settings()])
    np.testing.assert_allclose(regressor.path(Dataset.of(x, y), x + 1)[:, 0], expected, atol=1e-8)


def test_a_blend_weights_independent_errors_by_their_precision_and_drops_a_useless_member():
    residuals = np.random.default_rng(0).normal(size=(5000, 3)) * [1, 2, 50]
    blend = blended([Member((), Ridge())] * 3, residuals, np.ones(5000), 0)
    assert [member.weight for member in blend] == pytest.approx([0.8, 0.2], abs=0.02)

from itertools import pairwise

import numpy as np
import pytest
from scipy import signal, sparse

from milkwatch.affine import Affine
from milkwatch.steps import EMSC, SNV, Absorbance, Autoscale, Bin, Detrend, SavitzkyGolay
from milkwatch_edge.errors import InputError

X = np.random.default_rng(0).normal(size=(5, 60)).cumsum(axis=1)
AXIS = 1000 + 2.5 * np.arange(60)
GAPPED = AXIS + 200 * (np.arange(60) >= 25)


@pytest.mark.parametrize("setting", [(5, 2, 0), (7, 2, 1), (11, 3, 2), (25, 2, 2), (9, 4, 3)])
def test_savitzky_golay_equals_scipys(setting):
    expected = signal.savgol_filter(X, *setting, delta=2.5)
    np.testing.assert_allclose(SavitzkyGolay(*setting).fit_transform(X, axis=AXIS), expected, atol=1e-9)


@pytest.mark.parametrize("step", [SavitzkyGolay(11, 2, 1), SavitzkyGolay(31, 2, 0), Bin(4)], ids=str)
def test_no_filter_reaches_across_a_gap(step):
    apart = [step.fit_transform(X[:, run], axis=GAPPED[run]) for run in (slice(25), slice(25, None))]
    np.testing.assert_allclose(step.fit_transform(X, axis=GAPPED), np.hstack(apart), atol=1e-12)


@pytest.mark.parametrize("derivative", [1, 2])
def test_a_derivative_is_the_same_on_a_reversed_axis(derivative):
    step = SavitzkyGolay(7, 2, derivative)
    backwards = step.fit_transform(X[:, ::-1], axis=GAPPED[::-1])[:, ::-1]
    np.testing.assert_allclose(backwards, step.fit_transform(X, axis=GAPPED), atol=1e-12)


@pytest.mark.parametrize("setting", [(6, 2, 0), (5, 5, 0), (7, 1, 2)])
def test_an_impossible_filter_is_refused(setting):
    with pytest.raises(InputError, match="odd window"):
        SavitzkyGolay(*setting).fit(X)


def test_corrections_remove_what_they_model():
    np.testing.assert_allclose(Detrend().fit_transform(X), signal.detrend(X), atol=1e-10)
    np.testing.assert_allclose(SNV().fit_transform(3 * X + 7), (X - X.mean(1)[:, None]) / X.std(1)[:, None])
    emsc = EMSC().fit(X, axis=AXIS)
    np.testing.assert_allclose(emsc.transform(3 * X + 1e-5 * AXIS**2), emsc.transform(X), atol=1e-7)


def test_absorbance_of_no_light_is_finite():
    seen = Absorbance().fit([[0.1, 0.1, 0.1]]).transform([[0.1, 0, -1]])
    np.testing.assert_allclose(seen, [[1, 2, 2]])


@pytest.mark.parametrize("varying", [0, 5])
def test_autoscaling_makes_a_constant_channel_zero(varying):
    x = np.hstack([np.full((5, 3), 0.1 + 1e6 / 3), 1e-3 * X[:, :varying]])[[0, 1, 2, 3, 4] * 9]
    assert not Autoscale().fit(x).transform(x + 1)[:, :3].any()


def random_map(rng, p, q):
    """An Affine of any kind, with its matrix."""
    kind, rank = rng.integers(4), rng.integers(3)
    if kind == 0:
        matrix = rng.normal(size=(p, q))
        return Affine.dense(matrix, rng.normal(size=q)), matrix
    if kind == 1:
        kept = rng.integers(p, size=q)
        return Affine.selection(p, kept), np.eye(p)[:, kept]
    band = rng.normal(size=(p, q)) * (rng.random((p, q)) < rng.choice([0.03, 0.3]))
    left, right = rng.normal(size=(p, rank)), rng.normal(size=(rank, q))
    return Affine(sparse.csc_array(band), left, right, rng.normal(size=q)), band + left @ right


def test_affine_maps_apply_and_compose_as_dense_matrices_do():
    rng = np.random.default_rng(0)
    for _ in range(150):
        sizes = rng.choice([1, 2, 15, 16, 17, 40], 4)
        x = expected = rng.normal(size=(3, sizes[0]))
        whole = Affine.scaling(np.ones(sizes[0]))
        for p, q in pairwise(sizes):
            step, matrix = random_map(rng, p, q)
            before, expected, whole = expected, expected @ matrix + step.offset, whole.then(step)
            np.testing.assert_allclose(step(before), expected, atol=1e-8)
            np.testing.assert_allclose(whole(x), expected, atol=1e-8)
            np.testing.assert_allclose(x @ whole.matrix + whole.offset, expected, atol=1e-8)

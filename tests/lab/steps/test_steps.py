from itertools import pairwise

import ndonnx as ndx
import numpy as np
import pytest
from chemotools import scatter
from pybaselines import Baseline
from scipy import interpolate, signal, sparse, stats
from sklearn import decomposition, manifold, preprocessing

from milkwatch.numerics.affine import Affine
from milkwatch.steps import (
    ALS,
    EMSC,
    ICA,
    LLE,
    LSNV,
    MSC,
    PCA,
    RNV,
    SNV,
    Absorbance,
    Autoscale,
    Bin,
    Centre,
    Detrend,
    Difference,
    GlobalScale,
    KernelPCA,
    MinMaxScale,
    Normalise,
    Power,
    Quantile,
    Ranges,
    RobustScale,
    SavitzkyGolay,
)  # fmt: skip
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import open_session

X = np.random.default_rng(0).normal(size=(5, 60)).cumsum(axis=1)
AXIS = 1000 + 2.5 * np.arange(60)
GAPPED = AXIS + 200 * (np.arange(60) >= 25)
TRAIN, NEW = np.split(np.random.default_rng(1).gamma(2, size=(100, 60)).cumsum(axis=1) / 20 - 1, [80])


def in_onnx(step, x):
    spectra = ndx.argument(shape=("N", x.shape[1]), dtype=ndx.float64)
    session = open_session(ndx.build({"x": spectra}, {"y": step.apply(spectra)}).SerializeToString())
    return session.run(None, {"x": x})[0]


def assert_both_give(step, x, expected, atol=1e-9):
    np.testing.assert_allclose(step.transform(x), expected, rtol=0, atol=atol)
    np.testing.assert_allclose(in_onnx(step, x), expected, rtol=0, atol=atol)


@pytest.mark.parametrize("setting", [(5, 2, 0), (7, 2, 1), (11, 3, 2), (25, 2, 2), (9, 4, 3)])
def test_savitzky_golay_equals_scipys(setting):
    expected = signal.savgol_filter(X, *setting, delta=2.5)
    np.testing.assert_allclose(SavitzkyGolay(*setting).fit_transform(X, axis=AXIS), expected, atol=1e-9)


@pytest.mark.parametrize(
    "step",
    [SavitzkyGolay(11, 2, 1), SavitzkyGolay(31, 2, 0), Bin(4), Difference(), LSNV(8), ALS(1e3)],
    ids=str,
)
def test_no_filter_reaches_across_a_gap(step):
    apart = [step.fit_transform(X[:, run], axis=GAPPED[run]) for run in (slice(25), slice(25, None))]
    np.testing.assert_allclose(step.fit_transform(X, axis=GAPPED), np.hstack(apart), atol=1e-10)


@pytest.mark.parametrize(
    "step",
    [SavitzkyGolay(7, 2, 1), SavitzkyGolay(7, 2, 2), Difference(), Normalise("area"), Detrend(3, "spline")],
    ids=str,
)
def test_a_step_is_the_same_on_a_reversed_axis(step):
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


def test_a_trend_through_every_point_leaves_exactly_nothing():
    assert not Detrend(2).fit_transform(X[:, :3]).any()


def test_absorbance_of_no_light_is_finite():
    seen = Absorbance().fit([[0.1, 0.1, 0.1]]).transform([[0.1, 0, -1]])
    np.testing.assert_allclose(seen, [[1, 2, 2]])


@pytest.mark.parametrize("varying", [0, 5])
def test_autoscaling_makes_a_constant_channel_zero(varying):
    x = np.hstack([np.full((5, 3), 0.1 + 1e6 / 3), 1e-3 * X[:, :varying]])[[0, 1, 2, 3, 4] * 9]
    assert not Autoscale().fit(x).transform(x + 1)[:, :3].any()


def plain_ranks(x):
    shares = np.linspace(0, 1, 23)
    knots = np.quantile(TRAIN, shares, axis=0)
    return np.column_stack([np.interp(x[:, j], knots[:, j], shares) for j in range(x.shape[1])])


def spline_residual(x):
    knots = np.r_[[AXIS[0]] * 3, np.linspace(AXIS[0], AXIS[-1], 5), [AXIS[-1]] * 3]
    return x - interpolate.make_lsq_spline(AXIS, x, knots, axis=1)(AXIS)


def textbook_emsc(x):
    trends = np.vander(np.linspace(-1, 1, 60), 3)
    terms = np.linalg.lstsq(np.column_stack([TRAIN.mean(axis=0), trends]), x.T)[0]
    return ((x.T - trends @ terms[1:]) / terms[0]).T


PEERS = [
    (LSNV(20), lambda x: stats.zscore(x.reshape(-1, 3, 20), axis=2).reshape(x.shape)),
    (
        LSNV(8),
        lambda x: np.hstack([stats.zscore(s, axis=1) for s in np.split(x, [8, 15, 23, 30, 38, 45, 53], 1)]),
    ),
    *((RNV(p), scatter.RobustNormalVariate(p, epsilon=1e-300)) for p in (25, 62.5, 100)),
    *((MSC(r), scatter.MultiplicativeScatterCorrection(method=r)) for r in ("mean", "median")),
    (EMSC(), textbook_emsc),
    *((Normalise(norm), preprocessing.Normalizer(norm)) for norm in ("l1", "l2", "max")),
    (Normalise("area"), lambda x: x / np.trapezoid(np.abs(x), AXIS)[:, None]),
    (Difference(), np.diff),
    (Detrend(method="simple"), lambda x: x - np.linspace(x[:, 0], x[:, -1], 60).T),
    (Detrend(3, "spline"), spline_residual),
    (Centre(), preprocessing.StandardScaler(with_std=False)),
    (Autoscale(with_mean=False), preprocessing.StandardScaler(with_mean=False)),
    (Autoscale(with_std=False), preprocessing.StandardScaler(with_std=False)),
    (RobustScale(), preprocessing.RobustScaler()),
    (RobustScale(with_scaling=False), preprocessing.RobustScaler(with_scaling=False)),
    (
        RobustScale(5, 80, with_centring=False, unit_variance=True),
        preprocessing.RobustScaler(quantile_range=(5, 80), with_centering=False, unit_variance=True),
    ),
    (GlobalScale(), lambda x: (x - TRAIN.mean()) / TRAIN.std()),
    (MinMaxScale(), preprocessing.MinMaxScaler()),
    *(
        (Quantile(n, shape), preprocessing.QuantileTransformer(n_quantiles=n, output_distribution=shape))
        for n, shape in ((2, "uniform"), (80, "normal"))
    ),
    (Quantile(23), plain_ranks),
    (
        Ranges(keep=((1010, 1000), (1100, 2000)), exclude=((1105, 1145),)),
        lambda x: x[:, np.r_[:5, 40, 41, 59]],
    ),
]


@pytest.mark.parametrize(("step", "peer"), PEERS, ids=[str(step) for step, _ in PEERS])
def test_a_step_equals_an_independent_implementation(step, peer):
    expected = peer(NEW) if callable(peer) else peer.fit(TRAIN).transform(NEW)
    assert_both_give(step.fit(TRAIN, axis=AXIS), NEW, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("step", "peer"),
    [
        (PCA(4), decomposition.PCA(4)),
        (PCA(variance=0.97), decomposition.PCA(0.97)),
        (KernelPCA(4, 0.3), decomposition.KernelPCA(4, kernel="rbf", gamma=0.3)),
        (KernelPCA(4), decomposition.KernelPCA(4, kernel="rbf", gamma=0.5 / TRAIN.var(axis=0).sum())),
        (LLE(3, 8), manifold.LocallyLinearEmbedding(n_components=3, n_neighbors=8)),
    ],
    ids=lambda step: getattr(step, "name", "peer"),
)
def test_scores_equal_scikit_learns_up_to_their_signs(step, peer):
    expected, found = peer.fit(TRAIN).transform(NEW), step.fit(TRAIN).transform(NEW)
    assert_both_give(step, NEW, expected * np.sign((expected * found).sum(axis=0)), atol=1e-7)


def test_ica_finds_the_sources_of_mixtures():
    sources = np.random.default_rng(0).uniform(size=(2000, 3))
    found = ICA(3).fit_transform(sources @ X[:3])
    np.testing.assert_allclose(np.cov(found.T, bias=True), np.eye(3), atol=1e-9)
    for expected in (sources, decomposition.FastICA(3, random_state=0).fit_transform(sources @ X[:3])):
        assert np.abs(np.corrcoef(expected.T, found.T)[:3, 3:]).max(axis=1).min() > 0.99


@pytest.mark.parametrize("step", [PCA(50), ICA(50), KernelPCA(50), LLE(50, 50)], ids=str)
def test_components_are_reduced_to_what_the_data_allow(step):
    found = step.fit(np.tile(X, (3, 1))).transform(X)
    assert found.shape == (5, len(step.axis_)) == (5, 4)
    assert_both_give(step, X, found)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [PCA(), ICA(), KernelPCA(), KernelPCA(gamma=1e-15), LLE()], ids=str)
def test_spectra_that_do_not_vary_give_one_score_of_zeros(step):
    np.testing.assert_array_equal(step.fit_transform(np.ones((8, 60))), np.zeros((8, 1)))


def test_the_power_transform_equals_scikit_learns():
    rng = np.random.default_rng(0)
    skewed = np.hstack([TRAIN[:, ::6], rng.lognormal(3, 1, (80, 2)), -rng.lognormal(0, 2, (80, 2))])
    step, peer = Power().fit(skewed), preprocessing.PowerTransformer().fit(skewed)
    np.testing.assert_allclose(step.powers_, peer.lambdas_, atol=1e-3)
    assert_both_give(step, skewed - 0.05, peer.transform(skewed - 0.05), atol=1e-3)


@pytest.mark.parametrize(("level", "spread"), [(0, 1e-6), (1, 1e-3), (-1, 1e-3), (30_000, 10)])
def test_the_power_transform_keeps_the_digits_of_a_narrow_channel(level, spread):
    x = level + spread * np.random.default_rng(0).gamma(3, size=(200, 4))
    step = Power().fit(x)
    assert np.abs(stats.skew(step.transform(x))).max() < 0.3
    assert_both_give(step, x, stats.zscore(step.transform(x)))
    assert np.isfinite(step.transform([[-1e9, 1e9, 0, 1]])).all()


def test_rounding_does_not_move_the_rank_of_tied_values():
    x = np.column_stack([[0, 0, 1, 1, 1, 2, 3], np.full(7, 0.3)])
    expected = np.column_stack([np.array([0, 0, 3, 3, 3, 5, 6]) / 6, np.zeros(7)])
    step = Quantile().fit(x + 1e-15 * X[0, :7, None])
    for rounding in (-1e-13, 1e-13):
        assert_both_give(step, x + rounding, expected)


@pytest.mark.parametrize("step", [MSC(), EMSC(), RNV(), LSNV(), Normalise(), ALS()], ids=str)
def test_a_spectrum_of_zeros_stays_zero(step):
    assert_both_give(step.fit(TRAIN), np.zeros((1, 60)), 0)


@pytest.mark.parametrize(
    ("points", "settings"),
    [(4, (1.0, 0.3, 1)), (61, (1e3, 0.05, 3)), (254, (1e6, 0.01, 10)), (1060, (1e8, 0.01, 10))],
)
def test_als_equals_pybaselines(points, settings):
    at, (smoothness, asymmetry, iterations) = np.linspace(0, 1, points), settings
    x = np.sin(20 * at) ** 8 + at**2 + np.random.default_rng(0).normal(0, 0.01, (3, points))
    baselines = [Baseline(at).asls(row, smoothness, asymmetry, 2, iterations - 1, 1e-12)[0] for row in x]
    assert_both_give(ALS(*settings).fit(x), x, x - baselines, atol=1e-6)


@pytest.mark.parametrize("step", [ALS(), ALS(1e8), ALS(1e10), ALS(1e9, 1e-3)], ids=str)
def test_als_is_the_same_in_onnx_on_runs_of_any_length(step):
    axis = np.r_[0, 100, 101, 200:203, 300:1001].astype(float)
    x = 5 + np.random.default_rng(0).normal(0, 0.05, (4, len(axis))).cumsum(axis=1)
    found = step.fit_transform(x, axis=axis)
    np.testing.assert_allclose(found[:, :3], 0, atol=1e-12)
    np.testing.assert_allclose(in_onnx(step, x), found, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (ALS(1e12), "smoothness may be at most"),
        (PCA(3, 0.9), "not both"),
        (RobustScale(80, 20), "low < high"),
        (Ranges(keep=((1, 2),)), "leaves no channel"),
    ],
    ids=str,
)
def test_an_impossible_setting_is_refused(step, message):
    with pytest.raises(InputError, match=message):
        step.fit(X, axis=AXIS)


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

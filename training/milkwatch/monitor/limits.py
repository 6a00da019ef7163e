"""The T² and Q monitor: is a spectrum like those that the calibration knows?

It watches the raw spectrum, so a loss of signal that a normalised model cannot see still shows.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.special import chdtri, ndtri, stdtrit

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds
from milkwatch.numerics.affine import Affine
from milkwatch.numerics.arrays import Array, namespace, product
from milkwatch.numerics.gram import Principal, nearest_orthonormal
from milkwatch.regressors.linear import pls
from milkwatch.section import Section
from milkwatch_edge.arrays import Floats, Mask
from milkwatch_edge.axis import runs

BANDS = 16
FITTED_ROWS = 1000
MOST_COMPONENTS = 8
WORTH = 0.85  # a component must bring the held-out residual down to this share
# The most rows that are kept from shaping the subspace, so that a few extremes cannot stretch it.
TRIMMED = 0.05


@dataclass(frozen=True, eq=False)
class Subspace:
    """`scaling` centres the channels and divides each by its usual residual. `rotations` [p, k] then give
    uncorrelated scores of variance one, and `loadings` [k, p] rebuild the scaled spectrum from those."""

    scaling: Affine
    rotations: Floats
    loadings: Floats

    def parts(self, x: Array) -> tuple[Array, Array]:
        """The scores [N, k], and the residuals [N, p] that they leave."""
        z = self.scaling(x)
        scores = product(z, self.rotations)
        return scores, z - product(scores, self.loadings)


@dataclass(frozen=True, eq=False)
class Statistics:
    """T² is the sum of the squared scores. Q is the sum of the squared residuals, plus that of their fourth
    differences times `roughness` [p - 4]; each half is about 1 in training.

    Most of a good spectrum's residual is smooth. The second half keeps a spike or noise from hiding in it.
    """

    subspace: Subspace
    roughness: Floats
    bands: list[slice]

    def __call__(self, x: Array) -> dict[str, Array]:
        xp, (scores, residuals) = namespace(x), self.subspace.parts(x)
        membership = np.zeros((len(self.subspace.rotations), len(self.bands)))
        for column, band in enumerate(self.bands):
            membership[band, column] = 1
        q_bands = product(residuals * residuals, membership)
        if self.roughness.size:
            bends = _bends(residuals)
            q_bands = q_bands + product(bends * bends, self.roughness[:, None] * membership[2:-2])
        spreading, owners = self._spreading()
        spread = product(scores, spreading)
        return {
            "t2": xp.sum(scores * scores, axis=1),
            "q": xp.sum(q_bands, axis=1),
            "q_bands": q_bands,
            "t2_bands": product(spread * spread, owners),
        }

    def _spreading(self) -> tuple[Floats, Floats]:
        """A map [k, m] of the scores to terms whose squares sum to T², and the band [m, bands] that owns each.

        The orthonormal map nearest to the rotations spreads T² over the channels. A band's triangular factor of it
        gives the same sum of squares in k terms, however many channels it has.
        """
        channels = nearest_orthonormal(self.subspace.rotations)
        factors = [np.linalg.qr(channels[band], mode="r") for band in self.bands]
        return np.vstack(factors).T, np.repeat(np.eye(len(factors)), list(map(len, factors)), axis=0)


def _bends(x: Array) -> Array:
    for _ in range(4):
        x = x[:, 1:] - x[:, :-1]
    return x


@dataclass(frozen=True, eq=False)
class Monitor:
    """`limits` is [T², Q]. `held_out` [rows, 2] is each training row's pair, from a fit without its fold."""

    statistics: Statistics
    held_out: Floats
    limits: Floats


class Monitoring(Section):
    """`confidence` is the share of good new spectra that pass each of the two limits."""

    kind: Literal["pca", "pls"] = "pca"
    components: int | None = Field(default=None, ge=1)
    confidence: float = Field(default=0.99, ge=0.5, lt=1)

    def fit(self, data: Dataset, splits: list[Mask]) -> Monitor:
        """`splits` are the folds whose held-out statistics set the limits."""
        most = min(len(np.unique(data.samples[~held])) - 2 for held in splits)
        count = max(1, min(self.components or self._components(data), most, len(data.axis) - 1))
        held_out = np.empty((len(data), 2))
        for held in splits:
            outputs = self._statistics(data.take(~held), count)(data.x[held])
            held_out[held] = np.column_stack([outputs["t2"], outputs["q"]])
        samples = len(np.unique(data.samples))
        limits = np.array([limit(values, samples, self.confidence) for values in held_out.T])
        return Monitor(self._statistics(data, count), held_out, limits)

    def _components(self, data: Dataset) -> int:
        """Add components while they help to explain other samples. Each needs five samples to stand on."""
        data = data.averaged().at_most(300)
        most = max(1, min(MOST_COMPONENTS, len(data) // 5, len(data.axis) // 3))
        logs = np.zeros(most)
        for held in folds(data, 3):
            subspace = self._subspace(data.take(~held), most)
            scores, residuals = subspace.parts(data.x[held])
            for k in reversed(range(most)):
                logs[k] += np.log((residuals**2).sum(axis=1) + 1e-300).sum() / len(data)
                if k < scores.shape[1]:
                    residuals += np.outer(scores[:, k], subspace.loadings[k])
        return int(np.argmin(logs - np.log(WORTH) * np.arange(most))) + 1

    def _statistics(self, data: Dataset, count: int) -> Statistics:
        data = data.at_most(FITTED_ROWS)
        subspace = self._subspace(data, count)
        scores = subspace.parts(data.x)[0]
        t2 = (scores**2).sum(axis=1)
        for _ in range(3):  # extremes hide each other until the worst are set aside
            ordinary = t2 <= max(np.quantile(t2, 1 - TRIMMED, method="higher"), 2 * chdtri(count, 1e-3))
            centred = scores - scores[ordinary].mean(axis=0)
            t2 = (centred @ np.linalg.pinv(np.atleast_2d(np.cov(scores[ordinary].T))) * centred).sum(axis=1)
        if not ordinary.all():
            subspace = self._subspace(data.take(ordinary), count)
        return Statistics(subspace, _weights(_bends(subspace.parts(data.x[ordinary])[1])), _bands(data.axis))

    def _subspace(self, data: Dataset, count: int) -> Subspace:
        """Fitted twice: the first fit's residuals show how noisy each channel is."""
        mean = data.x.mean(axis=0)
        z = data.x - mean
        rotations, loadings = self._directions(z, data.y, count)
        weights = np.sqrt(_weights(z - z @ rotations @ loadings, least=1e-12 * (z**2).mean()))
        return Subspace(Affine.scaling(weights, mean), *self._directions(z * weights, data.y, count))

    def _directions(self, z: Floats, y: Floats, count: int) -> tuple[Floats, Floats]:
        if self.kind == "pls":
            standard = np.ma.filled(
                np.ma.masked_invalid(y).anom(axis=0) / np.ma.masked_invalid(y).std(axis=0), 0
            )
            rotations, scores = pls(z, standard, count)
            rotations = rotations[:, scores.any(axis=0)]
        else:
            principal = Principal(z, count)
            rotations = principal.loadings(count) / np.sqrt(principal.squares[:count])
        root = np.sqrt(len(z) - 1)
        return rotations * root, (z @ rotations).T @ z / root


def _weights(residuals: Floats, least: float = 1e-12) -> Floats:
    """Weights [p] under which the squares of residuals [n, p] sum to about 1, and no quiet channel dominates."""
    if not residuals.size:
        return np.empty(0)
    own = (residuals**2).mean(axis=0)
    noise = np.maximum(own, np.convolve(np.pad(own, 2, mode="edge"), np.ones(5) / 5, mode="valid"))
    weights: Floats = 1 / (noise + 0.3 * np.median(noise) + 1e-3 * noise.mean() + least) / len(noise)
    return weights


def limit(values: Floats, samples: int, confidence: float) -> float:
    """What `confidence` of new values stay under, given held-out ones from this many samples.

    It is their quantile, or if larger the prediction bound of the log-normal distribution with their median and 90th
    percentile, which a small set needs. Values over twice that bound are left out of the quantile: a few
    extreme samples must not blind the monitor to everything else.
    """
    centre, upper = np.quantile(np.log(np.maximum(values, 1e-6)), [0.5, 0.9], method="median_unbiased")
    spread = (upper - centre) / ndtri(0.9)
    bound = np.exp(centre + stdtrit(samples - 1, confidence) * spread * np.sqrt(1 + 1 / samples))
    seen = np.quantile(values[values <= 2 * bound], confidence, method="weibull")
    return float(max(min(bound, 3 * values.max()), seen, 1e-6))


def _bands(axis: Floats) -> list[slice]:
    """About `BANDS` equal stretches, none across a gap unless the axis is mostly gaps."""
    stretches = runs(axis) if len(runs(axis)) <= BANDS else [slice(0, len(axis))]
    bands = []
    for run in stretches:
        points = run.stop - run.start
        count = min(points, max(1, round(BANDS * points / len(axis))))
        bands += [
            slice(a, b) for a, b in pairwise((run.start + np.arange(count + 1) * points // count).tolist())
        ]
    return bands

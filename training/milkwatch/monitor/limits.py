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
from milkwatch.monitor.signatures import Signature, SubstanceName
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
LEAST_IMPROVEMENT = 0.85  # a component must bring the held-out residual down to this share
# The most rows that are kept from shaping the subspace, so that a few extremes cannot stretch it.
TRIMMED = 0.05


@dataclass(frozen=True, eq=False)
class Subspace:
    """A PCA or PLS model of k components. `scaling` centres the p channels and divides each by its usual residual.

    `rotations` [p, k] then give uncorrelated scores of variance one, and `loadings` [k, p] rebuild the scaled spectrum.
    """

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
    """Computes `t2` and `q` [N] of spectra [N, p], their parts `t2_bands` and `q_bands`, and `residuals`.

    T² is the sum of the squared scores. Q is the sum of the squared residuals, plus that of their fourth differences
    times `roughness` [p - 4], which finds a spike or noise in a smooth residual. Each half is about 1 in training.
    """

    subspace: Subspace
    roughness: Floats
    bands: list[slice]

    def __call__(self, x: Array) -> dict[str, Array]:
        xp = namespace(x)
        scores, residuals = self.subspace.parts(x)
        membership = np.zeros((len(self.subspace.rotations), len(self.bands)))
        for column, band in enumerate(self.bands):
            membership[band, column] = 1
        q_bands = product(residuals * residuals, membership)
        if self.roughness.size:
            differences = _fourth_differences(residuals)
            q_bands = q_bands + product(differences * differences, self.roughness[:, None] * membership[2:-2])
        to_terms, band_of_term = self._t2_contributions()
        terms = product(scores, to_terms)
        return {
            "t2": xp.sum(scores * scores, axis=1),
            "q": xp.sum(q_bands, axis=1),
            "q_bands": q_bands,
            "residuals": residuals,
            "t2_bands": product(terms * terms, band_of_term),
        }

    def _t2_contributions(self) -> tuple[Floats, Floats]:
        """A map [k, m] of the scores to terms whose squares sum to T², and the band [m, bands] of each term.

        The orthonormal map nearest to the rotations spreads T² over the channels. A band's triangular factor of it
        gives the same sum of squares in k terms, however many channels it has.
        """
        channels = nearest_orthonormal(self.subspace.rotations)
        factors = [np.linalg.qr(channels[band], mode="r") for band in self.bands]
        return np.vstack(factors).T, np.repeat(np.eye(len(factors)), list(map(len, factors)), axis=0)


def _fourth_differences(x: Array) -> Array:
    for _ in range(4):
        x = x[:, 1:] - x[:, :-1]
    return x


@dataclass(frozen=True, eq=False)
class Monitor:
    """A fitted monitor. `limits` is [T², Q], and `held_out` [rows, 2] each training row's pair without its fold."""

    statistics: Statistics
    held_out: Floats
    limits: Floats


class Monitoring(Section):
    """The monitor's settings. `confidence` is the share of good new spectra that pass each of the two limits."""

    kind: Literal["pca", "pls"] = "pca"
    components: int | None = Field(default=None, ge=1)
    confidence: float = Field(default=0.99, ge=0.5, lt=1)
    signatures: dict[SubstanceName, Signature] = Field(default_factory=dict)

    def fit(self, data: Dataset, splits: list[Mask]) -> Monitor:
        """Fit the monitor, and set its limits from the statistics of the rows that `splits` hold out."""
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
        """The number of components that best explains held-out samples, with at most one for every five samples."""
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
        return int(np.argmin(logs - np.log(LEAST_IMPROVEMENT) * np.arange(most))) + 1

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
        _, residuals = subspace.parts(data.x[ordinary])
        return Statistics(subspace, _weights(_fourth_differences(residuals)), _bands(data.axis))

    def _subspace(self, data: Dataset, count: int) -> Subspace:
        """Fit the subspace twice: the first fit's residuals show how noisy each channel is."""
        mean = data.x.mean(axis=0)
        z = data.x - mean
        rotations, loadings = self._directions(z, data.y, count)
        weights = np.sqrt(_weights(z - z @ rotations @ loadings, least=1e-12 * (z**2).mean()))
        return Subspace(Affine.scaling(weights, mean), *self._directions(z * weights, data.y, count))

    def _directions(self, z: Floats, y: Floats, count: int) -> tuple[Floats, Floats]:
        if self.kind == "pls":
            known = np.ma.masked_invalid(y)
            rotations, scores = pls(z, np.ma.filled(known.anom(axis=0) / known.std(axis=0), 0), count)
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
    """The limit that a share `confidence` of new values stay under, given held-out `values` [n] from `samples` samples.

    It is their quantile, or if larger the prediction bound of the log-normal distribution with their median and 90th
    percentile, which a small set needs. Values over twice that bound are left out of the quantile: a few
    extreme samples must not raise the limit until nothing is flagged.
    """
    centre, upper = np.quantile(np.log(np.maximum(values, 1e-6)), [0.5, 0.9], method="median_unbiased")
    spread = (upper - centre) / ndtri(0.9)
    bound = np.exp(centre + stdtrit(samples - 1, confidence) * spread * np.sqrt(1 + 1 / samples))
    seen = np.quantile(values[values <= 2 * bound], confidence, method="weibull")
    return float(max(min(bound, 3 * values.max()), seen, 1e-6))


def _bands(axis: Floats) -> list[slice]:
    """About `BANDS` equal segments, none across a gap unless the axis is mostly gaps."""
    segments = runs(axis) if len(runs(axis)) <= BANDS else [slice(0, len(axis))]
    bands = []
    for run in segments:
        points = run.stop - run.start
        count = min(points, max(1, round(BANDS * points / len(axis))))
        edges = [run.start + band * points // count for band in range(count + 1)]
        bands += [slice(start, stop) for start, stop in pairwise(edges)]
    return bands

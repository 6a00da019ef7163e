"""The T² and Q monitor: is a spectrum like those that the calibration knows?

It watches the raw spectrum, so a loss of signal that a normalised model cannot see still shows.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from milkwatch.affine import Affine
from milkwatch.arrays import Array, namespace, product
from milkwatch.dataset import Dataset, Mask
from milkwatch.folds import folds
from milkwatch.gram import Principal
from milkwatch.regressors.linear import pls
from milkwatch.search.base import Section
from milkwatch_edge.axis import Floats, runs

BANDS = 16
FITTED_ROWS = 2000
MOST_COMPONENTS = 15
WORTH = 0.9  # a component must bring the held-out Q down to this share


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
class Monitor:
    """A fitted monitor. `held_out` [rows, 2] is each training row's T² and Q from a fit without its fold."""

    subspace: Subspace
    bands: list[slice]
    held_out: Floats
    limits: Floats

    def outputs(self, x: Array) -> dict[str, Array]:
        xp, (scores, residuals) = namespace(x), self.subspace.parts(x)
        membership = np.zeros((len(self.subspace.rotations), len(self.bands)))
        for column, band in enumerate(self.bands):
            membership[band, column] = 1
        # The orthonormal map nearest to the rotations spreads T² over the channels (Alcala and Qin, 2011).
        left, _, right = np.linalg.svd(self.subspace.rotations, full_matrices=False)
        spread = product(scores, (left @ right).T)
        q_bands = product(residuals * residuals, membership)
        return {
            "t2": xp.sum(scores * scores, axis=1),
            "q": xp.sum(q_bands, axis=1),
            "q_bands": q_bands,
            "t2_bands": product(spread * spread, membership),
        }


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
            parts = self._subspace(data.take(~held), count).parts(data.x[held])
            held_out[held] = np.column_stack([(part**2).sum(axis=1) for part in parts])
        samples = len(np.unique(data.samples))
        limits = np.array([limit(values, samples, self.confidence) for values in held_out.T])
        return Monitor(self._subspace(data, count), _bands(data.axis), held_out, limits)

    def _components(self, data: Dataset) -> int:
        """Add components while they help to explain other samples. Each needs five samples to stand on."""
        data = data.averaged().at_most(400)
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

    def _subspace(self, data: Dataset, count: int) -> Subspace:
        """Fitted twice: the first fit's residuals show how noisy each channel is."""
        data = data.at_most(FITTED_ROWS)
        mean = data.x.mean(axis=0)
        z = data.x - mean
        rotations, loadings = self._directions(z, data.y, count)
        noise = ((z - z @ rotations @ loadings) ** 2).mean(axis=0)
        noise = np.convolve(np.pad(noise, 2, mode="edge"), np.ones(5) / 5, mode="valid")
        weights = (noise + 0.3 * np.median(noise) + 1e-3 * noise.mean() + 1e-14 * (z**2).mean()) ** -0.5
        weights /= np.sqrt(len(weights))
        return Subspace(Affine.scaling(weights, mean), *self._directions(z * weights, data.y, count))

    def _directions(self, z: Floats, y: Floats, count: int) -> tuple[Floats, Floats]:
        if self.kind == "pls":
            standard = np.nan_to_num((y - np.nanmean(y, axis=0)) / np.nanstd(y, axis=0))
            rotations, scores = pls(z, standard, count)
            rotations = rotations[:, scores.any(axis=0)]
        else:
            principal = Principal(z)
            rotations = principal.loadings(count) / np.sqrt(principal.squares[:count])
        root = np.sqrt(len(z) - 1)
        return rotations * root, (z @ rotations).T @ z / root


def limit(values: Floats, samples: int, confidence: float) -> float:
    """What `confidence` of new values stay under, given held-out ones from this many samples.

    It is the larger of their own quantile and a log-normal's prediction bound, which a small set needs.
    Values ten times beyond the rest are extreme samples, and would blind the monitor to everything else.
    """
    logs = np.log(np.maximum(values, 1e-12))
    centre, upper = np.quantile(logs, [0.5, 0.9])
    logs = logs[logs <= upper + max(np.log(10), 2 * (upper - centre))]
    spread = np.sqrt(np.mean((logs[logs >= centre] - centre) ** 2))
    bound = centre + stdtrit(samples - 1, confidence) * spread * np.sqrt(1 + 1 / samples)
    return float(np.exp(max(bound, np.quantile(logs, confidence, method="weibull"))))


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

"""Finding outlying spectra, without the references."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.gram import Principal
from milkwatch.screening.references import FEWEST_TO_SCREEN, leave_one_out, robust_sd
from milkwatch_edge.arrays import Floats, Mask

FAR = 40  # times the median T² or Q
GAIN = 1.3  # a spectrum is too weak or too strong only beyond this factor


@dataclass(frozen=True, eq=False)
class SpectralOutliers:
    """How unusual each spectrum is, as arrays [rows]: T² and Q over their medians, a `rough` residual, and its gain."""

    t2: Floats
    q: Floats
    rough: Mask
    gains: Floats

    @classmethod
    def of(cls, data: Dataset, threshold: float) -> SpectralOutliers:
        return cls(*_distances(data.x), _gains(data, threshold))

    @property
    def far(self) -> Mask:
        far: Mask = (np.maximum(self.t2, self.q) > FAR) | (self.gains != 1)
        return far

    @property
    def misshapen(self) -> Mask:
        """The spectra much farther in Q than in T². No mixture of what the others contain is, however extreme."""
        return self.q > FAR * np.maximum(self.t2, 1)

    def reason(self, row: int) -> str:
        if self.gains[row] != 1:
            return f"its signal is {self.gains[row]:.2g} times that of other spectra of its shape"
        return (
            f"unlike the other spectra: T² is {self.t2[row]:.0f} and Q {self.q[row]:.0f} times their median"
        )


def _gains(data: Dataset, threshold: float) -> Floats:
    """The factor [rows] by which a spectrum of ordinary shape is too weak or too strong, or else 1.

    No reference contradicts such a spectrum, since the views that normalise cannot see its fault.
    """
    level = np.log(_squares(data.x)) / 2
    offset = level - np.median(level)
    trusted = np.abs(offset) <= max(2 * robust_sd(offset), np.log(GAIN) / 2)
    if trusted.all() or len(np.unique(data.samples[trusted])) < FEWEST_TO_SCREEN // 2:
        return np.ones(len(data))
    shapes = data.x[:, :: ceil(len(data.axis) / 256)] / np.exp(level)[:, None]
    fit = leave_one_out(replace(data, x=shapes, y=level[:, None]), trusted)
    excess = level - fit.values
    allowed = np.maximum(threshold * robust_sd(excess / fit.spread) * fit.spread, np.log(GAIN))
    ordinary_shape = np.maximum(*_distances(shapes)[:2]) < FAR / 4
    return np.where((np.abs(excess) > allowed) & ~trusted & ordinary_shape, np.exp(excess), 1)


def _squares(x: Floats) -> Floats:
    sums: Floats = np.einsum("ij,ij->i", x, x)
    return sums


def _squared_differences(x: Floats, order: int) -> Floats:
    """Each row's sum of squared differences, a block at a time so that the spectra are not copied whole."""
    return np.concatenate([_squares(np.diff(block, order)) for block in np.array_split(x, len(x) // 500 + 1)])


def _noise_weighted(x: Floats) -> Floats:
    """The spectra with noisy channels scaled down to the typical noise, so that they hide no fault elsewhere."""
    if x.shape[1] < 16:
        return x
    differences = np.diff(x[:: len(x) // 300 + 1], 4, axis=1)
    noise = np.pad(np.median(np.abs(differences - np.median(differences, axis=0)), axis=0), 2, mode="edge")
    typical = 2 * np.median(noise)
    weighted: Floats = x * (typical / np.maximum(noise, typical)) if typical else x
    return weighted


def _distances(x: Floats) -> tuple[Floats, Floats, Mask]:
    """T² and Q over their medians, from a PCA of the most ordinary three quarters, so that outliers do not shape it.

    The mask marks residuals as rough as noise, whose second differences have six times its sum of squares.
    """
    x = _noise_weighted(x)
    centred = x - np.median(x[:: len(x) // 1000 + 1], axis=0)
    t2 = _squares(centred)  # these two stand for T² and Q until there is a PCA
    q = _squared_differences(centred, 1)
    for _ in range(2):
        distance = np.maximum(t2 / (np.median(t2) or 1), q / (np.median(q) or 1))
        ordinary = np.flatnonzero(distance <= np.quantile(distance, 0.75))
        principal = Principal(x[ordinary[:: len(ordinary) // 300 + 1]])
        count = max(1, min(10, len(ordinary) // 6, len(principal.squares) // 2))
        np.subtract(x, principal.mean, out=centred)
        scores = centred @ principal.loadings(count)
        total = _squares(centred)
        t2 = (scores**2 / principal.squares[:count]).sum(axis=1)
        q = np.maximum(total - (scores**2).sum(axis=1), 1e-10 * np.median(total))
    centred -= scores @ principal.loadings(count).T
    rough = (_squared_differences(centred, 2) > 4 * q) & (x.shape[1] >= 16)
    return t2 / (np.median(t2) or 1), q / (np.median(q) or 1), rough

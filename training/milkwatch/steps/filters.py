"""Linear operators along the axis. None reaches across a gap in it."""

from functools import lru_cache
from typing import Annotated

import numpy as np
from numpy.polynomial import legendre
from pydantic import Field
from scipy import sparse

from milkwatch.affine import Affine
from milkwatch.dataset import Dataset
from milkwatch.part import Count, Natural, parameters
from milkwatch.steps.base import AffineStep
from milkwatch_edge.axis import Floats, runs
from milkwatch_edge.errors import InputError


def polynomials(axis: Floats, order: int) -> Floats:
    """Legendre polynomials over the axis, [channels, order + 1]."""
    return legendre.legvander(2 * (axis - axis.min()) / (np.ptp(axis) or 1) - 1, order)


@lru_cache(maxsize=64)
def _savitzky_golay(points: int, window: int, order: int, derivative: int) -> sparse.csc_array:
    """The filter's matrix for one run of unit steps. Near an end, the end window's polynomial is evaluated."""
    window = min(window, points)
    order = min(order, window - 1)
    at = np.linspace(-1, 1, window)
    slopes = legendre.legder(np.eye(order + 1), derivative, scl=2 / max(window - 1, 1))
    taps = legendre.legval(at, slopes).T @ np.linalg.pinv(legendre.legvander(at, order))
    outputs = np.arange(points)
    starts = np.clip(outputs - window // 2, 0, points - window)
    inputs = starts[:, None] + np.arange(window)
    return sparse.csc_array(
        (taps[outputs - starts].ravel(), inputs.ravel(), np.arange(points + 1) * window),
        shape=(points, points),
    )


@parameters
class SavitzkyGolay(AffineStep):
    """Smoothing or a derivative, from a polynomial of `order` over `window` points (Savitzky and Golay, 1964).

    A wider window smooths more. Derivatives are per unit of the axis, whichever way it runs.
    """

    name = "savgol"
    stateless = True
    window: Annotated[int, Field(ge=3)] = 11
    order: Natural = 2
    derivative: Natural = 0

    def affine(self, data: Dataset) -> Affine:
        if self.window % 2 == 0 or not self.derivative <= self.order < self.window:
            raise InputError(f"{self}: it needs an odd window, and derivative <= order < window")
        blocks = []
        for run in runs(data.axis):
            axis = data.axis[run]
            step = (axis[-1] - axis[0]) / (len(axis) - 1) if len(axis) > 1 else 1.0
            blocks.append(
                _savitzky_golay(len(axis), self.window, self.order, self.derivative) / step**self.derivative
            )
        return Affine.banded(sparse.block_diag(blocks))


@parameters
class Detrend(AffineStep):
    """Subtract each spectrum's least-squares polynomial of `order` in the axis."""

    name = "detrend"
    stateless = True
    order: Natural = 1

    def affine(self, data: Dataset) -> Affine:
        return Affine.residual(polynomials(data.axis, self.order))


@parameters
class Bin(AffineStep):
    """Average each `width` neighbouring channels into one. Where a run does not divide evenly, some bins are narrower."""

    name = "bin"
    stateless = True
    width: Count = 2

    def affine(self, data: Dataset) -> Affine:
        blocks = []
        for run in runs(data.axis):
            points = run.stop - run.start
            bins = np.arange(points) * -(-points // self.width) // points
            blocks.append(sparse.csc_array((1 / np.bincount(bins)[bins], (np.arange(points), bins))))
        means = Affine.banded(sparse.block_diag(blocks))
        self.axis_ = data.axis @ means.band
        return means

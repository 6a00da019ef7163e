"""Linear operators along the axis. No filter reaches across a gap in it."""

from functools import lru_cache
from math import ceil
from typing import Annotated, Literal

import numpy as np
from numpy.polynomial import legendre
from pydantic import Field
from scipy import sparse
from scipy.interpolate import BSpline

from milkwatch.data.dataset import Dataset
from milkwatch.numerics.affine import Affine
from milkwatch.part import Count, Natural
from milkwatch.steps.base import AffineStep
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.axis import runs
from milkwatch_edge.errors import InputError


def polynomials(axis: Floats, order: int) -> Floats:
    """Legendre polynomials over the axis, [channels, order + 1]."""
    return legendre.legvander(2 * (axis - axis.min()) / (np.ptp(axis) or 1) - 1, order)


def segments(axis: Floats, width: int) -> Indices:
    """Each channel's segment, when every run is cut evenly into as few as have at most `width` points."""
    numbers: list[Indices] = []
    for run in runs(axis):
        points = run.stop - run.start
        first = numbers[-1][-1] + 1 if numbers else 0
        numbers.append(first + np.arange(points) * ceil(points / width) // points)
    return np.concatenate(numbers)


def neighbours(axis: Floats) -> Indices:
    """The channels that the next one follows without a gap."""
    return np.concatenate([np.arange(run.start, run.stop - 1) for run in runs(axis)])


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
    columns = np.arange(points + 1) * window
    return sparse.csc_array((taps[outputs - starts].ravel(), inputs.ravel(), columns), shape=(points, points))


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
            taps = _savitzky_golay(len(axis), self.window, self.order, self.derivative)
            blocks.append(taps / step**self.derivative)
        return Affine.banded(sparse.block_diag([sparse.coo_array(block) for block in blocks]))


class Difference(AffineStep):
    """The difference between neighbouring channels, toward the higher position. Each run loses one point."""

    name = "difference"
    stateless = True
    new_channels = True

    def affine(self, data: Dataset) -> Affine:
        axis = data.axis
        first = neighbours(data.axis)
        if not first.size:
            raise InputError(f"{self} needs two neighbouring channels, and the steps before it leave none")
        self.axis_ = (axis[first] + axis[first + 1]) / 2
        identity = sparse.eye_array(len(axis), format="csc")
        return Affine.banded((identity[:, first + 1] - identity[:, first]) * np.sign(axis[-1] - axis[0]))


class Detrend(AffineStep):
    """Subtract each spectrum's trend over the whole axis.

    The trend is a least-squares `polynomial` of `order`, a least-squares `spline` of that order in `pieces` with
    equal numbers of channels, or the `simple` line through the first and last points.
    """

    name = "detrend"
    stateless = True
    order: Natural = 1
    method: Literal["polynomial", "simple", "spline"] = "polynomial"
    pieces: Annotated[int, Field(ge=1, le=100)] = 4

    def affine(self, data: Dataset) -> Affine:
        axis = data.axis
        if self.method == "polynomial" or len(axis) == 1:
            return Affine.residual(polynomials(axis, self.order))
        if self.method == "spline":
            knots = np.pad(np.quantile(axis, np.linspace(0, 1, self.pieces + 1)), self.order, mode="edge")
            return Affine.residual(BSpline.design_matrix(axis, knots, self.order).toarray())
        along = (axis - axis[0]) / (axis[-1] - axis[0])
        ends = np.zeros((len(axis), 2))
        ends[0, 0] = ends[-1, 1] = 1
        return Affine.subtracting(ends, np.array([1 - along, along]))

    def __str__(self) -> str:
        shown = {"polynomial": self.order, "simple": "simple", "spline": f"{self.order},spline,{self.pieces}"}
        return f"{self.name}({shown[self.method]})"


class Bin(AffineStep):
    """Average each `width` neighbouring channels into one. Some bins are narrower if a run does not divide."""

    name = "bin"
    stateless = True
    new_channels = True
    width: Count = 2

    def affine(self, data: Dataset) -> Affine:
        bins = segments(data.axis, self.width)
        means = Affine.banded(sparse.csc_array((1 / np.bincount(bins)[bins], (np.arange(len(bins)), bins))))
        self.axis_ = data.axis @ means.band
        return means

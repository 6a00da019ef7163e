"""Spectral axes: their gaps, aligning a spectrum to a model's axis, and checking a data frame's columns."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.errors import InputError

AxisUnit = Literal["nm", "cm-1", "um"]
Signal = Literal["absorbance", "transmittance", "reflectance"]

GAP = 2.5  # a step this many times the one beside it is a gap
COARSEST = 2.05  # a spectrum's step may be twice the model's, plus rounding
OVERHANG = 0.25  # steps by which the model may reach past a spectrum's ends
SAME_POINT = 0.01  # steps within which two positions differ only by rounding
_POSITION = re.compile(r"\d+(\.\d+)?")


class AxisError(InputError):
    """An axis that is unusable, or that cannot be put on the model's."""


def checked(axis: ArrayLike) -> Floats:
    """The axis as an array, once it is known to rise or fall strictly."""
    values = np.asarray(axis, dtype=np.float64)
    if values.ndim != 1 or values.size < 2 or not (np.abs(values) < 1e100).all():
        raise AxisError("an axis needs at least two points, all of them finite")
    steps = np.diff(values)
    if not ((steps > 0).all() or (steps < 0).all()):
        raise AxisError("the axis must rise or fall throughout, with no point repeated")
    return values


def spacing(axis: Floats) -> Floats:
    """Each point's distance to its nearest neighbour."""
    steps = np.abs(np.diff(axis))
    nearest: Floats = np.minimum(np.append(steps, np.inf), np.insert(steps, 0, np.inf))
    return nearest


def runs(axis: Floats) -> list[slice]:
    """The stretches of the axis between its gaps. No filter or interpolation may cross a gap."""
    near = spacing(axis)
    gaps = np.abs(np.diff(axis)) > GAP * np.minimum(near[:-1], near[1:])
    return [slice(a, b) for a, b in pairwise([0, *(np.flatnonzero(gaps) + 1).tolist(), axis.size])]


@dataclass(frozen=True)
class Alignment:
    """Each model channel as a weighted sum of a few of the instrument's: both arrays are [channels, taps]."""

    points: int
    columns: Indices
    weights: Floats

    def __call__(self, spectra: Floats) -> Floats:
        """[..., points] -> [..., channels]."""
        if spectra.shape[-1] != self.points:
            raise AxisError(f"{spectra.shape[-1]} values came with an axis of {self.points} points")
        aligned: Floats = np.einsum("...ct,ct->...c", spectra[..., self.columns], self.weights)
        return aligned


def alignment(source: ArrayLike, target: ArrayLike) -> Alignment:
    """How to put spectra on `source` onto `target`: by picking channels, or else by cubic interpolation.

    Raises AxisError unless `source` covers `target` with at most twice its step.
    """
    points = checked(source)
    channels = checked(target)
    order = np.argsort(points)
    points = points[order]
    step = spacing(channels)
    right = np.clip(np.searchsorted(points, channels), 1, points.size - 1)
    nearest = np.where(channels - points[right - 1] <= points[right] - channels, right - 1, right)
    if (np.abs(points[nearest] - channels) <= SAME_POINT * step).all():
        return Alignment(points.size, order[nearest, None], np.ones((channels.size, 1)))

    stretches = np.array([(run.start, run.stop - 1) for run in runs(points)])
    first, last = stretches[np.searchsorted(stretches[:, 1], nearest)].T
    outside = np.maximum(points[first] - channels, channels - points[last]) > OVERHANG * step
    if outside.any():
        raise AxisError(
            f"the axis ({points[0]:g} to {points[-1]:g}) does not cover the model's "
            f"({channels.min():g} to {channels.max():g}): nothing was measured at {channels[outside][0]:g}"
        )
    coarse = spacing(points)[nearest] > COARSEST * np.maximum(step, np.median(step))
    if coarse.any():
        raise AxisError(f"the axis is more than twice as coarse as the model's near {channels[coarse][0]:g}")

    taps = np.arange(min(4, int((last - first).min()) + 1))
    columns = np.clip(right - taps.size // 2, first, last - taps[-1])[:, None] + taps
    knots = points[columns]
    weights = np.ones(knots.shape)
    for i in taps:  # Lagrange's basis polynomials
        for j in taps[taps != i]:
            weights[:, i] *= (channels - knots[:, j]) / (knots[:, i] - knots[:, j])
    return Alignment(points.size, order[columns], weights)


def _column_positions(table: object) -> Floats | None:
    """The number in each column's name, as in `1650.5` or `X1650`, if this is a frame and all have one."""
    found = [_POSITION.search(str(name)) for name in getattr(table, "columns", ())]
    return np.array([float(match[0]) for match in found if match]) if len(found) > 1 and all(found) else None


def check_channels(table: object, *axes: Floats) -> None:
    """Refuse a frame that has an axis's channels in another order. scikit-learn checks only names that are text."""
    named = _column_positions(table)
    for axis in axes:
        if named is not None and named.size == axis.size:
            rising = np.sort(axis)
            same = (np.abs(np.sort(named) - rising) <= spacing(rising) / 2).all()  # names may be rounded
            if same and not np.array_equal(np.argsort(named), np.argsort(axis)):
                raise AxisError(
                    "the frame's columns are the channels in another order; "
                    f"put them in that of the axis, from {axis[0]:g} to {axis[-1]:g}"
                )


def fitted_axes(table: object, axis: ArrayLike | None) -> list[Floats]:
    """The axes that later frames are checked against: the column names and the axis that `fit` was given."""
    given = None if axis is None else checked(axis)
    axes = [each for each in (_column_positions(table), given) if each is not None]
    check_channels(table, *axes)
    return axes

"""A data frame's columns as channels. scikit-learn compares only names that are text, and never with an axis."""

import re

import numpy as np
from numpy.typing import ArrayLike

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisError, checked, spacing

_POSITION = re.compile(r"\d+(\.\d+)?")


def positions(table: object) -> Floats | None:
    """The number in each column's name, as in `1650.5` or `X1650`, if this is a frame and all have one."""
    found = [_POSITION.search(str(name)) for name in getattr(table, "columns", ())]
    return np.array([float(match[0]) for match in found if match]) if len(found) > 1 and all(found) else None


def check_channels(table: object, *axes: Floats) -> None:
    """Refuses a frame whose columns name the channels of one of the axes, but in another order."""
    named = positions(table)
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
    """What later frames are checked against: the names and the axis that `fit` was given, which must agree."""
    axes = [each for each in (positions(table), None if axis is None else checked(axis)) if each is not None]
    check_channels(table, *axes)
    return axes

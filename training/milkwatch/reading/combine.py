"""Several files as one data set."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from milkwatch.columns import has, key, text
from milkwatch.spectra import Spectra
from milkwatch_edge.axis import SAME_POINT, Floats, spacing
from milkwatch_edge.errors import InputError


def combine(files: Sequence[tuple[str, Spectra]]) -> Spectra:
    """The rows of each (name, spectra) on the first one's axis. A column that a file lacks is blank."""
    first_name, first = files[0]
    if len(files) == 1:
        return first
    blocks = []
    for name, part in files:
        if _same(part.axis, first.axis):
            blocks.append(part.values)
        elif _same(part.axis[::-1], first.axis):
            blocks.append(part.values[:, ::-1])
        else:
            raise InputError(
                f"{name}: its channels ({_described(part.axis)}) are not those of {first_name} "
                f"({_described(first.axis)}); export all files on one axis"
            )
    parts = [part for _, part in files]
    headers: dict[str, str] = {}
    for part in parts:
        for header in part.columns:
            headers.setdefault(key(header), header)
    return replace(
        first,
        values=np.concatenate(blocks),
        places=[place for part in parts for place in part.places],
        columns={name: [cell for part in parts for cell in _cells(part, name)] for name in headers.values()},
        simulated=any(part.simulated for part in parts),
    )


def _same(axis: Floats, other: Floats) -> bool:
    return axis.size == other.size and bool((np.abs(axis - other) <= SAME_POINT * spacing(other)).all())


def _described(axis: Floats) -> str:
    return f"{axis.size} from {axis[0]:g} to {axis[-1]:g}"


def _cells(part: Spectra, name: str) -> Sequence[str]:
    return text(part, name) if has(part, name) else [""] * len(part)

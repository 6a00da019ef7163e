"""Combining the spectra of several files into one data set."""

from collections.abc import Sequence

import numpy as np

from milkwatch.columns import key
from milkwatch.data.spectra import Spectra
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import SAME_POINT, AxisError, runs, spacing
from milkwatch_edge.errors import InputError

File = tuple[str, Spectra]


def combine(files: Sequence[File]) -> Spectra:
    """The rows of each (name, spectra) on one axis. A column that a file lacks is blank."""
    if len(files) == 1:
        return files[0][1]
    parts = [part for _, part in files]
    check_kinds(files)
    axis, notes = _common_axis(files)
    blocks = []
    for name, part in files:
        try:
            blocks.append(part.on_axis(axis).values)
        except AxisError:
            raise InputError(
                f"{name}: its channels ({described(part.axis)}) cannot be put on those that the other files "
                f"share ({described(axis)}); export all files on one axis"
            ) from None
    headers = {key(header): header for part in reversed(parts) for header in part.columns}
    columns: dict[str, list[str]] = {key(header): [] for part in parts for header in part.columns}
    for part in parts:
        own = {key(header): cells for header, cells in part.columns.items()}
        for name, cells in columns.items():
            cells += own.get(name, [""] * len(part))
    return Spectra(
        axis,
        np.concatenate(blocks),
        [place for part in parts for place in part.places],
        columns={headers[name]: cells for name, cells in columns.items()},
        unit=next((part.unit for part in parts if part.unit), None),
        signal=next((part.signal for part in parts if part.signal), None),
        simulated=any(part.simulated for part in parts),
        doubts={name: doubt for part in reversed(parts) for name, doubt in part.doubts.items()},
        unread={place: why for part in parts for place, why in part.unread.items()},
        formats=[kind for part in parts for kind in part.formats],
        notes=[*(note for part in parts for note in part.notes), *notes],
    )


def check_kinds(files: Sequence[File]) -> None:
    """Refuse files that state different axis units, or different signals."""
    for stated in ({p.unit: name for name, p in files}, {p.signal: name for name, p in files}):
        if len(kinds := [f"{name} is in {kind}" for kind, name in stated.items() if kind]) > 1:
            raise InputError(f"{kinds[1]} and {kinds[0]}; export all files in one of them")


def described(axis: Floats) -> str:
    return f"{axis.size} from {axis[0]:g} to {axis[-1]:g}"


def _common_axis(files: Sequence[File]) -> tuple[Floats, list[str]]:
    """The coarsest file's channels, where every file has measured."""
    axes = {part.axis.tobytes(): (name, part.axis) for name, part in reversed(files)}
    first = files[0][1].axis
    if all(_same(axis, first) or _same(axis[::-1], first) for _, axis in axes.values()):
        return first, []
    steps = [float(np.median(spacing(axis))) for _, axis in axes.values()]
    coarsest = [*axes.values()][int(np.argmax(steps))][1]
    common = first if max(steps) < 1.05 * np.median(spacing(first)) else coarsest
    for name, axis in reversed(axes.values()):
        slack = SAME_POINT * spacing(common)
        stretches = [axis[run] for run in runs(axis)]
        covered = [(common >= part.min() - slack) & (common <= part.max() + slack) for part in stretches]
        if (inside := np.any(covered, axis=0)).sum() < 2:
            raise InputError(
                f"{name}: its channels ({described(axis)}) have no range in common with the other files' "
                f"({described(common)}); check that all are in one unit"
            )
        common = common[inside]
    return common, [f"The files' axes differ, so all were put on their common range: {described(common)}."]


def _same(axis: Floats, other: Floats) -> bool:
    return axis.size == other.size and bool((np.abs(axis - other) <= SAME_POINT * spacing(other)).all())

"""Reading spectra from files of any supported format, as one data set. Every command reads its spectra here."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from milkwatch.columns import has, key
from milkwatch.data.spectra import Location, Spectra
from milkwatch.io.orientation import AxisInColumn, find_axis
from milkwatch.io.reference import group_replicates, join_results, read_results
from milkwatch.io.rows import SEPARATORS, Grid, read_grids, read_one_table
from milkwatch.io.settings import Input
from milkwatch.io.sources import expanded, read_content, sample_name
from milkwatch.io.table import read_table
from milkwatch.io.transposed import read_transposed, with_axis_first, without_remarks
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import SAME_POINT, AxisError, runs, spacing
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.instruments import read_scans
from milkwatch_edge.formats.instruments.scans import Scans

File = tuple[str, Spectra]


def read_spectra(
    paths: str | Path | Iterable[str | Path],
    settings: Input | None = None,
    *,
    reference: str | Path | None = None,
    onto: Floats | None = None,
) -> Spectra:
    """The spectra in files, folders and patterns, in the order given, with the lab results in `reference`.

    `onto` is the axis of a model that is to assess them. An unreadable row or file is then one row of NaN, listed
    in `unread`. No folder or pattern yields the reference.
    """
    settings = settings or Input()
    given = [Path(paths)] if isinstance(paths, str | Path) else [*map(Path, paths)]
    files, notes = expanded(given, [Path(reference)] if reference else [])
    if onto is not None and len(files) > 1:
        parts = _read_each_onto(files, settings, onto)
    else:
        alone = files == given[:1]
        parts = [_read_file(file, settings, alone=alone, keep_bad_rows=onto is not None) for file in files]
    spectra = combine([*zip(map(str, files), parts, strict=True)])
    spectra = replace(spectra, notes=[*notes, *spectra.notes])
    if settings.replicates:
        spectra = group_replicates(spectra, settings.replicates)
    if reference:
        spectra = join_results(spectra, read_results(Path(reference), settings), settings.window)
    return spectra


def _read_each_onto(files: Sequence[Path], settings: Input, axis: Floats) -> list[Spectra]:
    """Read each file and align it to `axis` by itself, so that no file's numbers depend on another file."""
    parts = []
    readable = []
    for path in files:
        try:
            part = _read_file(path, settings, alone=False, keep_bad_rows=True)
            readable.append((str(path), part))
            parts.append(part.on_axis(axis))
        except AxisError as error:
            parts.append(_as_unread(part, axis, f"{path}: {error}"))
        except InputError as error:
            if not path.exists():
                raise
            one_row = Spectra(axis, np.empty((1, 0)), [Location(str(path))], {"sample": [sample_name(path)]})
            parts.append(_as_unread(one_row, axis, str(error)))
    check_kinds(readable)
    if all(len(part.unread) == len(part) for part in parts):
        raise InputError(parts[0].notes[-1])
    return parts


def _as_unread(spectra: Spectra, axis: Floats, reason: str) -> Spectra:
    values = np.full((len(spectra), axis.size), np.nan)
    return replace(
        spectra, axis=axis, values=values, unread=dict.fromkeys(spectra.places, reason), notes=[reason]
    )


def _read_file(path: Path, settings: Input, *, alone: bool, keep_bad_rows: bool) -> Spectra:
    """Read one file. A single spectrum without a name gets the file's, unless it is a table's row read `alone`."""
    content = read_content(path)
    if scans := read_scans(content, str(path), settings.encoding):
        return _from_scans(scans, path)

    def read(grid: Grid) -> Spectra:
        grid = with_axis_first(grid)
        axis = find_axis(grid, settings)
        if isinstance(axis, AxisInColumn):
            direction = "columns"
            spectra = read_transposed(without_remarks(grid, axis), axis, settings)
        else:
            direction = "rows"
            spectra = read_table(grid, axis.row, settings, keep_bad_rows=keep_bad_rows)
        if len(spectra) == 1 and not has(spectra, "sample") and (direction == "columns" or not alone):
            spectra = replace(spectra, columns={"sample": [sample_name(path)], **spectra.columns})
        kind = f"text separated by {SEPARATORS[grid.separator]}" if grid.separator else "a workbook"
        flags = next((cells for name, cells in spectra.columns.items() if key(name) == "simulated"), ())
        simulated = any(flag.casefold() == "true" for flag in flags)
        return replace(spectra, formats=[f"{kind}, spectra in {direction}"], simulated=simulated)

    return read_one_table(read_grids(content, path, settings.encoding, settings.sheet), read, path, "--sheet")


def _from_scans(scans: Scans, path: Path) -> Spectra:
    name = sample_name(path)
    count = len(scans.values)
    given = scans.names or [""] * count
    columns = {"sample": [name] if count == 1 else [own or f"{name} #{n}" for n, own in enumerate(given, 1)]}
    if any(scans.times):
        columns["time"] = list(scans.times)
    places = [Location(str(path), suffix=f", spectrum {n + 1}" if count > 1 else "") for n in range(count)]
    kind = "; ".join([scans.format, *scans.notes])
    return Spectra(
        scans.axis, scans.values, places, columns, unit=scans.unit, signal=scans.signal, formats=[kind]
    )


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

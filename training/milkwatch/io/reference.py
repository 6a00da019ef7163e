"""Lab results: reading their table, and joining them to spectra by sample or by time."""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast
from unicodedata import normalize

import numpy as np

from milkwatch.columns import has, key, number, samples, source, text, times
from milkwatch.data.spectra import Location, Spectra
from milkwatch.io.decimals import Decimals, is_number
from milkwatch.io.fields import ALIASES, fields
from milkwatch.io.headers import channels
from milkwatch.io.rows import Grid, NoTableError, Row
from milkwatch.io.settings import Input
from milkwatch.io.sources import listed, unpacked
from milkwatch.io.workbook import grids, only_one
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import unguarded

WINDOW = 10.0  # minutes
_ZONED = re.compile(r":\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$")

Matches = list[list[int]]  # for each spectrum, the rows of its results
MAX_NUMBERED = 8  # a header with more positions than this is one of spectra


def grouped(spectra: Spectra, suffix: str) -> Spectra:
    """Samples without their replicate suffix, or as the pattern's first group. `scan` keeps the full names."""
    if not has(spectra, "sample"):
        return spectra
    form, scans = re.compile(f"(?:{suffix})$"), text(spectra, "sample")

    def sample(scan: str) -> str:
        match = form.search(scan)
        return (match and (match[1] if form.groups and match.start() == 0 else scan[: match.start()])) or scan

    names = [*map(sample, scans)]
    columns = {name: names if key(name) == "sample" else cells for name, cells in spectra.columns.items()}
    note = f"{len(names)} spectra are replicates of {len(set(names))} samples."
    own = {} if has(spectra, "scan") else {"scan": scans}
    return replace(spectra, columns=columns | own, notes=[*spectra.notes, note])


def joined(spectra: Spectra, results: Spectra, window: float | None) -> Spectra:
    """Every spectrum, with the results' columns. Where values conflict, the cell is left blank."""
    ids = _id_column(spectra, results) if window is None else None
    tied: list[str] = []
    if ids:
        how, matches = "sample", _by_sample(spectra, text(results, ids))
    elif has(spectra, "time") and has(results, "time"):
        minutes = WINDOW if window is None else window
        how, (matches, tied) = f"time, within {minutes:g} minutes", _by_time(spectra, results, minutes)
    else:
        raise InputError(
            f"{source(results)}: it and the spectra need a `time` column each"
            + ", or a `sample` column each" * (window is None)
            + "; name one with --column sample=HEADER or --column time=HEADER"
        )
    if not any(matches):
        label = ids or "time"
        raise InputError(
            f"{source(results)}: no result matches a spectrum by {how}. It has {listed(text(results, label), 3)}, "
            f"and the spectra have {listed(text(spectra, 'sample' if ids else 'time'), 3)}; "
            "correct them, or see --replicates and --window"
        )

    columns, origins = dict(spectra.columns), {}
    headers = {key(name): name for name in columns}
    conflicts: dict[str, None] = {}
    for name, cells in results.columns.items():
        if name == ids or (key(name) in ("sample", "time") and key(name) in headers):
            continue
        header = headers.get(key(name), name)
        merged, places = list(columns.get(header, [""] * len(spectra))), list(spectra.places)
        for row, found in enumerate(matches):
            given = [(merged[row], places[row]), *((cells[i], results.places[i]) for i in found)]
            distinct = {_value(cell): (cell, place) for cell, place in given if cell}
            if len(distinct) > 1:
                conflicts[f"{name} is " + " but ".join(f"{c!r} at {p}" for c, p in distinct.values())] = None
                merged[row] = ""
            elif distinct:
                merged[row], places[row] = distinct.popitem()[1]
        columns[header], origins[key(name)] = merged, places

    used = {index for found in matches for index in found}
    names = text(results, ids or "time")
    locations = cast(Sequence[Location], results.places)  # as `read_results` made them
    unused = [f"{names[i]!r} (line {place.line})" for i, place in enumerate(locations) if i not in used]
    lonely = [name for name, found in zip(samples(spectra), matches, strict=True) if not found]
    notes = [
        f"Joined {len(used)} of {len(results)} results "
        f"to {len(spectra) - len(lonely)} of {len(spectra)} spectra by {how}."
    ]
    for what, items in (
        ("Spectra without a result", lonely),
        ("Results without a spectrum", unused),
        ("Results equally near two samples, not joined", tied),
        ("Conflicting values, left blank", [*conflicts]),
    ):
        notes += [f"{what} ({len(items)}): {listed(items)}."] * bool(items)
    doubts = {name: doubt for name, doubt in results.doubts.items() if name in origins} | dict(spectra.doubts)
    return replace(spectra, columns=columns, origins=origins, doubts=doubts, notes=[*spectra.notes, *notes])


def _value(cell: str) -> float | str:
    return cell.casefold() if math.isnan(value := number(cell)) else value


def _id_column(spectra: Spectra, results: Spectra) -> str | None:
    """`sample`, or else a first column that is mostly the spectra's samples and no mere count of rows."""
    if not has(spectra, "sample"):
        return None
    for name in (name for name in results.columns if key(name) == "sample"):
        return name
    name, cells = next(iter(results.columns.items()))
    known = set(text(spectra, "sample"))
    return (
        name if cells[0] not in ("0", "1") and 2 * sum(cell in known for cell in cells) > len(cells) else None
    )


def _by_sample(spectra: Spectra, ids: Sequence[str]) -> Matches:
    """A name matches as it is written, or else whatever its case and spacing if only one name then fits."""
    exact, folded = defaultdict(list), defaultdict(set)
    for row, name in enumerate(ids):
        if name:
            exact[name].append(row)
            folded[_folded(name)].add(name)
    names = text(spectra, "sample")
    taken = set(names)

    def rows(name: str) -> list[int]:
        alike = folded.get(_folded(name), set()) - taken
        return exact.get(name) or (exact[alike.pop()] if len(alike) == 1 else [])

    scans = text(spectra, "scan") if has(spectra, "scan") else names
    return [
        rows(name) or (rows(scan) if scan.startswith(name) else [])
        for name, scan in zip(names, scans, strict=True)
    ]


def _folded(name: str) -> str:
    return "".join(normalize("NFKC", name).casefold().split())


def _by_time(spectra: Spectra, results: Spectra, minutes: float) -> tuple[Matches, list[str]]:
    """Each result goes to the nearest spectrum and its replicates, so none lands on both sides of a split."""
    scanned, sampled = times(spectra), times(results)
    assert scanned is not None and sampled is not None  # noqa: PT018
    if len({any(map(_ZONED.search, text(table, "time"))) for table in (spectra, results)}) > 1:
        raise InputError(
            f"{source(results)}: of its times and the spectra's, only one set has a zone; "
            "give the other its offset, as in 2027-01-02 10:00+01:00"
        )
    names, by_sample, tied = samples(spectra), defaultdict(list), []
    scanned_at: dict[float, set[str]] = defaultdict(set)
    for name, moment in zip(names, scanned.tolist(), strict=True):
        if not math.isnan(moment):
            scanned_at[moment].add(name)
    moments = sorted(scanned_at)
    for row, moment in enumerate(sampled.tolist()):
        after = bisect(moments, moment)
        gaps = {at: abs(at - moment) for at in moments[max(after - 1, 0) : after + 1]}
        if (least := min(gaps.values(), default=math.nan)) <= 60 * minutes:
            nearest = {name for at, gap in gaps.items() if gap == least for name in scanned_at[at]}
            if len(nearest) > 1:
                tied.append(results.places[row])
            else:
                by_sample[nearest.pop()].append(row)
    return [by_sample.get(name, []) for name in names], tied


def read_results(path: Path, settings: Input) -> Spectra:
    """Its rows, as spectra without channels."""
    tables = grids(unpacked(path), path, settings.encoding, settings.reference_sheet)
    return only_one(tables, lambda grid: _results(grid, settings), path, "--reference-sheet")


def _results(grid: Grid, settings: Input) -> Spectra:
    start = _header(grid, settings)
    header = grid.head[start]
    names = [unguarded(name) for name in header.filled]
    rows = [row for row in grid.rows(start + 1) if row.filled != header.filled]
    if not rows or len(channels(names)) > MAX_NUMBERED:
        raise NoTableError(f"{grid.place(header)}: found no lab results under this header")
    for row in rows:
        # Between spaces, a missing cell could be any of them.
        short = grid.separator == " " and len(row.filled) < len(names)
        if short or len(row.filled) > len(names):
            raise InputError(
                f"{grid.place(row)}: the row has {len(row.filled)} cells under {len(names)} headers; "
                "correct it, and put quotes round any cell that holds the separator"
            )
    places = [grid.place(row) for row in rows]
    decimals = Decimals.of(
        [cell for row in rows[:2000] for cell in row.filled[1:]], grid.separator, settings.decimal
    )
    raw = [(column, name, [row.cell(column) for row in rows]) for column, name in enumerate(names)]
    read = fields(raw, grid.place(header), places, decimals, settings)
    return Spectra(np.empty(0), np.empty((len(rows), 0)), places, read.columns, doubts=read.doubts)


def _header(grid: Grid, settings: Input) -> int:
    """The first row of names as wide as the data; sooner one that names the sample or the time."""
    ours = {*ALIASES, *map(key, settings.columns.values())}

    def names_a_key(row: Row) -> bool:
        return any(
            key(c) in ours or any(form.fullmatch(key(c)) for form in ALIASES.values()) for c in row.filled
        )

    wide = [
        index
        for index, row in enumerate(grid.head)
        if len(row.filled) >= max(2, grid.width - 1) and not any(map(is_number, row.filled[:3]))
    ]
    for index in (index for index in wide if names_a_key(grid.head[index])):
        return index
    for index in wide:
        if sum(map(bool, grid.head[index].filled)) > grid.width / 2 and not grid.head[index].filled[
            0
        ].endswith(":"):
            return index
    raise NoTableError(
        f"{grid.place(grid.head[0])}: found no header; start with a row such as sample,fat,protein"
    )

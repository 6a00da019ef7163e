"""Lab results: reading their table, and joining them to spectra by sample or by time."""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

import numpy as np

from milkwatch.columns import has, key, number, samples, source, text, times
from milkwatch.data.spectra import Spectra
from milkwatch.io.decimals import Decimals, is_number
from milkwatch.io.fields import ALIASES, with_columns
from milkwatch.io.headers import channels
from milkwatch.io.rows import Grid, NoTableError, read_grids, read_one_table
from milkwatch.io.settings import Input
from milkwatch.io.sources import listed, read_content
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import unguarded

WINDOW_MINUTES = 10.0
_ZONED = re.compile(r":\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$")

Matches = list[list[int]]  # for each spectrum, the rows of its results
MAX_NUMBERED = 8  # a header with more positions than this is one of spectra


def group_replicates(spectra: Spectra, suffix: str) -> Spectra:
    """Name each sample without its replicate suffix, or by the pattern's first group. `scan` keeps the full names."""
    if not has(spectra, "sample"):
        return spectra
    form = re.compile(f"(?:{suffix})$")
    scans = text(spectra, "sample")

    def sample(scan: str) -> str:
        match = form.search(scan)
        if not match:
            return scan
        return (match[1] if form.groups and match.start() == 0 else scan[: match.start()]) or scan

    names = [*map(sample, scans)]
    columns = {name: names if key(name) == "sample" else cells for name, cells in spectra.columns.items()}
    note = f"{len(names)} spectra are replicates of {len(set(names))} samples."
    own = {} if has(spectra, "scan") else {"scan": scans}
    return replace(spectra, columns=columns | own, notes=[*spectra.notes, note])


def join_results(spectra: Spectra, results: Spectra, window: float | None) -> Spectra:
    """Every spectrum, with the results' columns. Where values conflict, the cell is left blank."""
    ids = _id_column(spectra, results) if window is None else None
    tied: list[str] = []
    if ids:
        how = "sample"
        matches = _by_sample(spectra, text(results, ids))
    elif has(spectra, "time") and has(results, "time"):
        minutes = WINDOW_MINUTES if window is None else window
        how = f"time, within {minutes:g} minutes"
        matches, tied = _by_time(spectra, results, minutes)
    else:
        alternative = ", or a `sample` column each" if window is None else ""
        raise InputError(
            f"{source(results)}: it and the spectra need a `time` column each{alternative}; "
            "name one with --column sample=HEADER or --column time=HEADER"
        )
    names = text(results, ids or "time")
    if not any(matches):
        raise InputError(
            f"{source(results)}: no result matches a spectrum by {how}. It has {listed(names, 3)}, "
            f"and the spectra have {listed(text(spectra, 'sample' if ids else 'time'), 3)}; "
            "correct them, or see --replicates and --window"
        )

    columns = dict(spectra.columns)
    origins = {}
    headers = {key(name): name for name in columns}
    conflicts: dict[str, None] = {}
    for name, cells in results.columns.items():
        if name == ids or (key(name) in ("sample", "time") and key(name) in headers):
            continue
        header = headers.get(key(name), name)
        merged = columns[header] = list(columns.get(header, [""] * len(spectra)))
        places = origins[key(name)] = list(spectra.places)
        for row, found in enumerate(matches):
            given = [(merged[row], places[row]), *((cells[i], results.places[i]) for i in found)]
            distinct = {_value(cell): (cell, place) for cell, place in given if cell}
            if len(distinct) > 1:
                conflicts[f"{name} is " + " but ".join(f"{c!r} at {p}" for c, p in distinct.values())] = None
                merged[row] = ""
            elif distinct:
                merged[row], places[row] = distinct.popitem()[1]

    used = {index for found in matches for index in found}
    unused = [f"{names[i]!r} (line {place.line})" for i, place in enumerate(results.places) if i not in used]
    without_result = [name for name, found in zip(samples(spectra), matches, strict=True) if not found]
    notes = [
        f"Joined {len(used)} of {len(results)} results "
        f"to {len(spectra) - len(without_result)} of {len(spectra)} spectra by {how}."
    ]
    left_over = {
        "Spectra without a result": without_result,
        "Results without a spectrum": unused,
        "Results equally near two samples, not joined": tied,
        "Conflicting values, left blank": [*conflicts],
    }
    notes += [f"{what} ({len(items)}): {listed(items)}." for what, items in left_over.items() if items]
    doubts = {name: doubt for name, doubt in results.doubts.items() if name in origins} | dict(spectra.doubts)
    return replace(spectra, columns=columns, origins=origins, doubts=doubts, notes=[*spectra.notes, *notes])


def _value(cell: str) -> float | str:
    return cell.casefold() if math.isnan(value := number(cell)) else value


def _id_column(spectra: Spectra, results: Spectra) -> str | None:
    """The results' `sample` column, or else their first if it mostly names the samples and does not count rows."""
    if not has(spectra, "sample"):
        return None
    if own := next((name for name in results.columns if key(name) == "sample"), None):
        return own
    name, cells = next(iter(results.columns.items()))
    known = set(text(spectra, "sample"))
    mostly_known = 2 * sum(cell in known for cell in cells) > len(cells)
    return name if mostly_known and cells[0] not in ("0", "1") else None


def _by_sample(spectra: Spectra, ids: Sequence[str]) -> Matches:
    """Match by exact name, or else ignoring case and spacing if only one name then fits."""
    exact = defaultdict(list)
    similar = defaultdict(set)
    for row, name in enumerate(ids):
        if name:
            exact[name].append(row)
            similar[_normalised(name)].add(name)
    names = text(spectra, "sample")
    taken = set(names)

    def rows(name: str) -> list[int]:
        alike = similar.get(_normalised(name), set()) - taken
        return exact.get(name) or (exact[alike.pop()] if len(alike) == 1 else [])

    scans = text(spectra, "scan") if has(spectra, "scan") else names
    return [
        rows(name) or (rows(scan) if scan.startswith(name) else [])
        for name, scan in zip(names, scans, strict=True)
    ]


def _normalised(name: str) -> str:
    return "".join(normalize("NFKC", name).casefold().split())


def _by_time(spectra: Spectra, results: Spectra, minutes: float) -> tuple[Matches, list[str]]:
    """Match each result to the nearest spectrum and its replicates. Also gives the places of results that tie."""
    scanned = times(spectra)
    sampled = times(results)
    assert scanned is not None and sampled is not None  # noqa: PT018
    if len({any(map(_ZONED.search, text(table, "time"))) for table in (spectra, results)}) > 1:
        raise InputError(
            f"{source(results)}: of its times and the spectra's, only one set has a zone; "
            "give the other its offset, as in 2027-01-02 10:00+01:00"
        )
    names = samples(spectra)
    by_sample = defaultdict(list)
    tied: list[str] = []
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
    """Read a table of lab results, as spectra without channels."""
    tables = read_grids(read_content(path), path, settings.encoding, settings.reference_sheet)
    return read_one_table(tables, lambda grid: _parse_results(grid, settings), path, "--reference-sheet")


def _parse_results(grid: Grid, settings: Input) -> Spectra:
    start = _find_header(grid, settings)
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
    results = Spectra(np.empty(0), np.empty((len(rows), 0)), [grid.place(row) for row in rows])
    some_cells = [cell for row in rows[:2000] for cell in row.filled[1:]]
    decimals = Decimals.of(some_cells, grid.separator, settings.decimal)
    raw = [(column, name, [row.cell(column) for row in rows]) for column, name in enumerate(names)]
    return with_columns(results, raw, header=grid.place(header), decimals=decimals, settings=settings)


def _find_header(grid: Grid, settings: Input) -> int:
    """The first row of names that is as wide as the data. One that names the sample or the time is preferred."""
    known = {*ALIASES, *map(key, settings.columns.values())}
    candidates = []
    for index, row in enumerate(grid.head):
        if len(row.filled) < max(2, grid.width - 1) or any(map(is_number, row.filled[:3])):
            continue
        names = set(map(key, row.filled))
        if names & known or any(form.fullmatch(name) for form in ALIASES.values() for name in names):
            return index
        if sum(map(bool, row.filled)) > grid.width / 2 and not row.filled[0].endswith(":"):
            candidates.append(index)
    if candidates:
        return candidates[0]
    raise NoTableError(
        f"{grid.place(grid.head[0])}: found no header; start with a row such as sample,fat,protein"
    )

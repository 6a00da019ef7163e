"""The text columns of a data set, read as names, numbers or times."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from milkwatch.data.spectra import Location, Spectra
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import key as key
from milkwatch_edge.formats.cells import number as number

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_BLANKS = {"", "-", "--", "–", "\u2014", "n/a", "#n/a", "n.a.", "na", "nan", "null"}
NAMES_LISTED = 30


def is_blank(cell: str) -> bool:
    return cell.strip().casefold() in _BLANKS


def source(spectra: Spectra) -> str:
    """The file that the first row came from."""
    first = spectra.places[0] if len(spectra) else "the table"
    return first.path if isinstance(first, Location) else first


def places(spectra: Spectra, name: str) -> Sequence[str]:
    """Where each of a column's cells came from."""
    return spectra.origins.get(key(name), spectra.places)


def has(spectra: Spectra, name: str) -> bool:
    return key(name) in map(key, spectra.columns)


def text(spectra: Spectra, name: str) -> Sequence[str]:
    """A column's cells, its name matched whatever its case or spacing."""
    if doubt := spectra.doubts.get(key(name)):
        raise InputError(doubt)
    for header, cells in spectra.columns.items():
        if key(header) == key(name):
            return cells
    names = [*spectra.columns]
    listed = ", ".join([*names[:NAMES_LISTED], "..."] if len(names) > NAMES_LISTED else names)
    others = f"the columns are: {listed}" if names else "it has channels only, so add that column"
    raise InputError(f"{source(spectra)}: there is no column {name!r}; {others}")


def numbers(spectra: Spectra, name: str) -> Floats:
    """A column as [rows], with NaN for a blank cell."""
    cells = text(spectra, name)
    values = np.array([number(cell) for cell in cells], dtype=np.float64)
    for row in np.flatnonzero(np.isnan(values)).tolist():
        if not is_blank(cells[row]):
            raise InputError(
                f"{places(spectra, name)[row]}, column {name!r}: {cells[row][:40]!r} is not a finite number; "
                "write it like 3.95 or -0.52, without brackets or marks, or leave the cell empty if it was not measured"
            )
    return values


def samples(spectra: Spectra) -> list[str]:
    """Each row's sample: its `sample` cell, or else its number, counted from 1."""
    cells = text(spectra, "sample") if has(spectra, "sample") else [""] * len(spectra)
    names = [cell.strip() for cell in cells]
    taken = set(names)
    for row in (row for row, name in enumerate(names) if not name):
        names[row] = str(row + 1)
        while names[row] in taken:  # or it would count as a replicate of the sample of that name
            names[row] = f"row {names[row]}"
    return names


def times(spectra: Spectra) -> Floats | None:
    """The `time` column as epoch seconds, NaN where blank. Times without a zone count as UTC."""
    if not has(spectra, "time"):
        return None
    seconds = np.full(len(spectra), np.nan)
    zoned = set()
    for row, cell in enumerate(text(spectra, "time")):
        if cell.strip():
            place = f"{places(spectra, 'time')[row]}, column 'time'"
            moment = _parse_iso(cell.strip(), place)
            zoned.add(moment.tzinfo is not None)
            if len(zoned) > 1:
                raise InputError(f"{place}: some times have a zone and some do not; give all of them one")
            seconds[row] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return seconds


def _parse_iso(cell: str, place: str) -> datetime:
    if _ISO_DATE.match(cell):  # fromisoformat would read some epoch numbers as dates
        with suppress(ValueError):
            return datetime.fromisoformat(cell.upper())
    raise InputError(f"{place}: {cell[:40]!r} is not an ISO time; write it like 2027-01-02T10:00:00Z")

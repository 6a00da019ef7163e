"""The samples that both instruments measured, matched by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from milkwatch import columns
from milkwatch.data.dataset import codes
from milkwatch.data.spectra import Spectra
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.verdict import refusals

FEWEST_PAIRS = 8
MOST_FOLDS = 30


@dataclass(frozen=True, eq=False)
class Scans:
    """One instrument's spectra `x` [rows, channels]. `samples` numbers each row's sample from 0."""

    x: Floats
    samples: Indices

    def means(self, values: Floats) -> Floats:
        """[rows, k] -> [samples, k]."""
        return np.array([values[self.samples == i].mean(axis=0) for i in range(self.samples.max() + 1)])

    def only(self, samples: Mask) -> Self:
        rows = samples[self.samples]
        return replace(self, x=self.x[rows], samples=codes(self.samples[rows]))


@dataclass(frozen=True, eq=False)
class Pairs:
    """The scans of the samples `names` on both instruments. `left_out` lists the unused samples under each reason."""

    names: list[str]
    primary: Scans
    secondary: Scans
    left_out: dict[str, list[str]]

    def __post_init__(self) -> None:
        if len(self.names) < FEWEST_PAIRS:
            raise InputError(
                f"{len(self.names)} distinct samples have a usable spectrum from both instruments; a transfer "
                f"needs at least {FEWEST_PAIRS}, and 15 or more to be useful. Give a sample the same name in "
                "both `sample` columns" + "".join(f". {line}" for line in left_out_lines(self.left_out))
            )

    def without(self, samples: Mask, reason: str) -> Pairs:
        names = np.array(self.names)
        left_out = self.left_out | {reason: self.left_out.get(reason, []) + names[samples].tolist()}
        kept = ~samples
        return Pairs(names[kept].tolist(), self.primary.only(kept), self.secondary.only(kept), left_out)

    def folds(self) -> list[Mask]:
        """The samples to hold out in turn: each one alone, unless there are very many."""
        fold = np.arange(len(self.names)) % MOST_FOLDS
        return [fold == number for number in np.unique(fold)]


def left_out_lines(left_out: dict[str, list[str]]) -> list[str]:
    """A line for each reason, which names the first samples that were left out for it."""
    lines = []
    for reason, names in left_out.items():
        if names:
            listed = ", ".join(map(repr, names[: columns.NAMES_LISTED]))
            more = ", ..." if len(names) > columns.NAMES_LISTED else ""
            lines.append(f"Left out {len(names)} {reason}: {listed}{more}")
    return lines


def paired(primary: Spectra, secondary: Spectra) -> Pairs:
    """Match the spectra by sample name. Pairs are sorted by name, so that the order of the rows does not matter."""
    first, first_unusable = _rows(primary)
    second, second_unusable = _rows(secondary)
    names: list[str] = []
    copies: list[str] = []
    seen: set[bytes] = set()
    for name in sorted(first.keys() & second.keys()):
        scans = {primary.values[row].tobytes() for row in first[name]}
        scans |= {secondary.values[row].tobytes() for row in second[name]}
        if seen & scans:  # a copy in the training pairs would make its held-out error too small
            copies.append(name)
        else:
            names.append(name)
        seen |= scans
    left_out = {
        "with a spectrum from the primary only": sorted(first.keys() - second.keys()),
        "with a spectrum from the secondary only": sorted(second.keys() - first.keys()),
        "with the very spectrum of another sample": copies,
        "flat or unreadable": first_unusable + second_unusable,
    }
    return Pairs(names, _scans(primary, first, names), _scans(secondary, second, names), left_out)


def _rows(spectra: Spectra) -> tuple[dict[str, list[int]], list[str]]:
    """Each sample's usable rows, and the places of the unusable ones."""
    rows: dict[str, list[int]] = {}
    refused = refusals(spectra.values)
    for row, cell in enumerate(columns.text(spectra, "sample")):
        if not cell.strip():
            raise InputError(
                f"{spectra.places[row]}, column 'sample': it is blank; spectra are paired by it, so name every row"
            )
        if row not in refused:
            rows.setdefault(cell.strip(), []).append(row)
    return rows, [spectra.places[row] for row in refused]


def _scans(spectra: Spectra, rows: dict[str, list[int]], names: Sequence[str]) -> Scans:
    taken = [row for name in names for row in rows[name]]
    samples = [number for number, name in enumerate(names) for _ in rows[name]]
    return Scans(spectra.values[taken], np.array(samples, dtype=np.intp))

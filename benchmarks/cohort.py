"""The real data sets that accuracy is measured on, with their fixed splits and the peers' recorded errors."""

import csv
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from milkwatch import columns
from milkwatch.data.spectra import Spectra
from milkwatch.io import read_spectra
from milkwatch_edge.arrays import Floats

DATA = Path(os.environ.get("MILKWATCH_DATA", Path(__file__).parents[2] / "shared/data")).resolve()
COHORT = {
    "milk_nir": ("fat", "protein", "lactose"),
    "milk_mir": ("fat", "protein", "lactose", "total_solids", "beta_lactoglobulin_a"),
    "corn": ("oil", "protein", "starch"),
    "tecator": ("fat", "protein"),
    "diesel": ("cetane", "viscosity"),
    "beer": ("extract",),
    "bioethanol": ("ethanol",),
    "soil": ("carbon",),
    "peach": ("brix",),
    "gasoline": ("octane",),
}


@dataclass(frozen=True)
class Split:
    train: Spectra
    test: Spectra


def where(spectra: Spectra, column: str, value: str) -> Spectra:
    return spectra.take(np.flatnonzero(np.array(columns.text(spectra, column)) == value))


def measured(spectra: Spectra, target: str) -> Spectra:
    return spectra.take(np.flatnonzero(~np.isnan(columns.numbers(spectra, target))))


def references(spectra: Spectra, targets: Sequence[str]) -> Floats:
    """[rows, targets]."""
    return np.column_stack([columns.numbers(spectra, target) for target in targets])


@cache
def split(name: str, folder: str = "regression", instrument: str = "m5") -> Split:
    spectra = read_spectra([DATA / folder / f"{name}.csv"])
    if columns.has(spectra, "instrument"):
        spectra = where(spectra, "instrument", instrument)
    return Split(where(spectra, "split", "train"), where(spectra, "split", "test"))


@cache
def recorded(figure: str = "rmsep") -> dict[tuple[str, str, str], float]:
    """The peers' `rmsep` or `median_abs_error`, by set, target and peer."""
    with (DATA / "peers.csv").open(encoding="utf-8") as file:
        return {(row["set"], row["target"], row["peer"]): float(row[figure]) for row in csv.DictReader(file)}


def rmse(errors: Floats) -> float:
    return float(np.sqrt(np.nanmean(errors**2)))


def geometric_mean(values: ArrayLike) -> float:
    return float(np.exp(np.log(np.asarray(values, dtype=float)).mean()))

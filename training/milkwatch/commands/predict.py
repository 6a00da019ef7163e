"""`milkwatch predict`: the daemon's verdict on each spectrum of a table, as CSV."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from milkwatch.columns import samples
from milkwatch.reading import read_spectra
from milkwatch.writing import Cell, write_rows
from milkwatch_edge.axis import Alignment, AxisError, Floats, alignment
from milkwatch_edge.card import Card
from milkwatch_edge.errors import InputError
from milkwatch_edge.model import Model
from milkwatch_edge.verdict import Verdict

ROWS_AT_ONCE = 256  # aligning copies each value up to four times


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file from `milkwatch train`")
    parser.add_argument("spectra", type=Path, nargs="+", metavar="SPECTRA", help="tables of spectra")


def run(args: argparse.Namespace) -> int:
    model = Model.load(args.model)
    spectra = read_spectra(args.spectra)
    try:
        align = alignment(spectra.axis, model.axis)
    except AxisError as error:
        raise InputError(
            f"{args.spectra[0]}: {error}; export the spectra on the axis that {args.model} was trained on"
        ) from None
    verdicts = [
        verdict
        for start in range(0, len(spectra), ROWS_AT_ONCE)
        for verdict in model.assess(_aligned(align, spectra.values[start : start + ROWS_AT_ONCE]))
    ]
    rows = (_row(model.card, *pair) for pair in zip(samples(spectra), verdicts, strict=True))
    write_rows([_header(model.card), *rows], sys.stdout)
    sys.stdout.flush()
    counts = Counter(verdict.quality for verdict in verdicts)
    note = "; the model was trained on simulated data" if model.card.training.simulated else ""
    print(
        f"{counts['good']} good, {counts['uncertain']} uncertain, {counts['bad']} bad{note}", file=sys.stderr
    )
    return 0


def _aligned(align: Alignment, values: Floats) -> Floats:
    """As on the line, an unreadable channel spoils its spectrum even where the model does not use it."""
    return np.where(np.isnan(values).any(axis=1, keepdims=True), np.nan, align(values))


def _header(card: Card) -> list[Cell]:
    values = [target.name + suffix for target in card.targets for suffix in ("", "_low", "_high")]
    return ["sample", *values, "t2", "t2_limit", "q", "q_limit", "quality", "reasons", "bands", "detail"]


def _row(card: Card, sample: str, verdict: Verdict) -> list[Cell]:
    numbers: list[Cell] = [None] * (3 * len(card.targets) + 4)
    if verdict.quality != "bad":
        numbers = [n for t in card.targets for n in (verdict.values[t.name], *verdict.intervals[t.name])]
        numbers += [verdict.t2, card.limits.t2, verdict.q, card.limits.q]
    bands = ";".join(f"{start:g} to {end:g}" for start, end in verdict.bands)
    return [sample, *numbers, verdict.quality, ";".join(verdict.reasons), bands, verdict.detail]

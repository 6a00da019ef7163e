"""`milkwatch predict`: the daemon's verdict on each spectrum of a table, as CSV."""

import argparse
import sys
from collections import Counter

from milkwatch.cli import arguments
from milkwatch.cli.summary import print_notes
from milkwatch.columns import samples
from milkwatch.validation.assessing import assess
from milkwatch_edge.formats.cells import Cell, write_rows
from milkwatch_edge.model.card import Card
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import UNKNOWN, Verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_spectra(parser)
    arguments.add_report(parser)


def run(args: argparse.Namespace) -> int:
    inputs = [args.model, *args.spectra]
    report = arguments.report_output(args.report, "Prediction report", inputs) if args.report else None
    model = Model.load(args.model)
    spectra = arguments.spectra_for(args, model)
    verdicts = assess(model, spectra)
    rows = (_row(model.card, *pair) for pair in zip(samples(spectra), verdicts, strict=True))
    header: list[Cell] = ["sample", *_number_columns(model.card), "quality", "reasons", "bands", "detail"]
    write_rows([header, *rows], sys.stdout)
    sys.stdout.flush()
    counts = Counter(verdict.quality for verdict in verdicts)
    note = "; the model was trained on simulated data" if model.card.training.simulated else ""
    print_notes(f"{counts['good']} good, {counts['uncertain']} uncertain, {counts['bad']} bad{note}")
    if report:
        from milkwatch.report.prediction import prediction_report

        report.write(prediction_report(model, spectra, verdicts))
    return 0


def _number_columns(card: Card) -> list[str]:
    """The columns that are empty in a bad row."""
    names = [target.name + suffix for target in card.targets for suffix in ("", "_low", "_high")]
    if card.classes:
        names += [card.classes.name, f"{card.classes.name}_probability"]
    return [*names, "t2", "t2_limit", "q", "q_limit"]


def _row(card: Card, sample: str, verdict: Verdict) -> list[Cell]:
    if verdict.quality == "bad":
        numbers: list[Cell] = [None for _ in _number_columns(card)]
    else:
        numbers = [n for t in card.targets for n in (verdict.values[t.name], *verdict.intervals[t.name])]
        if found := verdict.classification:
            numbers += [found.label or UNKNOWN, found.probability]
        numbers += [verdict.t2, card.limits.t2, verdict.q, card.limits.q]
    bands = ";".join(f"{start:g} to {end:g}" for start, end in verdict.bands)
    return [sample, *numbers, verdict.quality, ";".join(verdict.reasons), bands, verdict.detail]

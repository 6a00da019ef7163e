"""Text for the terminal: aligned tables, notes, and the summary of a model's card that `train` and `inspect` print."""

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from milkwatch.report.wording import NONE_SCREENED, SCREENED_HEADER, screened_rows, with_unit
from milkwatch_edge.axis import checked, runs
from milkwatch_edge.formats.text import printable
from milkwatch_edge.model.card import Card


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    """A table's lines. No column is cut or wrapped, so that a log holds every figure."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def print_notes(*notes: str) -> None:
    """Print each note as one line on standard error."""
    for note in notes:
        print(printable(note), file=sys.stderr)


def print_paragraphs(paragraphs: Iterable[list[str]], file: TextIO) -> None:
    print("\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines), file=file)


def print_summary(card: Card, file: TextIO) -> None:
    print_paragraphs([_overview(card), _targets(card), _classes(card), _screened(card)], file)


def _overview(card: Card) -> list[str]:
    axis = card.axis
    channels = f"{len(axis.values)} channels from {axis.values[0]:g} to {axis.values[-1]:g} {axis.unit or ''}"
    parts = [channels.strip()]
    if gaps := len(runs(checked(axis.values))) - 1:
        parts.append("1 gap" if gaps == 1 else f"{gaps} gaps")
    if axis.signal:
        parts.append(axis.signal)
    simulated = "; simulated, so not for real milk" if card.training.simulated else ""
    rows = {
        "Model": card.name,
        "Data": f"{card.training.rows} spectra of {card.training.samples} samples{simulated}",
        "Axis": ", ".join(parts),
        "Held out": card.training.folds,
    }
    if card.transfer:
        rows["Transferred"] = f"from {card.transfer.get('parent')}"
    limits = card.limits
    rows["Monitor"] = f"{limits.monitor}, {limits.components} components"
    rows["Limits"] = f"T² {limits.t2:.4g} and Q {limits.q:.4g}, at {limits.confidence * 100:g}%"
    return aligned(rows.items())


def _targets(card: Card) -> list[str]:
    header = ("Target", "Rows", "Held-out RMSE", "With screened", "R²", "Range", "Method")
    rows = [
        (
            with_unit(target.name, target.unit),
            target.validation.rows,
            f"{target.validation.rmse:.4g}",
            f"{target.validation_with_screened.rmse:.4g}",
            f"{target.validation.r2:.3f}",
            f"{target.minimum:.4g} to {target.maximum:.4g}",
            target.method,
        )
        for target in card.targets
    ]
    return aligned([header, *rows]) if rows else []


def _classes(card: Card) -> list[str]:
    if not (classes := card.classes):
        return []
    rows = {
        "Classes": classes.name,
        "Method": classes.method,
        "Held out": f"accuracy {classes.accuracy:.1%}, balanced {classes.balanced_accuracy:.1%}, "
        f"macro F1 {classes.macro_f1:.3f}; {classes.unknown:.1%} called unknown",
        "Probabilities": "calibrated" if classes.calibrated else "uncalibrated: a class has too few samples",
    }
    header = ("True class, called", *range(1, len(classes.labels) + 1))
    counts = [(f"{i + 1}. {label}", *classes.confusion[i]) for i, label in enumerate(classes.labels)]
    return aligned(rows.items()) + aligned([header, *counts])


def _screened(card: Card) -> list[str]:
    rows = screened_rows(card)
    return ["Screened out of training:", *aligned([SCREENED_HEADER, *rows])] if rows else [NONE_SCREENED]

"""A model card as text for people. `train` and `inspect` both print it."""

from collections.abc import Iterable, Sequence
from typing import TextIO

from milkwatch_edge.axis import checked, runs
from milkwatch_edge.formats.terminal import printable
from milkwatch_edge.model.card import Card, Target


def print_summary(card: Card, file: TextIO) -> None:
    sections = [_overview(card), _targets(card), _classes(card), _screened(card)]
    print("\n\n".join("\n".join(lines) for lines in sections if lines), file=file)


def _overview(card: Card) -> list[str]:
    axis, data, limits = card.axis, card.training, card.limits
    gaps = len(runs(checked(axis.values))) - 1
    channels = [
        f"{len(axis.values)} channels from {axis.values[0]:g} to {axis.values[-1]:g} {axis.unit or ''}",
        f"{gaps} gap{'s' * (gaps > 1)}" if gaps else "",
        axis.signal or "",
    ]
    simulated = "; simulated, so not for real milk" if data.simulated else ""
    return aligned(
        [
            ("Model", card.name),
            ("Data", f"{data.rows} spectra of {data.samples} samples{simulated}"),
            ("Axis", ", ".join(part.strip() for part in channels if part)),
            ("Held out", data.folds),
            *([("Transferred", f"from {card.transfer.get('parent')}")] if card.transfer else []),
            ("Monitor", f"{limits.monitor}, {limits.components} components"),
            ("Limits", f"T² {limits.t2:.4g} and Q {limits.q:.4g}, at {limits.confidence * 100:g}%"),
        ]
    )


def _targets(card: Card) -> list[str]:
    header = ("Target", "Rows", "Held-out RMSE", "With screened", "R²", "Range", "Method")
    return aligned([header, *map(_target, card.targets)]) if card.targets else []


def _classes(card: Card) -> list[str]:
    if not (classes := card.classes):
        return []
    figures = (
        f"accuracy {classes.accuracy:.1%}, balanced {classes.balanced_accuracy:.1%}, macro F1 {classes.macro_f1:.3f}; "
        f"{classes.unknown:.1%} called unknown"
    )
    probabilities = "calibrated" if classes.calibrated else "uncalibrated: a class has too few samples"
    numbered = [f"{number}. {label}" for number, label in enumerate(classes.labels, 1)]
    counts = [(label, *map(str, row)) for label, row in zip(numbered, classes.confusion, strict=True)]
    return [
        *aligned(
            [
                ("Classes", classes.name),
                ("Method", classes.method),
                ("Held out", figures),
                ("Probabilities", probabilities),
            ]
        ),
        *aligned([("True class, called", *map(str, range(1, len(counts) + 1))), *counts]),
    ]


def _target(target: Target) -> tuple[str, ...]:
    return (
        f"{target.name} ({target.unit})" if target.unit else target.name,
        str(target.validation.rows),
        f"{target.validation.rmse:.4g}",
        f"{target.validation_with_screened.rmse:.4g}",
        f"{target.validation.r2:.3f}",
        f"{target.minimum:.4g} to {target.maximum:.4g}",
        target.method,
    )


def _screened(card: Card) -> list[str]:
    rows = [(str(s.row), s.sample, s.target or "all targets", s.reason) for s in card.training.screened]
    if not rows:
        return ["No row was screened out of training."]
    return ["Screened out of training:", *aligned([("Row", "Sample", "For", "Reason"), *rows])]


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    """Columns that are never cut or wrapped, so that a log holds every figure."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]

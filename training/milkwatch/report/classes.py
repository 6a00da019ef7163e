"""A classifier's part of a report."""

from collections.abc import Mapping, Sequence

import numpy as np

from milkwatch.report.page import Cell, Figure, Finding, Table, Tone, figure
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.formats.plot import GREY, Dots, Line, Rule, Scale, Spans
from milkwatch_edge.model.card import Classes

BINS = 8
RANKED = 10
OFTEN_UNKNOWN = 0.1
MATRIX = 12  # more classes than this do not fit across a page


def finding(classes: Classes) -> Finding:
    grades: list[tuple[float, Tone, str]] = [
        (0.95, "good", "Tells the classes apart"),
        (0.8, "caution", "Confuses some classes"),
        (0.0, "poor", "Often confuses the classes"),
    ]
    _, tone, verdict = next(grade for grade in grades if classes.balanced_accuracy >= grade[0])
    if tone == "good" and classes.unknown > OFTEN_UNKNOWN:
        tone, verdict = "caution", f"{verdict}, but often says unknown"
    detail = (
        f"On held-out spectra of {len(classes.labels)} classes, accuracy is {classes.accuracy:.1%}, balanced "
        f"accuracy {classes.balanced_accuracy:.1%} and macro F1 {classes.macro_f1:.3f}. "
        f"{classes.unknown:.1%} would be called unknown."
    )
    if not classes.calibrated:
        detail += " The probabilities are uncalibrated: a class has too few samples."
    return Finding(classes.name, tone, verdict, detail)


def confusion(labels: Sequence[str], counts: Sequence[Sequence[int]]) -> Table:
    """`counts` has a row for each true class, and a column for each label."""
    if len(labels) <= MATRIX:
        rows: list[list[Cell]] = [[label, *row] for label, row in zip(labels, counts, strict=False)]
        return Table("Confusion matrix", ("True ↓  Predicted →", *labels), rows)
    pairs = [(labels[i], labels[j], counts[i][j]) for i, j in np.argwhere(counts).tolist()]
    pairs.sort(key=lambda pair: (pair[0] == pair[1], -pair[2]))
    return Table("Confusions, commonest first", ("True", "Predicted", "Spectra"), pairs)


def reliability(classes: Classes, truth: Indices, probabilities: Floats) -> Figure:
    """How often the likeliest class is right, in bins of its probability that hold equally many rows."""
    known = (truth >= 0) & np.isfinite(probabilities).all(axis=1)
    stated, right = probabilities[known].max(axis=1), (probabilities.argmax(axis=1) == truth)[known]
    bins = np.array_split(np.argsort(stated), np.clip(len(stated) // 10, 1, BINS))
    x, y = ([values[rows].mean() for rows in bins] for values in (stated, right))
    return figure(
        "Reliability of the probabilities" + ("" if classes.calibrated else " (uncalibrated)"),
        Scale("Probability of the likeliest class"),
        Scale("Share that was right"),
        [
            Line([0, 1], [0, 1], "Ideal", GREY, 1),
            Rule(x=classes.threshold, label="Threshold"),
            Line(x, y),
            Dots(x, y, "Held out"),
        ],
    )


def ranking(classes: Classes, probabilities: Mapping[str, float]) -> Figure:
    ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])[:RANKED]
    return figure(
        "Classes, likeliest first",
        Scale("Probability" + ("" if classes.calibrated else " (uncalibrated)"), include=(0, 1), margin=0),
        Scale(names=[f"{p:.1%}  {label}" for label, p in ranked], reverse=True),
        [
            Spans(np.arange(len(ranked)), 0, [p for _, p in ranked]),
            Rule(x=classes.threshold, label=f"Threshold, {classes.threshold:.0%}"),
        ],
        wide=True,
        height=62 + 20 * len(ranked),
    )

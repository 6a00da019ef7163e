"""The findings, tables and charts of a classifier."""

from collections.abc import Mapping, Sequence

import numpy as np

from milkwatch.report.page import Cell, Chart, Finding, Table, Tone, chart
from milkwatch_edge.arrays import Floats, Indices
from milkwatch_edge.formats.plot import GREY, Dots, Line, Rule, Scale, Spans
from milkwatch_edge.model.card import Classes

BINS = 8
MOST_RANKED = 10
OFTEN_UNKNOWN = 0.1  # the share of held-out spectra
MOST_IN_MATRIX = 12  # more classes than this do not fit across a page
# The least balanced accuracy for each headline.
GRADES: list[tuple[float, Tone, str]] = [
    (0.95, "good", "Tells the classes apart"),
    (0.8, "caution", "Confuses some classes"),
    (0.0, "poor", "Often confuses the classes"),
]


def finding(classes: Classes) -> Finding:
    _, tone, headline = next(grade for grade in GRADES if classes.balanced_accuracy >= grade[0])
    if tone == "good" and classes.unknown > OFTEN_UNKNOWN:
        tone = "caution"
        headline += ", but often says unknown"
    detail = (
        f"On held-out spectra of {len(classes.labels)} classes, accuracy is {classes.accuracy:.1%}, balanced "
        f"accuracy {classes.balanced_accuracy:.1%} and macro F1 {classes.macro_f1:.3f}. "
        f"{classes.unknown:.1%} would be called unknown."
    )
    if not classes.calibrated:
        detail += " The probabilities are uncalibrated: a class has too few samples."
    return Finding(classes.name, tone, headline, detail)


def confusion_table(labels: Sequence[str], counts: Sequence[Sequence[int]]) -> Table:
    """The confusion matrix, or a list of pairs if it is too wide. `counts` is [true class, predicted class]."""
    if len(labels) <= MOST_IN_MATRIX:
        rows: list[list[Cell]] = [[label, *row] for label, row in zip(labels, counts, strict=False)]
        return Table("Confusion matrix", ("True ↓  Predicted →", *labels), rows)
    pairs = [(labels[i], labels[j], counts[i][j]) for i, j in np.argwhere(counts).tolist()]
    pairs.sort(key=lambda pair: (pair[0] == pair[1], -pair[2]))
    return Table("Confusions, commonest first", ("True", "Predicted", "Spectra"), pairs)


def uncalibrated_mark(classes: Classes) -> str:
    return "" if classes.calibrated else " (uncalibrated)"


def reliability_chart(classes: Classes, truth: Indices, probabilities: Floats) -> Chart:
    """How often the likeliest class is right, against its probability. `probabilities` is [rows, classes]."""
    known = (truth >= 0) & np.isfinite(probabilities).all(axis=1)
    stated = probabilities[known].max(axis=1)
    right = (probabilities.argmax(axis=1) == truth)[known]
    bins = np.array_split(np.argsort(stated), np.clip(len(stated) // 10, 1, BINS))
    x, y = ([values[rows].mean() for rows in bins] for values in (stated, right))
    ideal = Line([0, 1], [0, 1], "Ideal", colour=GREY, width=1)
    layers = (ideal, Rule(x=classes.threshold, label="Threshold"), Line(x, y), Dots(x, y, "Held out"))
    title = f"Reliability of the probabilities{uncalibrated_mark(classes)}"
    return chart(
        title, layers, x=Scale("Probability of the likeliest class"), y=Scale("Share that was right")
    )


def ranking_chart(classes: Classes, probabilities: Mapping[str, float]) -> Chart:
    """One spectrum's likeliest classes, as bars against the threshold."""
    ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])[:MOST_RANKED]
    bars = Spans(np.arange(len(ranked)), low=0, high=[p for _, p in ranked])
    threshold = Rule(x=classes.threshold, label=f"Threshold, {classes.threshold:.0%}")
    x = Scale(f"Probability{uncalibrated_mark(classes)}", include=(0, 1), margin=0)
    y = Scale(names=[f"{p:.1%}  {label}" for label, p in ranked], reverse=True)
    height = 62 + 20 * len(ranked)
    return chart("Classes, likeliest first", [bars, threshold], x=x, y=y, wide=True, height=height)

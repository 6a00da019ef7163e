"""How well classes were told apart."""

from dataclasses import dataclass

import numpy as np

from milkwatch_edge.arrays import Indices


@dataclass(frozen=True)
class ClassFigures:
    """The figures of a classification. `confusion` counts rows by true class, then by likeliest class."""

    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    confusion: tuple[tuple[int, ...], ...]


def class_figures(truth: Indices, likeliest: Indices, count: int) -> ClassFigures:
    """Compare class numbers [rows] under `count`, for at least one row. A class that never occurs is left out."""
    table = np.bincount(truth * count + likeliest, minlength=count * count).reshape(count, count)
    right, actual, called = np.diag(table), table.sum(axis=1), table.sum(axis=0)
    seen = actual + called > 0
    return ClassFigures(
        float(right.sum() / len(truth)),
        float(np.mean(right[actual > 0] / actual[actual > 0])),
        float(np.mean(2 * right[seen] / (actual + called)[seen])),
        tuple(map(tuple, table.tolist())),
    )

"""The figures of merit of a target and of a classifier, the significance tests, and the control chart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import fdtrc, fdtri, stdtr, stdtrit

from milkwatch.columns import key
from milkwatch.data.dataset import codes
from milkwatch.numerics.confusion import class_figures
from milkwatch.validation.results import (
    ChartPoint,
    ClassResult,
    ControlChart,
    Figures,
    Significance,
    SignificanceTests,
)
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.correction.control_chart import ACTION, WARNING, signals
from milkwatch_edge.formats.times import DAY
from milkwatch_edge.model.card import Classes
from milkwatch_edge.model.verdict import Verdict

ALPHA = 0.05
FEWEST_SAMPLES = 3
FOREIGN = -1  # the number of a class that the model lacks


@dataclass(frozen=True, eq=False)
class Readings:
    """One target's readings that have a value and a reference, each array [n].

    `rows` are their rows in the table, and `samples` numbers their samples. `covered` is true where the interval holds
    the reference.
    """

    rows: Indices
    samples: Indices
    predicted: Floats
    reference: Floats
    covered: Mask

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def errors(self) -> Floats:
        return self.predicted - self.reference

    def among(self, wanted: Mask) -> Self:
        """The readings whose rows are true in `wanted`, which is [rows of the table]."""
        return type(self)(**{name: array[wanted[self.rows]] for name, array in vars(self).items()})


@dataclass(frozen=True)
class LineFit:
    slope: float
    intercept: float
    slope_error: float
    r2: float


def means(values: Floats | Mask, groups: Indices) -> Floats:
    """Each group's mean, in the order of the groups' numbers."""
    dense = codes(groups)
    return np.bincount(dense, values) / np.bincount(dense)


def variance_within(values: Floats, groups: Indices) -> float | None:
    """The pooled variance about each group's own mean, or None if no group has two values."""
    centres = means(values, groups)
    freedom = len(values) - len(centres)
    return float(np.sum((values - centres[codes(groups)]) ** 2) / freedom) if freedom else None


def varies(values: Floats) -> bool:
    """Whether the values differ by more than rounding error."""
    return bool(np.ptp(values) > 1e-12 * np.abs(values).max())


def fit_line(x: Floats, y: Floats) -> LineFit | None:
    """The least-squares line of y on x, or None unless there are three points and both vary."""
    if len(x) < FEWEST_SAMPLES or not (varies(x) and varies(y)):
        return None
    dx, dy = x - x.mean(), y - y.mean()
    slope = float(dx @ dy / (dx @ dx))
    unexplained = float(np.sum((dy - slope * dx) ** 2))
    error = math.sqrt(unexplained / (len(x) - 2) / (dx @ dx))
    intercept = float(y.mean() - slope * x.mean())
    return LineFit(slope, intercept, slope_error=error, r2=float(1 - unexplained / (dy @ dy)))


def figures_of_merit(readings: Readings) -> Figures:
    """The figures of merit. R² is 1 - RMSEP²/variance of the references, and RPD is their SD over SEP."""
    groups = readings.samples
    predicted, reference = means(readings.predicted, groups), means(readings.reference, groups)
    errors = predicted - reference
    fit = fit_line(predicted, reference)
    sep = float(errors.std(ddof=1)) if len(errors) > 1 else None
    within = variance_within(readings.predicted, groups)
    return Figures(
        samples=len(errors),
        readings=len(readings),
        rmsep=math.sqrt(np.mean(errors**2)),
        single_rmsep=math.sqrt(means(readings.errors**2, groups).mean()),
        bias=float(errors.mean()),
        median_absolute=float(np.median(np.abs(errors))),
        coverage=float(means(readings.covered, groups).mean()),
        sep=sep,
        slope=fit.slope if fit else None,
        intercept=fit.intercept if fit else None,
        r2=float(1 - np.mean(errors**2) / reference.var()) if varies(reference) else None,
        rpd=float(reference.std(ddof=1) / sep) if sep and varies(reference) else None,
        repeatability=None if within is None else math.sqrt(within),
    )


def significance_tests(predicted: Floats, reference: Floats, secv: float, freedom: int) -> SignificanceTests:
    """Test bias, SEP and slope. The arrays are [samples]; `secv` is the held-out error, with its `freedom`."""
    if (n := len(predicted)) < FEWEST_SAMPLES:
        return SignificanceTests(bias=None, sep=None, slope=None)
    errors = predicted - reference
    fit = fit_line(predicted, reference)
    sep = float(errors.std(ddof=1))
    largest = secv * math.sqrt(fdtri(n - 1, freedom, 1 - ALPHA))
    ratio = sep / secv
    return SignificanceTests(
        bias=_t_test(float(errors.mean()), ideal=0, error=sep / math.sqrt(n), freedom=n - 1),
        sep=Significance(
            sep, largest, p=float(fdtrc(n - 1, freedom, ratio * ratio)), significant=sep > largest
        ),
        slope=_t_test(fit.slope, ideal=1, error=fit.slope_error, freedom=n - 2) if fit else None,
    )


def _t_test(value: float, ideal: float, error: float, freedom: int) -> Significance:
    distance = abs(value - ideal)
    limit = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    p = float(2 * stdtr(freedom, -distance / error)) if error else float(distance == 0)
    return Significance(value, limit, p=p, significant=distance > limit)


def control_chart(readings: Readings, names: list[str], times: Floats, sep: float) -> ControlChart | None:
    """The errors in time order, with a point for each sample and UTC day. `names` and `times` are [table rows]."""
    timed = readings.among(~np.isnan(times))
    if not len(timed):
        return None
    groups = codes(np.column_stack([timed.samples, times[timed.rows] // DAY]))
    rows = timed.rows[np.unique(groups, return_index=True)[1]]
    mean_times = means(times[timed.rows], groups)
    order = np.lexsort((rows, mean_times))
    errors = means(timed.errors, groups)[order].tolist()
    fields = zip(rows[order].tolist(), mean_times[order].tolist(), errors, signals(errors, sep), strict=True)
    points = tuple(ChartPoint(names[row], time, error, rules) for row, time, error, rules in fields)
    return ControlChart(sep, warning=WARNING * sep, action=ACTION * sep, points=points)


def class_result(
    classes: Classes, cells: Sequence[str], samples: Indices, verdicts: Sequence[Verdict]
) -> ClassResult | None:
    """Compare the table's classes, in `cells`, with the model's. It is None if no row has both.

    A sample's likeliest class is the one with the highest mean probability over its replicates.
    """
    calls = {
        row: verdict.classification
        for row, verdict in enumerate(verdicts)
        if verdict.classification and cells[row].strip()
    }
    if not calls:
        return None
    labels = classes.labels
    exact = {label: i for i, label in enumerate(labels)}
    loose = {key(label): i for label, i in exact.items()}
    stated = np.array([exact.get(cells[row].strip(), loose.get(key(cells[row]), FOREIGN)) for row in calls])
    groups = codes(np.column_stack([samples[list(calls)], stated]))
    truth = stated[np.unique(groups, return_index=True)[1]]
    probabilities = np.array([[call.probabilities[label] for label in labels] for call in calls.values()])
    likeliest = np.argmax([means(column, groups) for column in probabilities.T], axis=0)
    called_unknown = means(np.array([call.label is None for call in calls.values()]), groups)

    known = truth != FOREIGN
    count, foreign = int(known.sum()), int((~known).sum())
    found = class_figures(truth[known], likeliest[known], len(labels)) if count else None
    unknown = float(called_unknown[known].mean()) if count else None
    foreign_unknown = float(called_unknown[~known].mean()) if foreign else None
    sentences = []
    if found:
        sentences.append(
            f"The likeliest class is right for {found.accuracy:.1%} of {count} samples, "
            f"and {unknown:.1%} were called unknown."
        )
    if foreign:
        sentences.append(
            f"Of {foreign} in classes that the model lacks, {foreign_unknown:.1%} were called unknown."
        )
    return ClassResult(
        name=classes.name,
        verdict=" ".join(sentences),
        labels=labels,
        samples=count,
        accuracy=found.accuracy if found else None,
        balanced_accuracy=found.balanced_accuracy if found else None,
        macro_f1=found.macro_f1 if found else None,
        confusion=found.confusion if found else (),
        unknown=unknown,
        foreign=foreign,
        foreign_unknown=foreign_unknown,
    )

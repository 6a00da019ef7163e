"""A target's figures of merit, their significance tests, and its control chart."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import fdtrc, fdtri, stdtr, stdtrit

from milkwatch.data.dataset import codes
from milkwatch.validation.results import Chart, ChartPoint, Checks, Figures, Significance
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.correction.control_chart import ACTION, WARNING, signals

ALPHA = 0.05
FEWEST_SAMPLES = 3
DAY = 86400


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
        """Those in the wanted rows of the table."""
        return type(self)(**{name: array[wanted[self.rows]] for name, array in vars(self).items()})


@dataclass(frozen=True)
class Line:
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
    """By more than rounding."""
    return bool(np.ptp(values) > 1e-12 * np.abs(values).max())


def line(x: Floats, y: Floats) -> Line | None:
    """Least squares of y on x, if there are three points and both vary."""
    if len(x) < FEWEST_SAMPLES or not (varies(x) and varies(y)):
        return None
    dx, dy = x - x.mean(), y - y.mean()
    slope = float(dx @ dy / (dx @ dx))
    unexplained = float(np.sum((dy - slope * dx) ** 2))
    error = math.sqrt(unexplained / (len(x) - 2) / (dx @ dx))
    return Line(slope, float(y.mean() - slope * x.mean()), error, float(1 - unexplained / (dy @ dy)))


def figures(readings: Readings) -> Figures:
    """R² is 1 - RMSEP²/variance of the references, so that bias lowers it. RPD is their SD over SEP."""
    groups = readings.samples
    predicted, reference = means(readings.predicted, groups), means(readings.reference, groups)
    errors, fit = predicted - reference, line(predicted, reference)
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


def checks(predicted: Floats, reference: Floats, secv: float, freedom: int) -> Checks:
    """From one pair per sample, and the model's held-out error with its degrees of freedom."""
    if (n := len(predicted)) < FEWEST_SAMPLES:
        return Checks(None, None, None)
    errors, fit = predicted - reference, line(predicted, reference)
    sep = float(errors.std(ddof=1))
    largest = secv * math.sqrt(fdtri(n - 1, freedom, 1 - ALPHA))
    ratio = sep / secv
    return Checks(
        bias=_t_test(float(errors.mean()), 0, sep / math.sqrt(n), n - 1),
        sep=Significance(sep, largest, float(fdtrc(n - 1, freedom, ratio * ratio)), sep > largest),
        slope=_t_test(fit.slope, 1, fit.slope_error, n - 2) if fit else None,
    )


def _t_test(value: float, ideal: float, error: float, freedom: int) -> Significance:
    distance, limit = abs(value - ideal), float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    p = float(2 * stdtr(freedom, -distance / error)) if error else float(distance == 0)
    return Significance(value, limit, p, distance > limit)


def chart(readings: Readings, names: list[str], times: Floats, sep: float) -> Chart | None:
    """`names` and `times` cover the table's rows. A check sample that comes back on another day gets a new point."""
    timed = readings.among(~np.isnan(times))
    if not len(timed):
        return None
    visits = codes(np.column_stack([timed.samples, times[timed.rows] // DAY]))
    rows = timed.rows[np.unique(visits, return_index=True)[1]]
    moments = means(times[timed.rows], visits)
    order = np.lexsort((rows, moments))
    errors = means(timed.errors, visits)[order].tolist()
    points = zip(rows[order].tolist(), moments[order].tolist(), errors, signals(errors, sep), strict=True)
    return Chart(
        sep,
        WARNING * sep,
        ACTION * sep,
        tuple(ChartPoint(names[row], time, error, rules) for row, time, error, rules in points),
    )

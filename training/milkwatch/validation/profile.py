"""Method validation in the terms of ICH Q2: trueness, precision, linearity and the accuracy profile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.special import chdtri, ndtri

from milkwatch.data.dataset import codes
from milkwatch.validation.figures import Readings, line, means, variance_within
from milkwatch.validation.results import Criteria, Level, Linearity, Profile
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.errors import InputError

LOD_SDS = 3.3
LOQ_SDS = 10


@dataclass(frozen=True, eq=False)
class Design:
    """For each row of the table: its level's name, empty outside the study, and its series' number."""

    levels: Sequence[str]
    series: Indices
    criteria: Criteria

    def at(self, level: str) -> Mask:
        return np.array([name == level for name in self.levels])


@dataclass(frozen=True)
class Tolerance:
    """The interval is `mean` plus or minus `half_width`. The other two are standard deviations."""

    mean: float
    half_width: float
    repeatability: float
    intermediate_precision: float


def tolerance(values: Floats, series: Indices, content: float, confidence: float) -> Tolerance | None:
    """Hoffman and Kringle's interval (Pharm. Res. 24:1157, 2007), or None without two series and a replicate.

    Series of unequal size enter by their means and the harmonic mean of their sizes.
    """
    centres, within = means(values, series), variance_within(values, series)
    if (m := len(centres)) < 2 or within is None:
        return None
    n = m / float(np.sum(1 / np.bincount(codes(series))))
    parts = float(centres.var(ddof=1)), (1 - 1 / n) * within  # MSB/n and (1 - 1/n) MSE
    total = sum(parts)
    # chdtri takes the upper tail, so this is the lower quantile at 1 - confidence.
    h1, h2 = (freedom / float(chdtri(freedom, confidence)) - 1 for freedom in (m - 1, len(values) - m))
    bound = total + math.hypot(h1 * parts[0], h2 * parts[1])
    widening = 1 + parts[0] / (m * total) if total else 1  # 1 + 1/Ne
    return Tolerance(
        mean=float(centres.mean()),
        half_width=float(ndtri((1 + content) / 2)) * math.sqrt(widening * bound),
        repeatability=math.sqrt(within),
        # The variance between series can come out negative, and then counts as none.
        intermediate_precision=math.sqrt(max(total, within)),
    )


def profile(target: str, readings: Readings, measured: Mask, design: Design) -> Profile | None:
    """`measured` marks the table's rows that have a reference, so that a level of bad readings is not passed over.

    A level whose references are all zero holds the blanks.
    """
    names = dict.fromkeys(name for name, known in zip(design.levels, measured, strict=True) if name and known)
    if not names:
        return None
    levels, blank, studied = [], np.zeros_like(measured), np.zeros_like(measured)
    for name in names:
        these = readings.among(rows := design.at(name))
        if len(these) and not these.reference.any():
            blank |= rows
        else:
            studied |= rows
            levels.append(_level(target, name, these, design))
    levels.sort(key=lambda level: level.reference)
    blanks, spiked = readings.among(blank), readings.among(studied)
    fit = line(spiked.reference, spiked.predicted)
    lloq, uloq = quantification_limits(levels, design.criteria.tolerance_percent)
    noise = None  # ICH Q2's sigma over the slope
    if len(blanks) > 1 and len(levels) > 1 and fit and fit.slope > 0:
        noise = float(blanks.predicted.std(ddof=1)) / fit.slope
    return Profile(
        criteria=design.criteria,
        levels=tuple(levels),
        blanks=len(blanks),
        lod=None if noise is None else LOD_SDS * noise,
        loq=None if noise is None else LOQ_SDS * noise,
        lloq=lloq,
        uloq=uloq,
        linearity=Linearity(fit.slope, fit.intercept, fit.r2) if fit else None,
    )


def _level(target: str, name: str, readings: Readings, design: Design) -> Level:
    """It works on errors, so each preparation of a level may have its own reference."""
    series, criteria = design.series[readings.rows], design.criteria
    found = tolerance(readings.errors, series, criteria.content, criteria.confidence)
    if found is None:
        raise InputError(
            f"level {name!r} has {len(readings)} usable readings of {target} in {len(set(series))} series; "
            "measure each level in at least two series, with replicates, or empty its level cells to leave it out"
        )
    if not (reference := float(means(readings.reference, series).mean())):
        raise InputError(
            f"level {name!r}: its references for {target} average zero; give blanks their own level"
        )
    percent = 100 / abs(reference)
    low, high = found.mean - found.half_width, found.mean + found.half_width
    return Level(
        name=name,
        series=len(set(series)),
        readings=len(readings),
        reference=reference,
        mean=reference + found.mean,
        bias=found.mean,
        repeatability=found.repeatability,
        intermediate_precision=found.intermediate_precision,
        low=reference + low,
        high=reference + high,
        bias_percent=found.mean * percent,
        recovery_percent=100 * (reference + found.mean) / reference,
        repeatability_percent=found.repeatability * percent,
        intermediate_precision_percent=found.intermediate_precision * percent,
        low_percent=low * percent,
        high_percent=high * percent,
        accepted=max(-low, high) * percent <= criteria.tolerance_percent,
    )


def quantification_limits(levels: Sequence[Level], percent: float) -> tuple[float | None, float | None]:
    """The widest unbroken stretch of accepted levels, out to where the interval crosses the acceptance limit."""
    stretches = []
    for accepted, run in groupby(range(len(levels)), lambda i: levels[i].accepted):
        if accepted:
            indices = list(run)
            first, last = indices[0], indices[-1]
            low = _crossing(levels[first], levels[max(first - 1, 0)], percent)
            stretches.append((low, _crossing(levels[last], levels[min(last + 1, len(levels) - 1)], percent)))
    return max(stretches, key=lambda ends: ends[1] - ends[0]) if stretches else (None, None)


def _crossing(inside: Level, outside: Level, percent: float) -> float:
    """Interpolated in the target's units, where the acceptance limits are straight lines."""

    def room(level: Level) -> list[float]:
        ends = -level.low_percent, level.high_percent
        return [(percent - end) * abs(level.reference) for end in ends]

    shares = [a / (a - b) for a, b in zip(room(inside), room(outside), strict=True) if b < 0 <= a]
    return inside.reference + min(shares, default=0) * (outside.reference - inside.reference)

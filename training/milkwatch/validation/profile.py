"""Method validation in the terms of ICH Q2: trueness, precision, linearity and the accuracy profile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.special import chdtri, ndtri

from milkwatch.data.dataset import codes
from milkwatch.validation.figures import Readings, fit_line, means, variance_within
from milkwatch.validation.results import AccuracyProfile, Criteria, Level, Linearity
from milkwatch_edge.arrays import Floats, Indices, Mask
from milkwatch_edge.errors import InputError

LOD_SDS = 3.3
LOQ_SDS = 10


@dataclass(frozen=True, eq=False)
class Design:
    """The design of a study: each row's level, which is empty outside the study, and the number of its series."""

    levels: Sequence[str]
    series: Indices
    criteria: Criteria


@dataclass(frozen=True)
class Tolerance:
    """A tolerance interval, `mean` ± `half_width`, and the two precisions as standard deviations."""

    mean: float
    half_width: float
    repeatability: float
    intermediate_precision: float


def tolerance(values: Floats, series: Indices, content: float, confidence: float) -> Tolerance | None:
    """Hoffman and Kringle's interval (Pharm. Res. 24:1157, 2007), or None without two series and a replicate.

    Series of unequal size enter by their means and the harmonic mean of their sizes.
    """
    centres = means(values, series)
    within = variance_within(values, series)
    if (m := len(centres)) < 2 or within is None:
        return None
    n = m / float(np.sum(1 / np.bincount(codes(series))))
    between_part = float(centres.var(ddof=1))  # MSB/n
    within_part = (1 - 1 / n) * within  # (1 - 1/n) MSE
    total = between_part + within_part
    # chdtri takes the upper tail, so this is the lower quantile at 1 - confidence.
    h1, h2 = (freedom / float(chdtri(freedom, confidence)) - 1 for freedom in (m - 1, len(values) - m))
    bound = total + math.hypot(h1 * between_part, h2 * within_part)
    widening = 1 + between_part / (m * total) if total else 1  # 1 + 1/Ne
    return Tolerance(
        mean=float(centres.mean()),
        half_width=float(ndtri((1 + content) / 2)) * math.sqrt(widening * bound),
        repeatability=math.sqrt(within),
        # The variance between series can come out negative, and then counts as none.
        intermediate_precision=math.sqrt(max(total, within)),
    )


def accuracy_profile(
    target: str, readings: Readings, measured: Mask, design: Design
) -> AccuracyProfile | None:
    """A target's accuracy profile, or None if no level has a reference. A level of zeros holds the blanks.

    `measured` marks the table's rows that have a reference, so that a level with only bad readings is noticed.
    """
    names = dict.fromkeys(name for name, known in zip(design.levels, measured, strict=True) if name and known)
    if not names:
        return None
    levels = []
    blank, studied = np.zeros_like(measured), np.zeros_like(measured)
    for name in names:
        of_level = readings.among(rows := np.array(design.levels) == name)
        if len(of_level) and not of_level.reference.any():
            blank |= rows
        else:
            studied |= rows
            levels.append(_level(target, name, of_level, design))
    levels.sort(key=lambda level: level.reference)
    blanks, spiked = readings.among(blank), readings.among(studied)
    fit = fit_line(spiked.reference, spiked.predicted)
    lloq, uloq = quantification_limits(levels, design.criteria.tolerance_percent)
    noise = None  # ICH Q2's sigma over the slope
    if len(blanks) > 1 and len(levels) > 1 and fit and fit.slope > 0:
        noise = float(blanks.predicted.std(ddof=1)) / fit.slope
    return AccuracyProfile(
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
    """A level's figures. They come from its errors, so each preparation may have its own reference."""
    series = design.series[readings.rows]
    criteria = design.criteria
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
    """The ends of the widest run of accepted levels, extended to where the interval crosses the acceptance limit."""
    stretches = []
    for accepted, run in groupby(range(len(levels)), lambda i: levels[i].accepted):
        if accepted:
            indices = list(run)
            first, last = indices[0], indices[-1]
            low = _crossing(levels[first], levels[max(first - 1, 0)], percent)
            stretches.append((low, _crossing(levels[last], levels[min(last + 1, len(levels) - 1)], percent)))
    return max(stretches, key=lambda ends: ends[1] - ends[0]) if stretches else (None, None)


def _crossing(inside: Level, outside: Level, percent: float) -> float:
    """The reference at which the interval crosses the acceptance limit, between two neighbouring levels.

    It is interpolated in the target's unit, in which the acceptance limits are straight lines.
    """

    def margins(level: Level) -> list[float]:
        ends = -level.low_percent, level.high_percent
        return [(percent - end) * abs(level.reference) for end in ends]

    shares = [a / (a - b) for a, b in zip(margins(inside), margins(outside), strict=True) if b < 0 <= a]
    return inside.reference + min(shares, default=0) * (outside.reference - inside.reference)

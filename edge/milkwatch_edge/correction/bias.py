"""Tracking a drifting bias from a few noisy lab results, some of which are wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from milkwatch_edge.formats.times import DAY

# All in units of the noise's variance. Nobody knows how fast an instrument drifts, so three Kalman filters assume
# three rates for each day, and each counts as much as it has foreseen the lab's results.
DRIFTS = (0.005, 0.05, 0.2)
LEAST_DAYS = 0.25  # that the time between two results counts for
MOST_DAYS = 10.0
START = 0.5  # the bias's variance before any result
MEMORY = 0.97  # how much of a filter's record carries over to the next result
CLIP = 2.0  # SDs: a larger innovation moves the estimate no further
GROSS = 4.0  # SDs: an innovation this large is ignored, unless the results before it agreed with it
PRIOR_RESULTS = 8  # how many results the model's own held-out error counts for


@dataclass(frozen=True, slots=True)
class Bias:
    """Predicted minus true, with its SD; and `sep`, the scatter of single results about it."""

    value: float
    sd: float
    sep: float

    @property
    def likely(self) -> float:
        """The value, shrunk to 0 as far as it could be chance."""
        return self.value * max(0.0, 1 - (self.sd / self.value) ** 2) if self.value else 0.0


def estimate(times: Sequence[float], errors: Sequence[float], rmse: float) -> Bias:
    """The present bias, from errors (predicted minus lab) in order of arrival and the held-out RMSE."""
    sep = _scatter(errors, rmse)
    days = [min(max((b - a) / DAY, LEAST_DAYS), MOST_DAYS) for a, b in pairwise([*times[:1], *times])]
    runs = [_filtered(days, [error / sep for error in errors], drift) for drift in DRIFTS]
    best = max(score for score, _, _ in runs)
    weights = [math.exp(score - best) for score, _, _ in runs]
    mean = fmean([level for _, level, _ in runs], weights)
    spread = fmean([variance + (level - mean) ** 2 for _, level, variance in runs], weights)
    return Bias(mean * sep, math.sqrt(spread) * sep, sep)


def _scatter(errors: Sequence[float], rmse: float) -> float:
    """The SEP, from differences between near neighbours, in which the bias cancels, and at first from `rmse`."""
    jumps = sorted(abs(b - a) for lag in (1, 2) for a, b in zip(errors, errors[lag:], strict=False))
    if len(errors) < 5:
        return rmse
    # Of normal noise, a third of such differences are under 0.609 SDs. Wrong results hardly move that point.
    seen = max(jumps[len(jumps) // 3] / 0.609, rmse / 2)
    return float(rmse * (seen / rmse) ** (len(errors) / (len(errors) + PRIOR_RESULTS)))


def _filtered(days: Sequence[float], errors: Sequence[float], drift: float) -> tuple[float, float, float]:
    """A random walk's log likelihood, level and variance, for errors whose noise has a variance of 1."""
    score = level = 0.0
    variance = START
    ignored: list[float] = []  # the latest gross errors in a row
    for elapsed, error in zip(days, errors, strict=True):
        variance += drift * elapsed
        sd = math.sqrt(variance + 1)
        innovation = (error - level) / sd
        score = MEMORY * score - math.log(sd) - min(innovation**2, GROSS**2) / 2
        if abs(innovation) <= GROSS:
            gain = variance / sd**2
            level += gain * sd * min(max(innovation, -CLIP), CLIP)
            variance *= 1 - gain
            ignored = []
            continue
        ignored = [*ignored[-2:], error]
        if len(ignored) == 3 and max(ignored) - min(ignored) < GROSS + abs(error - level) / 4:
            level = median(ignored)  # three in a row agree, so the instrument has jumped
            variance = START
            ignored = []
    return score, level, variance

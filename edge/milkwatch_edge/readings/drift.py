"""Slow drift: the running mean of what a model estimates of its instrument in each reading.

It needs no lab, and does not assume that the milk's mean is constant. The estimates are trained to ignore the milk,
and a mean counts only beyond the SD of a single one, since the same milk may flow for hours.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

from milkwatch_edge.model.card import Disturbances
from milkwatch_edge.model.verdict import Verdict

READINGS = 30  # the mean's memory
LARGEST = 10.0  # SDs. A reading beyond them counts as this, so that one bubble is no drift.


class Drift(NamedTuple):
    """`means` follows a verdict's `disturbances` and then its `errors`, each in its own `sds`."""

    names: tuple[str, ...]  # of the disturbances
    sds: tuple[float, ...]
    means: tuple[float, ...]

    @classmethod
    def none(cls, disturbances: Disturbances) -> Self:
        sds = (*(kind.sd for kind in disturbances.kinds), *disturbances.error_sds)
        return cls(tuple(kind.name for kind in disturbances.kinds), sds, (0.0,) * len(sds))

    @property
    def sizes(self) -> dict[str, float]:
        """Each disturbance's mean, in SDs."""
        return dict(zip(self.names, self.means, strict=False))

    def after(self, verdict: Verdict) -> Self:
        """A flagged reading's errors do not count: those of rinse water say nothing of the milk that follows."""
        estimates = (*verdict.disturbances, *(() if verdict.cause else verdict.errors))
        means = []
        for estimate, sd, mean in zip(estimates, self.sds, self.means, strict=False):
            size = estimate / sd
            if abs(size) > LARGEST:
                size = math.copysign(LARGEST, size)
            means.append(mean + (size - mean) / READINGS)
        return type(self)(self.names, self.sds, (*means, *self.means[len(means) :]))

    def widened(self, verdict: Verdict) -> Verdict:
        """The verdict with intervals that allow for each mean error, where its own estimate is smaller."""
        first = len(self.names)
        if max(map(abs, self.means[first:]), default=0) <= 1:
            return verdict
        errors = zip(self.means[first:], self.sds[first:], verdict.errors, strict=True)
        squares = [max((mean * sd) ** 2 - max(sd, abs(own)) ** 2, 0) for mean, sd, own in errors]
        intervals = {}
        for column, (name, (low, high)) in enumerate(verdict.intervals.items()):
            half = (high - low) / 2
            added = math.sqrt(half**2 + sum(squares[column :: len(verdict.intervals)])) - half
            intervals[name] = low - added, high + added
        return replace(verdict, intervals=intervals)

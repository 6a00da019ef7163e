"""What lab results say of one model on one instrument, and what that does to its readings."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median
from typing import NamedTuple, Self

from milkwatch_edge.bias import Bias, estimate
from milkwatch_edge.chart import Rule, broken_rules
from milkwatch_edge.config import Adjustment
from milkwatch_edge.model import Model
from milkwatch_edge.verdict import Verdict

KEPT_CHECKS = 200  # for each target
STEPS = 4  # a correction takes at least this many lab results to reach its limit
SIGNIFICANT = 1.96  # SDs of the estimate
LARGE = 2.0  # SEPs: about an interval's half-width
FEWEST_CHECKS = 3  # before a bias can be large


class Check(NamedTuple):
    """A reading's number and time, the model's raw values for it, and the lab's for the same targets."""

    number: int
    time: float
    raw: Mapping[str, float]
    lab: Mapping[str, float]


def kept(checks: Iterable[Check]) -> tuple[Check, ...]:
    """In time order, the last word on each reading, as long as it is among the latest for one of its targets."""
    latest, seen = [], Counter[str]()
    for check in sorted({c.number: c for c in checks}.values(), key=lambda c: (-c.time, -c.number)):
        seen.update(check.lab.keys())
        if any(seen[name] <= KEPT_CHECKS for name in check.lab):
            latest.append(check)
    return tuple(reversed(latest))


@dataclass(frozen=True)
class Standing:
    """One target. `errors` are after the fixed adjustment and before `correction`, which is added to values."""

    times: tuple[float, ...]
    errors: tuple[float, ...]
    bias: Bias
    rmse: float
    correction: float = 0.0

    @cached_property
    def remaining(self) -> float:
        """The bias that is left in published values, or 0 if it could be chance."""
        left = self.bias.value + self.correction
        return left if abs(left) > SIGNIFICANT * self.bias.sd else 0.0

    @cached_property
    def is_large(self) -> bool:
        sep = max(self.bias.sep, self.rmse)
        return len(self.errors) >= FEWEST_CHECKS and abs(self.remaining) > LARGE * sep

    @property
    def broken_rules(self) -> tuple[Rule, ...]:
        """Of the control chart of what would be published now, with limits from the model's held-out error."""
        return broken_rules([error + self.correction for error in self.errors], self.rmse)

    def widened(self, half_width: float) -> float:
        scatter = half_width * max(1.0, self.bias.sep / self.rmse)
        return math.hypot(scatter, SIGNIFICANT * self.bias.sd if self.correction else 0) + abs(self.remaining)


@dataclass(frozen=True)
class Feedback:
    """`checks` and the corrections are stored. The rest is worked out from them, so a late or corrected lab result
    leaves the same estimate as if it had come right and on time."""

    model: Model
    adjust: Mapping[str, Adjustment]
    limits: Mapping[str, float]
    shadow: bool = False
    checks: tuple[Check, ...] = ()
    standings: Mapping[str, Standing] = field(default_factory=dict)

    @property
    def corrections(self) -> dict[str, float]:
        return {name: each.correction for name, each in self.standings.items() if each.correction}

    def having(self, checks: Iterable[Check], corrections: Mapping[str, float]) -> Self:
        checks, standings = kept(checks), {}
        for target in self.model.card.targets:
            name, line = target.name, self._line(target.name)
            if pairs := [(c.time, line(c.raw[name]) - c.lab[name]) for c in checks if name in c.lab]:
                times, errors = zip(*pairs[-KEPT_CHECKS:], strict=True)
                rmse = target.validation.rmse * line.slope
                correction = _within(corrections.get(name, 0), self.limits.get(name, 0.0))
                standings[name] = Standing(times, errors, estimate(times, errors, rmse), rmse, correction)
        return replace(self, checks=checks, standings=standings)

    def checked(self, check: Check) -> Self:
        """With a new or corrected lab result, and each correction that it bears on a step nearer to the bias."""
        before = next((each.lab for each in self.checks if each.number == check.number), {})
        known = self.having([*self.checks, check], self.corrections)
        standings = dict(known.standings)
        for name, limit in self.limits.items():
            if (each := standings.get(name)) and check.lab.get(name) != before.get(name):
                step = _within(_within(-each.bias.likely, limit) - each.correction, limit / STEPS)
                standings[name] = replace(each, correction=each.correction + step)
        return replace(known, standings=standings)

    def readjusted(self, earlier: Mapping[str, Adjustment]) -> Self:
        """Where the fixed adjustment has changed, only as much of the correction as is still called for."""
        standings = dict(self.standings)
        for name, each in self.standings.items():
            if earlier.get(name, UNADJUSTED) != self._line(name):
                standings[name] = replace(each, correction=median((0.0, each.correction, -each.bias.likely)))
        return replace(self, standings=standings)

    def applied(self, verdict: Verdict) -> Verdict:
        """The fixed adjustment, then the correction, with intervals that allow for what is known to be left."""
        if not (verdict.values and (self.adjust or self.standings)):
            return verdict
        values, intervals, reasons = {}, {}, verdict.reasons
        for name, raw in verdict.values.items():
            line, (low, high) = self._line(name), verdict.intervals[name]
            value, below, above = line(raw), line.slope * (raw - low), line.slope * (high - raw)
            if standing := self.standings.get(name):
                value += standing.correction
                below, above = standing.widened(below), standing.widened(above)
                reasons += (f"bias:{name}",) * standing.is_large
            values[name], intervals[name] = value, (value - below, value + above)
        quality = "uncertain" if reasons else verdict.quality
        return replace(verdict, quality=quality, reasons=reasons, values=values, intervals=intervals)

    def _line(self, name: str) -> Adjustment:
        return self.adjust.get(name, UNADJUSTED)


UNADJUSTED = Adjustment()


def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)

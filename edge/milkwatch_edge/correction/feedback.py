"""What lab results say of one model on one instrument, and what that does to its readings."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from statistics import median
from typing import NamedTuple, Self

from milkwatch_edge.config import Adjustment
from milkwatch_edge.correction.bias import Bias, estimate
from milkwatch_edge.correction.control_chart import Rule, broken_rules
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import Verdict

KEPT_CHECKS = 200  # for each target
STEPS = 4  # a correction takes at least this many lab results to reach its limit
SIGNIFICANT = 1.96  # SDs of the estimate
LARGE = 2.0  # SEPs: about an interval's half-width
FEWEST_CHECKS = 3  # before a bias can be large
WILD = 4.0  # scatter, in held-out RMSEs
FEWEST_FOR_SCATTER, RECENT_FOR_SCATTER = 6, 21  # lab results


class Check(NamedTuple):
    """A reading's number and time, the model's raw values for it, and the lab's for the same targets."""

    number: int
    time: float
    raw: Mapping[str, float]
    lab: Mapping[str, float]


class OtherProduct(NamedTuple):
    """The checks of another product on the same instrument and model, and its fixed adjustment if it still has one."""

    checks: tuple[Check, ...]
    adjust: Mapping[str, Adjustment] | None


class Error(NamedTuple):
    """One target of a check: the value after the fixed adjustment, less the lab's."""

    number: int
    time: float
    value: float


def kept(checks: Iterable[Check]) -> tuple[Check, ...]:
    """The last word on each reading, as long as it is among the latest for one of its targets.

    They are in the readings' order of arrival. An instrument's clock may be wrong, so it orders nothing.
    """
    latest, seen = [], Counter[str]()
    for _, check in sorted({check.number: check for check in checks}.items(), reverse=True):
        seen.update(check.lab.keys())
        if any(seen[name] <= KEPT_CHECKS for name in check.lab):
            latest.append(check)
    return tuple(reversed(latest))


@dataclass(frozen=True)
class Standing:
    """One target. `errors` are after the fixed adjustment and before `correction`, which is added to values.

    `drift` is how far other products' results have moved since this one was last tested, or 0 if it could be chance.
    """

    times: tuple[float, ...]
    errors: tuple[float, ...]
    bias: Bias
    rmse: float
    correction: float = 0.0
    drift: float = 0.0

    @cached_property
    def remaining(self) -> float:
        """The bias that may be left in published values, or 0 if it could be chance."""
        own = self.bias.value + self.correction
        left = max(own, own + self.drift, key=abs)
        return left if abs(left) > SIGNIFICANT * self.bias.sd else 0.0

    @cached_property
    def is_large(self) -> bool:
        sep = max(self.bias.sep, self.rmse)
        return len(self.errors) >= FEWEST_CHECKS and abs(self.remaining) > LARGE * sep

    @cached_property
    def scatter(self) -> float:
        """The SEP; or, where the latest results are wild, their own SD, which the SEP follows only slowly."""
        if len(self.errors) < FEWEST_FOR_SCATTER:
            return self.bias.sep
        # Between neighbours a bias cancels. Of normal noise, half of such differences are under 0.954 SDs.
        recent = median(abs(b - a) for a, b in pairwise(self.errors[-RECENT_FOR_SCATTER:])) / 0.954
        return max(recent, self.bias.sep) if recent > WILD * self.rmse else self.bias.sep

    @property
    def is_scattered(self) -> bool:
        return self.scatter > WILD * self.rmse

    @property
    def broken_rules(self) -> tuple[Rule, ...]:
        """Of the control chart of what would be published now, with limits from the model's held-out error."""
        return broken_rules([error + self.correction for error in self.errors], self.rmse)

    def widened(self, half_width: float) -> float:
        scatter = half_width * max(1.0, self.scatter / self.rmse)
        return math.hypot(scatter, SIGNIFICANT * self.bias.sd if self.correction else 0) + abs(self.remaining)


@dataclass(frozen=True)
class Feedback:
    """What the lab has shown of one model, for one product on one instrument.

    `checks` and the corrections are stored. The rest is worked out from them, so a late or corrected lab result
    leaves the same estimate as if it had come right and on time.

    A bias is taken to be the instrument's until the lab shows otherwise. So other products' results count as this
    one's until it has `FEWEST_CHECKS` of its own. After that they can cast doubt on it, but never correct or clear it.
    """

    model: Model
    adjust: Mapping[str, Adjustment]
    limits: Mapping[str, float]
    shadow: bool = False
    checks: tuple[Check, ...] = ()
    standings: Mapping[str, Standing] = field(default_factory=dict)

    @property
    def corrections(self) -> dict[str, float]:
        return {name: each.correction for name, each in self.standings.items() if each.correction}

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        """The reasons for which no reading is good. Each is an alarm too."""
        biased = [f"bias:{name}" for name, each in self.standings.items() if each.is_large]
        scattered = [f"scatter:{name}" for name, each in self.standings.items() if each.is_scattered]
        return (*biased, *scattered)

    def having(
        self, checks: Iterable[Check], corrections: Mapping[str, float], others: Sequence[OtherProduct] = ()
    ) -> Self:
        """With these checks and corrections in place of its own."""
        checks, standings = kept(checks), {}
        for target in self.model.card.targets:
            name, line = target.name, self._line(target.name)
            own = _errors(name, checks, self.adjust)
            elsewhere = [
                _errors(name, other.checks, self.adjust if other.adjust is None else other.adjust)
                for other in others
            ]
            if own or any(elsewhere):
                correction = _within(corrections.get(name, 0), self.limits.get(name, 0.0))
                standings[name] = _standing(own, elsewhere, target.validation.rmse * line.slope, correction)
        return replace(self, checks=checks, standings=standings)

    def checked(self, checks: Iterable[Check], others: Sequence[OtherProduct] = ()) -> Self:
        """After a new or corrected lab result: each correction that it bears on is a step nearer to the bias."""
        known = self.having(checks, self.corrections, others)
        standings = dict(known.standings)
        for name, limit in self.limits.items():
            before = self.standings.get(name)
            if (each := standings.get(name)) and not (
                before and (before.times, before.errors) == (each.times, each.errors)
            ):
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
        values, intervals = {}, {}
        for name, raw in verdict.values.items():
            line, (low, high) = self._line(name), verdict.intervals[name]
            value, below, above = line(raw), line.slope * (raw - low), line.slope * (high - raw)
            if standing := self.standings.get(name):
                value += standing.correction
                below, above = standing.widened(below), standing.widened(above)
            values[name], intervals[name] = value, (value - below, value + above)
        reasons = verdict.reasons + self.doubts
        quality = "uncertain" if reasons else verdict.quality
        return replace(verdict, quality=quality, reasons=reasons, values=values, intervals=intervals)

    def _line(self, name: str) -> Adjustment:
        return self.adjust.get(name, UNADJUSTED)


UNADJUSTED = Adjustment()


def _errors(name: str, checks: Iterable[Check], adjust: Mapping[str, Adjustment]) -> list[Error]:
    line = adjust.get(name, UNADJUSTED)
    return [Error(c.number, c.time, line(c.raw[name]) - c.lab[name]) for c in checks if name in c.lab]


def _standing(own: list[Error], elsewhere: list[list[Error]], rmse: float, correction: float) -> Standing:
    """From a product's own errors, and those of each other product."""
    shared_until = own[FEWEST_CHECKS - 1].number if len(own) >= FEWEST_CHECKS else math.inf
    shared = [error for errors in elsewhere for error in errors if error.number < shared_until]
    counted = sorted(own + shared)[-KEPT_CHECKS:]
    bias = _bias(counted, rmse)
    drifts = [_drift(errors, counted[-1].number, bias, rmse) for errors in elsewhere]
    _, times, values = zip(*counted, strict=True)
    return Standing(times, values, bias, rmse, correction, drift=max(drifts, key=abs, default=0.0))


def _drift(errors: list[Error], after: int, otherwise: Bias, rmse: float) -> float:
    """How far a product's bias has moved after that reading: from its own before, or else from `otherwise`."""
    earlier = [error for error in errors if error.number <= after]
    if len(errors) - len(earlier) < FEWEST_CHECKS:
        return 0.0
    then = _bias(earlier, rmse) if len(earlier) >= FEWEST_CHECKS else otherwise
    now = _bias(errors, rmse)
    drift = now.value - then.value
    return drift if abs(drift) > SIGNIFICANT * math.hypot(now.sd, then.sd) else 0.0


def _bias(errors: list[Error], rmse: float) -> Bias:
    return estimate([error.time for error in errors], [error.value for error in errors], rmse)


def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)

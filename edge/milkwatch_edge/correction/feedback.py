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
FEWEST_FOR_SCATTER = 6  # lab results
RECENT_FOR_SCATTER = 21
UNADJUSTED = Adjustment()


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
    latest = []
    seen = Counter[str]()
    for _, check in sorted({check.number: check for check in checks}.items(), reverse=True):
        seen.update(check.lab.keys())
        if any(seen[name] <= KEPT_CHECKS for name in check.lab):
            latest.append(check)
    return tuple(reversed(latest))


@dataclass(frozen=True)
class TargetBias:
    """What the lab has shown of one target.

    `errors` are in its unit, after the fixed adjustment and before `correction`, which is added to values.
    `drift` and `wild_scatter` have what other products' results show since this one was last tested, or else 0.
    `wild_scatter` is also the SD of its own latest results if those are wild, which the SEP follows only slowly.
    """

    times: tuple[float, ...]
    errors: tuple[float, ...]
    estimate: Bias
    rmse: float
    correction: float = 0.0
    drift: float = 0.0
    wild_scatter: float = 0.0

    @cached_property
    def remaining(self) -> float:
        """The bias that may be left in published values, or 0 if it could be chance."""
        own = self.estimate.value + self.correction
        left = max(own, own + self.drift, key=abs)
        return left if abs(left) > SIGNIFICANT * self.estimate.sd else 0.0

    @cached_property
    def is_large(self) -> bool:
        sep = max(self.estimate.sep, self.rmse)
        return len(self.errors) >= FEWEST_CHECKS and abs(self.remaining) > LARGE * sep

    @property
    def scatter(self) -> float:
        return max(self.estimate.sep, self.wild_scatter)

    @property
    def is_scattered(self) -> bool:
        return self.scatter > WILD * self.rmse

    @property
    def broken_rules(self) -> tuple[Rule, ...]:
        """Of the control chart of what would be published now, with limits from the model's held-out error."""
        return broken_rules([error + self.correction for error in self.errors], self.rmse)

    def widened(self, half_width: float) -> float:
        """An interval's half-width, with the lab's scatter, the correction's own error and any bias that is left."""
        scatter = half_width * max(1.0, self.scatter / self.rmse)
        correction_error = SIGNIFICANT * self.estimate.sd if self.correction else 0
        return math.hypot(scatter, correction_error) + abs(self.remaining)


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
    biases: Mapping[str, TargetBias] = field(default_factory=dict)

    @property
    def corrections(self) -> dict[str, float]:
        return {name: each.correction for name, each in self.biases.items() if each.correction}

    @cached_property
    def doubts(self) -> tuple[str, ...]:
        """The reasons for which no reading is good. Each is an alarm too."""
        biased = [f"bias:{name}" for name, each in self.biases.items() if each.is_large]
        scattered = [f"scatter:{name}" for name, each in self.biases.items() if each.is_scattered]
        return (*biased, *scattered)

    def with_checks(
        self, checks: Iterable[Check], corrections: Mapping[str, float], others: Sequence[OtherProduct] = ()
    ) -> Self:
        """With these checks and corrections in place of its own."""
        checks = kept(checks)
        biases = {}
        for target in self.model.card.targets:
            name = target.name
            own = _errors(name, checks, self.adjust)
            elsewhere = [
                _errors(name, other.checks, self.adjust if other.adjust is None else other.adjust)
                for other in others
            ]
            if own or any(elsewhere):
                rmse = target.validation.rmse * self._adjustment(name).slope
                correction = _clip(corrections.get(name, 0), self.limits.get(name, 0.0))
                biases[name] = _target_bias(own, elsewhere, rmse, correction)
        return replace(self, checks=checks, biases=biases)

    def after_lab_result(self, checks: Iterable[Check], others: Sequence[OtherProduct] = ()) -> Self:
        """After a new or corrected lab result: each correction that it bears on is a step nearer to the bias."""
        known = self.with_checks(checks, self.corrections, others)
        biases = dict(known.biases)
        for name, limit in self.limits.items():
            before = self.biases.get(name)
            each = biases.get(name)
            if each and not (before and (before.times, before.errors) == (each.times, each.errors)):
                step = _clip(_clip(-each.estimate.likely, limit) - each.correction, limit / STEPS)
                biases[name] = replace(each, correction=each.correction + step)
        return replace(known, biases=biases)

    def readjusted(self, earlier: Mapping[str, Adjustment]) -> Self:
        """The feedback after a change of the fixed adjustment: it keeps only as much correction as is called for."""
        biases = dict(self.biases)
        for name, each in self.biases.items():
            if earlier.get(name, UNADJUSTED) != self._adjustment(name):
                biases[name] = replace(each, correction=median((0.0, each.correction, -each.estimate.likely)))
        return replace(self, biases=biases)

    def apply(self, verdict: Verdict) -> Verdict:
        """The verdict after the fixed adjustment and the correction, with intervals that allow for what is left."""
        if not (verdict.values and (self.adjust or self.biases)):
            return verdict
        values = {}
        intervals = {}
        for name, raw in verdict.values.items():
            adjustment = self._adjustment(name)
            low, high = verdict.intervals[name]
            value = adjustment(raw)
            margins = [adjustment.slope * (raw - low), adjustment.slope * (high - raw)]
            if bias := self.biases.get(name):
                value += bias.correction
                margins = [bias.widened(margin) for margin in margins]
            values[name] = value
            intervals[name] = value - margins[0], value + margins[1]
        reasons = verdict.reasons + self.doubts
        quality = "uncertain" if reasons else verdict.quality
        return replace(verdict, quality=quality, reasons=reasons, values=values, intervals=intervals)

    def _adjustment(self, name: str) -> Adjustment:
        return self.adjust.get(name, UNADJUSTED)


def _errors(name: str, checks: Iterable[Check], adjust: Mapping[str, Adjustment]) -> list[Error]:
    adjustment = adjust.get(name, UNADJUSTED)
    return [Error(c.number, c.time, adjustment(c.raw[name]) - c.lab[name]) for c in checks if name in c.lab]


def _target_bias(
    own: list[Error], elsewhere: list[list[Error]], rmse: float, correction: float
) -> TargetBias:
    """From a product's own errors, and those of each other product."""
    shared_until = own[FEWEST_CHECKS - 1].number if len(own) >= FEWEST_CHECKS else math.inf
    shared = [error for errors in elsewhere for error in errors if error.number < shared_until]
    counted = sorted(own + shared)[-KEPT_CHECKS:]
    bias = _bias(counted, rmse)
    # One or two results may be wrong, so it takes as many to clear a doubt as to show a bias.
    tested_at = own[-FEWEST_CHECKS].number if len(own) >= FEWEST_CHECKS else counted[-1].number
    drift = max((_drift(errors, tested_at, bias, rmse) for errors in elsewhere), key=abs, default=0.0)
    later = [[error for error in errors if error.number > tested_at] for errors in elsewhere]
    wild = max(_wild_scatter(errors, rmse) for errors in (counted, *later))
    _, times, values = zip(*counted, strict=True)
    return TargetBias(times, values, bias, rmse=rmse, correction=correction, drift=drift, wild_scatter=wild)


def _wild_scatter(errors: list[Error], rmse: float) -> float:
    """The SD of the latest errors if it is wild, or else 0."""
    if len(errors) < FEWEST_FOR_SCATTER:
        return 0.0
    # Between neighbours a bias cancels. Of normal noise, half of such differences are under 0.954 SDs.
    sd = median(abs(b.value - a.value) for a, b in pairwise(errors[-RECENT_FOR_SCATTER:])) / 0.954
    return sd if sd > WILD * rmse else 0.0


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


def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)

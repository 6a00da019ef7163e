"""What the recent readings add up to: their average, and their pace. Neither outlasts a restart."""

import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from milkwatch_edge.readings.judge import shows_product
from milkwatch_edge.readings.result import Result


class Average(NamedTuple):
    """An exponential average of the good readings of one product by one model. Its times are monotonic."""

    product: str | None = None
    good: Result | None = None  # the latest good reading of the present
    usable: Result | None = None  # the latest of the present that was not `bad`
    values: Mapping[str, float] = {}
    readings: int = 0  # how many are in `values`
    good_at: float = -math.inf
    usable_at: float = -math.inf
    heard_at: float = -math.inf
    flagged: int = 0  # readings since the latest good one
    reasons: tuple[str, ...] = ()  # why the latest reading was not counted

    def after(
        self, result: Result, *, late: bool, now: float, smoothing_seconds: float, silent_seconds: float
    ) -> Average:
        """The average with one more reading. Only a good one that is not `late` moves the values."""
        before = self
        if result.product != self.product and shows_product(result):
            before = Average(result.product)
        elif now - self.usable_at > silent_seconds:
            before = Average(self.product, self.good, self.usable)
        if late or result.quality != "good":
            if not late and result.quality != "bad":
                before = before._replace(usable=result, usable_at=now)
            reasons = ("late",) if late else result.reasons
            return before._replace(heard_at=now, flagged=before.flagged + 1, reasons=reasons)
        count = before.readings + 1 if before.good and before.good.model == result.model else 1
        keep = math.exp((before.good_at - now) / smoothing_seconds) if smoothing_seconds else 0.0
        keep = min(keep, 1 - 1 / count)  # the first readings count alike
        return Average(
            product=before.product,
            good=result,
            usable=result,
            values={
                name: new + keep * (before.values.get(name, new) - new) for name, new in result.values.items()
            },
            readings=count,
            good_at=now,
            usable_at=now,
            heard_at=now,
        )


class Pace:
    """How long an instrument may send nothing, from the gaps between its latest readings."""

    FIRST_SECONDS = 60.0  # until there are FEWEST_GAPS
    LEAST_SECONDS = 5.0
    FEWEST_GAPS = 3
    KEPT_GAPS = 50
    ROOM = 2.5  # times the longest gap
    LONG_GAP_MEMORY = 3.0  # a long gap counts for this many times its length, however many readings follow it

    def __init__(self) -> None:
        self.silent_seconds = self.FIRST_SECONDS
        self._gaps = deque[float](maxlen=self.KEPT_GAPS)
        self._latest: float | None = None
        self._long_gap = self._long_gap_until = 0.0

    def add(self, arrived: float) -> None:
        """A gap counts for no more than the limit, so one outage does not pass for a slow instrument."""
        if self._latest is not None:
            length = arrived - self._latest
            self._gaps.append(gap := min(length, self.silent_seconds))
            if self.ROOM * gap >= self._long_gap or arrived > self._long_gap_until:
                self._long_gap = gap
                self._long_gap_until = arrived + self.LONG_GAP_MEMORY * length
            least = self.LEAST_SECONDS if len(self._gaps) >= self.FEWEST_GAPS else self.FIRST_SECONDS
            self.silent_seconds = max(least, self.ROOM * max(self._long_gap, max(self._gaps)))
        self._latest = arrived

    def pause(self) -> None:
        """The time until the next reading says nothing of the pace, as during cleaning or a backlog."""
        self._latest = None

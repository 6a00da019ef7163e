"""One instrument while the daemon runs: it hands events to the pure functions, and their outcomes to the store.

Each attribute is replaced whole, so the web server's threads can read them at any time.
"""

import logging
import time
from collections import Counter, deque
from typing import get_args

from milkwatch_edge.correction.feedback import Feedback
from milkwatch_edge.lines import lab
from milkwatch_edge.lines.ledger import Ledger, Place
from milkwatch_edge.model.verdict import Quality, Verdict
from milkwatch_edge.mqtt.connection import Message
from milkwatch_edge.readings.assess import Assessed
from milkwatch_edge.readings.current import Current, Pace, Smoothed, current, is_late, smoothed
from milkwatch_edge.readings.notices import Switch, parse_notice
from milkwatch_edge.readings.plant import Instrument, Product
from milkwatch_edge.readings.result import Result, compact
from milkwatch_edge.readings.state import (
    STATE_FIELDS,
    ClockStepped,
    Gap,
    Reloaded,
    Spectrum,
    State,
    Switched,
    step,
)
from milkwatch_edge.store.history import Row
from milkwatch_edge.store.store import Store

log = logging.getLogger(__name__)

TREND = 300  # results kept in memory, for the status page
CLOCK_STEP_SECONDS = 1.0
OUTLYING, UNFAIR = (
    {"t2", "q"},
    {"settling", "state", "frozen"},
)  # reasons for which a lab result tests no model


class Line:
    """`feedback` is by product and model id, the shadows' too. The counters start at 0 with the daemon."""

    def __init__(self, instrument: Instrument, store: Store) -> None:
        self._store, self.name = store, instrument.name
        self.state = State.from_json(store.recall(f"state/{self.name}") or {})
        self.state = self.state._replace(since=min(self.state.since, time.time()))
        self.average, self.heard_at = Smoothed(), time.monotonic()
        self._clock = time.time() - self.heard_at  # the wall clock of `state`, less the monotonic one
        self.trend: deque[bytes] = deque(maxlen=TREND)  # as published
        self.last_received = 0.0
        self.last_good: Verdict | None = None
        self.ratios: tuple[float, float] | None = None  # the latest T² and Q over their limits
        self.readings = Counter(dict.fromkeys(get_args(Quality), 0))
        self.references = Counter(dict.fromkeys(get_args(lab.Outcome), 0))
        self.missed = self.unqueued = self.unreadable_states = self.unknown_lab_names = 0
        self._pace = Pace()
        self._logged_alarms: set[str] = set()
        self._ledger = Ledger(self.name, store)
        self._queued_on: str | None = store.recall(f"queued/{self.name}")
        if store.identity.restored and (self._queued_on or self.state.product or self.state.since):
            log.warning(
                "%s: the store is restored, so readings are uncertain until a state message", self.name
            )
            self.state = self.state._replace(in_doubt=STATE_FIELDS)
        if store.identity.restored is not False:
            self.expect_states_on(None)
        self.take(instrument)

    def take(self, instrument: Instrument) -> None:
        """Run this configuration from now on. What the lab has said of a model stays with that model."""
        self._ledger.take(instrument)
        self._store.history.use(self.name, {p.model.id: p.model.axis for p in instrument.products.values()})
        self.instrument = instrument
        self._become(step(self.state, Reloaded(instrument))[0])

    def expect_states_on(self, topic: str | None) -> None:
        """Note the topic, if any, on which the broker queues every change of state for us."""
        self._queued_on = topic
        self._store.remember(f"queued/{self.name}", topic)

    @property
    def feedback(self) -> dict[Place, Feedback]:
        return self._ledger.feedback

    @property
    def product(self) -> Product | None:
        return self.instrument.product(self.state.judged_as or self.state.product)

    @property
    def silent_seconds(self) -> float:
        """How long the instrument may send nothing before it counts as silent."""
        return self.instrument.config.silent_seconds or self._pace.silent_seconds

    @property
    def silent(self) -> bool:
        """Whether spectra are due and none has come. Outside production none is due."""
        return self.state.mode == "production" and time.monotonic() - self.heard_at > self.silent_seconds

    def current(self) -> Current:
        return current(
            self.average,
            self.state,
            self.instrument,
            alarms=self.alarms(),
            now=time.monotonic(),
            silent_seconds=self.silent_seconds,
        )

    def alarms(self) -> list[str]:
        """Those raised by readings, by the lab, and by time passing."""
        state, config = self.state, self.instrument.config
        if state.mode != "production":
            most = config.max_cleaning_seconds if state.mode == "cleaning" else config.max_idle_seconds
            return [f"long_{state.mode}"] if self._clock + time.monotonic() - state.since > most else []
        alarms = list(state.alarms)
        if (product := self.product) and (feedback := self.feedback.get((product.name, product.model.id))):
            alarms += feedback.doubts
        if self.silent:
            alarms.append("silent")
        return alarms

    def log_alarms(self) -> None:
        """Each that has been raised or cleared since the last call."""
        raised = set(self.alarms())
        for alarm in sorted(self._logged_alarms - raised):
            log.info("%s: the alarm %s is off", self.name, alarm)
        for alarm in sorted(raised - self._logged_alarms):
            log.warning("%s: the alarm %s is on", self.name, alarm)
        self._logged_alarms = raised

    def spectrum(self, message: Message, waited: bool, assessed: Assessed) -> None:
        self._follow_clock(message)
        reading, store, product = assessed.reading, self._store, assessed.reading.product
        feedback = self.feedback[product.name, product.model.id] if product else None
        event = Spectrum(
            self.instrument, store.new_uid(), message.received, waited, reading, assessed.verdict, feedback
        )
        state, outputs = step(self.state, event)
        self.heard_at = message.arrived
        self._become(state)
        if not message.qos:
            if not self.unqueued:
                log.warning(
                    "%s publishes at QoS 0, so its spectra are lost while this daemon is away", self.name
                )
            self.unqueued += 1
        for output in outputs:
            if isinstance(output, Gap):
                log.warning("%s: there is a gap in `seq`; readings were lost on the way here", self.name)
                self.missed += output.missed
            else:
                self._keep(output, assessed)
                self._show(output, is_late(output, waited), message.arrived)
        if waited or state.mode != "production":
            self._pace.pause()
        else:
            self._pace.add(message.arrived)

    def switch(self, message: Message) -> None:
        """A retained copy counts unless the PLC is known to publish at QoS 1: it can then only be the same or stale.

        An empty message is how a retained one is deleted.
        """
        if not message.payload or (message.retain and message.topic == self._queued_on):
            return
        if not message.retain:
            self.expect_states_on(message.topic if message.qos else None)
        try:
            switch = parse_notice(Switch, message.payload)
        except ValueError as error:
            log.error("%s: readings are uncertain until a readable state message: %s", self.name, error)
            switch, self.unreadable_states = None, self.unreadable_states + 1
        self._follow_clock(message)
        state, _ = step(self.state, Switched(switch, message.received))
        if (state.mode, state.product) != (self.state.mode, self.state.product):
            log.info("%s: %s, product %r", self.name, state.mode, state.product)
            self.average, self.heard_at = Smoothed(), message.arrived
            self.last_good = self.ratios = None
        if state.mode != self.state.mode:
            self._pace.pause()
        self._become(state)

    def reference(self, message: Message) -> None:
        history = self._store.history
        match = lab.match(message.payload, self.instrument, history, message.received)
        self.references[match.outcome] += 1
        if match.detail:
            history.audit(self.name, f"lab result {match.outcome}", match.detail, "lab_notes")
            log.info("%s: a lab result is %s: %r", self.name, match.outcome, match.detail)
        if match.unknown:
            names = ", ".join(map(repr, match.unknown))[:300]
            detail = f"{names} is not among the targets, {', '.join(self.instrument.targets)}"
            history.audit(self.name, "lab name unknown", detail, "lab_notes")
            log.warning("%s: the lab's %s; it is kept for export only", self.name, detail)
            self.unknown_lab_names += len(match.unknown)
        if row := match.row:
            history.add(row)
            self._ledger.enter(row)

    def _follow_clock(self, message: Message) -> None:
        """A clock that is set must not end the settling after a cleaning, nor draw it out."""
        if abs(leap := message.received - message.arrived - self._clock) > CLOCK_STEP_SECONDS:
            self._clock += leap
            self._become(step(self.state, ClockStepped(leap))[0])

    def _become(self, state: State) -> None:
        before, self.state = self.state, state
        self._store.remember(f"state/{self.name}", state)
        if state.alarms != before.alarms:
            self.log_alarms()

    def _keep(self, result: Result, assessed: Assessed) -> None:
        reading, verdict = result.reading, result.verdict
        history, encoded = self._store.history, result.encode()
        self._store.post(self.instrument.topics.result, encoded)
        product = reading.product
        fair = UNFAIR.isdisjoint(verdict.reasons)
        row = Row(
            history.last + 1,
            self.name,
            result.uid,
            reading.id,
            result.received if reading.time is None else reading.time,
            result.received,
            product.name if product else None,
            product.model.id if product else None,
            encoded,
            compact(_scores(assessed) if fair else {}),
        )
        spectrum = reading.spectrum
        history.add(row, None if verdict.quality == "bad" or isinstance(spectrum, Verdict) else spectrum)
        self.trend.append(encoded)
        self.last_received = result.received
        self.readings[verdict.quality] += 1

    def _show(self, result: Result, late: bool, arrived: float) -> None:
        """Update what stands for the present, which a backlog never does."""
        self.average = smoothed(
            self.average, result, late=late, now=arrived, silent_seconds=self.silent_seconds
        )
        verdict, product = result.verdict, result.reading.product
        if late:
            return
        if verdict.quality == "good":
            self.last_good = verdict
        if product and verdict.t2 is not None and verdict.q is not None:
            limits = product.model.card.limits
            self.ratios = verdict.t2 / limits.t2, verdict.q / limits.q


def _scores(assessed: Assessed) -> dict[str, object]:
    """Each model's raw values, unless its monitor flagged the spectrum: that error would say nothing of its bias."""
    scores: dict[str, object] = {}
    if product := assessed.reading.product:
        for model, verdict in ((product.shadow, assessed.shadow), (product.model, assessed.verdict)):
            if model and verdict and verdict.values and OUTLYING.isdisjoint(verdict.reasons):
                scores[model.id] = verdict.values
    return scores

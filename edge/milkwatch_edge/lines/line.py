"""The lines while the daemon runs. They hand each event to the pure functions, and its outcome to the store."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import cast, get_args

from milkwatch_edge.lines.lab_results import Outcome, match
from milkwatch_edge.lines.ledger import Ledger
from milkwatch_edge.lines.snapshot import LineSnapshot, is_late
from milkwatch_edge.model.verdict import Quality
from milkwatch_edge.readings.assess import Assessment, assess
from milkwatch_edge.readings.average import Average, Pace
from milkwatch_edge.readings.drift import Drift
from milkwatch_edge.readings.events import STATE_FIELDS, Arrival, Event, LabResult, Spectrum, StateChange
from milkwatch_edge.readings.instrument import Instrument
from milkwatch_edge.readings.judge import judge_reading, missed_before
from milkwatch_edge.readings.result import Result
from milkwatch_edge.readings.state import State
from milkwatch_edge.store.history import Record
from milkwatch_edge.store.schema import StoreError
from milkwatch_edge.store.store import Store

log = logging.getLogger(__name__)

RECENT_READINGS = 300  # for the status page's trends
CLOCK_STEP_SECONDS = 1.0
# A lab result says nothing of a model's bias if the model's own monitor flagged the spectrum, or the line did.
OUTLYING = {"t2", "q"}
NO_FAIR_TEST = {"settling", "state", "frozen"}


class Lines:
    """Every instrument's line. `snapshots` is replaced whole after each change."""

    def __init__(self, instruments: Mapping[str, Instrument], store: Store) -> None:
        self._store = store
        self._lines: dict[str, Line] = {}
        self.reconfigure(instruments)

    def reconfigure(self, instruments: Mapping[str, Instrument]) -> None:
        """Run these instruments from now on. One that keeps its name keeps its state."""
        for name in instruments.keys() & self._lines.keys():
            self._lines[name].reconfigure(instruments[name])
        kept = self._lines
        self._lines = {name: kept.get(name) or Line(each, self._store) for name, each in instruments.items()}
        self.snapshots = {name: line.snapshot() for name, line in self._lines.items()}

    def handle(self, events: list[Event]) -> list[Record]:
        """Apply events in their order, with each run of spectra assessed together. Gives the new readings."""
        records = []
        for kind, run in groupby(events, type):
            if kind is Spectrum:
                records += self._add_spectra(cast("list[Spectrum]", list(run)))
            else:
                for event in run:
                    self._apply(event)
        if events:
            changed = {event.instrument for event in events}
            self.snapshots = self.snapshots | {name: self._lines[name].snapshot() for name in changed}
        return records

    def log_alarms(self, now: float) -> None:
        """Log each alarm that has been raised or cleared since the last call."""
        for name, line in self._lines.items():
            line.log_alarms(self.snapshots[name].alarms(now))

    def _add_spectra(self, spectra: list[Spectrum]) -> list[Record]:
        lines = [self._lines[spectrum.instrument] for spectrum in spectra]
        batch = [(line.instrument, line.state, each) for line, each in zip(lines, spectra, strict=True)]
        return [line.add_reading(each) for line, each in zip(lines, assess(batch), strict=True)]

    def _apply(self, event: Event) -> None:
        line = self._lines[event.instrument]
        try:
            if isinstance(event, StateChange):
                line.change_state(event)
            elif isinstance(event, LabResult):
                line.add_lab_result(event)
        except StoreError:  # no fault of the event, which its input must bring again
            raise
        except Exception:  # it would meet the same event after every restart
            log.exception("%s: cannot use a %s", line.name, type(event).__name__)


class Line:
    """One instrument: its state, its lab feedback and its recent readings."""

    def __init__(self, instrument: Instrument, store: Store) -> None:
        self.name = instrument.name
        self._store = store
        state = State.from_json(store.get(f"state/{self.name}") or {})
        self.state = state._replace(since=min(state.since, time.time()))
        if store.restored and state.has_plc:
            log.warning(
                "%s: the store is restored, so readings are uncertain until a state message", self.name
            )
            self.state = self.state._replace(in_doubt=STATE_FIELDS)
        self._ledger = Ledger(self.name, store)
        self._average = Average()
        self._pace = Pace()
        self._drift: dict[str, Drift] = {}  # by the model's id
        self._latest: Result | None = None
        self._recent = deque[int](maxlen=RECENT_READINGS)
        self._heard_at = time.monotonic()
        self._clock_offset = time.time() - self._heard_at
        self._logged_alarms: set[str] = set()
        self._readings = dict.fromkeys(get_args(Quality), 0)
        self._lab_results = dict.fromkeys(get_args(Outcome), 0)
        self._missed_readings = self._unreadable_states = self._unknown_lab_names = 0
        self.reconfigure(instrument)

    def reconfigure(self, instrument: Instrument) -> None:
        """Run this configuration from now on. What the lab has shown of a model stays with that model."""
        self.instrument = instrument
        self._ledger.reconfigure(instrument)
        models = [product.model for product in instrument.products.values()]
        self._drift = {
            model.id: self._drift.get(model.id) or Drift.none(model.card.disturbances)
            for model in models
            if model.card.disturbances
        }
        self._store.history.set_axes(self.name, {model.id: model.axis for model in models})
        refusals = {name: count for name, count in self.state.refusals.items() if name in instrument.targets}
        state = self.state.specified_by(instrument.product(self.state.present_product))
        self._set_state(state._replace(refusals=refusals))

    def snapshot(self) -> LineSnapshot:
        return LineSnapshot(
            instrument=self.instrument,
            state=self.state,
            average=self._average,
            feedback=self._ledger.feedback,
            drift=self._drift.copy(),
            latest=self._latest,
            recent=tuple(self._recent),
            heard_at=self._heard_at,
            silent_seconds=self._silent_seconds,
            clock_offset=self._clock_offset,
            readings=self._readings.copy(),
            lab_results=self._lab_results.copy(),
            missed_readings=self._missed_readings,
            unreadable_states=self._unreadable_states,
            unknown_lab_names=self._unknown_lab_names,
        )

    def add_reading(self, assessment: Assessment) -> Record:
        """Judge an assessed spectrum, and add it to the history."""
        arrival = assessment.spectrum.arrival
        product = assessment.product
        self._follow_clock(arrival)
        if missed := missed_before(assessment.spectrum, self.state):
            log.warning("%s: there is a gap in `seq`; readings were lost on the way here", self.name)
            self._missed_readings += missed
        if product and assessment.verdict.disturbances:
            drift = self._drift[product.model.id]
            if not self.state.cleaned:
                self._drift[product.model.id] = drift.after(assessment.verdict)
            assessment.verdict = drift.widened(assessment.verdict)
        feedback = self._ledger.feedback[product.name, product.model.id] if product else None
        result, state = judge_reading(
            assessment, self.state, instrument=self.instrument, feedback=feedback, uid=self._store.new_uid()
        )
        self._set_state(state)
        history = self._store.history
        record = Record(
            number=history.last + 1,
            result=result,
            json=result.to_json(),
            product=product.name if product else None,
            scores=_scores(assessment) if NO_FAIR_TEST.isdisjoint(result.reasons) else {},
        )
        history.add(record, None if result.quality == "bad" else assessment.aligned)
        self._follow(record, arrival)
        return record

    def change_state(self, change: StateChange) -> None:
        if change.error:
            log.error("%s: cannot read a state message: %s", self.name, change.error)
            self._unreadable_states += 1
        self._follow_clock(change.arrival)
        state = self.state.after_change(change)
        if (state.mode, state.product) != (self.state.mode, self.state.product):
            log.info("%s: %s, product %r", self.name, state.mode, state.product)
            self._average = Average()
            self._heard_at = change.arrival.monotonic
        if state.mode != self.state.mode:
            self._pace.pause()
        self._set_state(state)

    def add_lab_result(self, lab_result: LabResult) -> None:
        history = self._store.history
        found = match(lab_result, self.instrument, history)
        self._lab_results[found.outcome] += 1
        if found.detail:
            history.audit(self.name, f"lab result {found.outcome}", found.detail, "lab_notes")
            log.info("%s: a lab result is %s: %r", self.name, found.outcome, found.detail)
        if found.unknown:
            names = ", ".join(map(repr, found.unknown))[:300]
            detail = f"{names} is not among the targets, {', '.join(self.instrument.targets)}"
            history.audit(self.name, "lab name unknown", detail, "lab_notes")
            log.warning("%s: the lab's %s; it is kept for export only", self.name, detail)
            self._unknown_lab_names += len(found.unknown)
        self._set_state(self.state.after_lab_result(found.contradicts))
        if found.record:
            history.add(found.record)
            self._ledger.add(found.record)

    def log_alarms(self, alarms: Iterable[str]) -> None:
        raised = set(alarms)
        for alarm in sorted(self._logged_alarms - raised):
            log.info("%s: the alarm %s is off", self.name, alarm)
        for alarm in sorted(raised - self._logged_alarms):
            log.warning("%s: the alarm %s is on", self.name, alarm)
        self._logged_alarms = raised

    @property
    def _silent_seconds(self) -> float:
        return self.instrument.config.silent_seconds or self._pace.silent_seconds

    def _follow(self, record: Record, arrival: Arrival) -> None:
        """Bring what is kept in memory up to date with a new reading."""
        self._latest = result = record.result
        self._recent.append(record.number)
        self._readings[result.quality] += 1
        self._heard_at = arrival.monotonic
        self._average = self._average.after(
            result,
            late=arrival.waited or is_late(result, self.instrument),
            now=arrival.monotonic,
            smoothing_seconds=self.instrument.config.smoothing_seconds,
            silent_seconds=self._silent_seconds,
        )
        if arrival.waited or self.state.mode != "production":
            self._pace.pause()
        else:
            self._pace.add(arrival.monotonic)

    def _follow_clock(self, arrival: Arrival) -> None:
        """A clock that is set must not end the settling after a cleaning, nor draw it out."""
        step = arrival.time - arrival.monotonic - self._clock_offset
        if abs(step) > CLOCK_STEP_SECONDS:
            self._clock_offset += step
            if self.state.since:
                self._set_state(self.state._replace(since=self.state.since + step))

    def _set_state(self, state: State) -> None:
        if state.alarms != self.state.alarms:  # at once, since in a backlog one may last less than a cycle
            self.log_alarms(self._logged_alarms.difference(self.state.alarms).union(state.alarms))
        self.state = state
        self._store.put(f"state/{self.name}", state)


def _scores(assessment: Assessment) -> dict[str, Mapping[str, float]]:
    """The raw values of each model that a lab result for this reading would test, by the model's id."""
    scores = {}
    if product := assessment.product:
        for model, verdict in ((product.shadow, assessment.shadow), (product.model, assessment.verdict)):
            if model and verdict and verdict.values and OUTLYING.isdisjoint(verdict.reasons):
                scores[model.id] = verdict.values
    return scores

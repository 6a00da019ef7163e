"""Matching a lab result: finding its reading, and refusing values that the milk cannot have had."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import orjson

from milkwatch_edge.formats.cells import key
from milkwatch_edge.formats.times import format_time
from milkwatch_edge.model.card import Target
from milkwatch_edge.readings.events import MOST_LAB_VALUES, LabResult
from milkwatch_edge.readings.instrument import Instrument
from milkwatch_edge.store.history import History, Record

# `flagged`: stored with its reading, but it tests no model: the reading is no fair test, or it names no target.
Outcome = Literal[
    "matched", "corrected", "repeated", "flagged", "unmatched", "ambiguous", "malformed", "impossible"
]
SAME_TIME = 0.001
UNIT_FACTOR = 5.0  # a value this many times its reading, or less by as much, is in another unit
ZERO_RMSES = 6.0  # a reading this far above zero is not of milk that has none


@dataclass(frozen=True)
class Match:
    """What became of a lab result.

    `record` holds the lab's values, where they are new, and `unknown` those of their names that no model has.
    `contradicts` has each tested target whose value looks like a real measurement, and whether it was refused.
    """

    outcome: Outcome
    detail: str = ""
    record: Record | None = None
    unknown: tuple[str, ...] = ()
    contradicts: Mapping[str, bool] = field(default_factory=dict)


def match(lab_result: LabResult, instrument: Instrument, history: History) -> Match:
    """What a lab result changes. The history is only read."""
    if lab_result.error:
        return Match("malformed", lab_result.error)
    records = _candidates(lab_result, instrument, history)
    if len(records) != 1:
        return Match("ambiguous" if records else "unmatched", _describe(lab_result))
    (record,) = records
    targets = _targets(instrument, record.product)
    before = dict(record.lab)
    spelled = {key(name): name for name in (*instrument.columns, *before)}
    given = {spelled.get(key(name), name): value for name, value in lab_result.values.items()}
    refused = _refusals(given, targets, record.result.values)
    contradicts = {}
    for name, value in given.items():
        predicted = record.scores.get(record.result.model or "", {}).get(name)
        if value and predicted and 1 / UNIT_FACTOR < value / predicted < UNIT_FACTOR:
            contradicts[name] = name in refused
    given = {name: value for name, value in given.items() if name not in refused}
    after = {name: value for name, value in (before | given).items() if value is not None}
    if len(after) > MOST_LAB_VALUES:
        return Match("malformed", f"{record.result.uid} would have over {MOST_LAB_VALUES} lab values")

    notes = list(refused.values())
    corrects = not before.items() <= after.items()
    if corrects:
        notes.append(f"{before} is now {after}")
    scored = {key(name) for raw in record.scores.values() for name in raw}
    outcome: Outcome
    if refused:
        outcome = "impossible"
    elif corrects:
        outcome = "corrected"
    elif after == before:
        outcome = "repeated"
    else:
        outcome = "matched" if scored & set(map(key, given)) else "flagged"
    return Match(
        outcome,
        detail=f"{record.result.uid}: {'; '.join(notes)}"[:500] if notes else "",
        record=None if after == before else record._replace(lab=after),
        unknown=tuple(name for name in after if name not in before and key(name) not in targets),
        contradicts=contradicts,
    )


def _targets(instrument: Instrument, product: str | None) -> dict[str, Target]:
    """Those of all the instrument's models, by `key`. Where several have one, that of the product's own model."""
    products = sorted(instrument.products.values(), key=lambda each: each.name == product)
    models = [model for each in products for model in (each.shadow, each.model) if model]
    return {key(target.name): target for model in models for target in model.card.targets}


def _refusals(
    given: Mapping[str, float | None], targets: Mapping[str, Target], published: Mapping[str, float]
) -> dict[str, str]:
    """The lab values that the milk cannot have had, each with the reason."""
    predicted = {key(name): value for name, value in published.items()}
    refused = {}
    for name, value in given.items():
        if value is not None and (target := targets.get(key(name))):
            reading = predicted.get(key(name), target.minimum)
            low, high = _possible(target, reading)
            if value == 0 and target.minimum > 0 and reading > ZERO_RMSES * target.validation.rmse:
                refused[name] = f"{name} is 0; send nothing for a result that is pending"
            elif not low <= value <= high:
                refused[name] = (
                    f"{name} of {value:g} is not within {low:.4g} to {high:.4g}, which the model's range allows; "
                    "is it in another unit?"
                )
    return refused


def _possible(target: Target, predicted: float) -> tuple[float, float]:
    """The calibrated range, stretched to the reading's own value, and by its own width on each side.

    What was always well above zero keeps half of its least value.
    """
    least = min(target.minimum, predicted)
    width = target.maximum - target.minimum
    low = least - width
    if least > 0:
        low = max(low, least / 2)
    noise = 3 * target.validation.rmse
    return low - noise, max(target.maximum, predicted) + width + noise


def _candidates(lab_result: LabResult, instrument: Instrument, history: History) -> list[Record]:
    """The readings that fit. Among several within the window, the exact time decides."""
    find = partial(history.find, instrument.name)
    if lab_result.uid:
        return find(uid=lab_result.uid)
    if (time := lab_result.time) is None:
        return find(label=lab_result.id)
    window = instrument.config.reference_window_seconds
    exact = find(label=lab_result.id, span=(time - SAME_TIME, time + SAME_TIME))
    return exact or find(label=lab_result.id, span=(time - window, time + window))


def _describe(lab_result: LabResult) -> str:
    time = None if lab_result.time is None else format_time(lab_result.time)
    fields = {"uid": lab_result.uid, "id": lab_result.id, "time": time, "values": lab_result.values}
    return orjson.dumps({name: value for name, value in fields.items() if value}).decode()[:500]

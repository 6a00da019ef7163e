"""Finding the reading that a lab result belongs to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import orjson

from milkwatch_edge.config import InstrumentConfig
from milkwatch_edge.formats.cells import key
from milkwatch_edge.formats.times import parse_time
from milkwatch_edge.model.card import Target
from milkwatch_edge.readings.notices import MOST_LAB_VALUES, Reference, parse_notice
from milkwatch_edge.readings.plant import Instrument
from milkwatch_edge.store.history import History, Row

# `flagged`: stored with its reading, but it tests no model: the reading is no fair test, or it names no target.
Outcome = Literal[
    "matched", "corrected", "repeated", "flagged", "unmatched", "ambiguous", "malformed", "impossible"
]
SAME_TIME = 0.001


@dataclass(frozen=True)
class Match:
    """What became of a lab result.

    `row` holds the lab's values, where they are new, and `unknown` those of their names that no model has.
    """

    outcome: Outcome
    detail: str = ""
    row: Row | None = None
    unknown: tuple[str, ...] = ()


def match(payload: bytes, instrument: Instrument, history: History, now: float) -> Match:
    try:
        reference = parse_notice(Reference, payload)
        rows = _candidates(reference, instrument.config, history, now)
    except ValueError as error:
        return Match("malformed", str(error))
    if len(rows) != 1:
        return Match("ambiguous" if rows else "unmatched", reference.model_dump_json(exclude_none=True)[:500])
    (row,) = rows
    targets = _targets(instrument, row.product)
    before = orjson.loads(row.lab or b"{}")
    spelled = {key(name): name for name in (*instrument.outputs, *before)}
    given = {spelled.get(key(name), name): value for name, value in reference.values.items()}
    refused = _refusals(given, targets, orjson.loads(row.result)["values"])
    given = {name: value for name, value in given.items() if name not in refused}
    after = {name: value for name, value in (before | given).items() if value is not None}
    if len(after) > MOST_LAB_VALUES:
        return Match("malformed", f"{row.uid} would have over {MOST_LAB_VALUES} lab values")

    notes = list(refused.values())
    corrects = not before.items() <= after.items()
    if corrects:
        notes.append(f"{before} is now {after}")
    scored = {key(name) for raw in orjson.loads(row.scores).values() for name in raw}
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
        detail=f"{row.uid}: {'; '.join(notes)}"[:500] if notes else "",
        row=None if after == before else row._replace(lab=orjson.dumps(after) if after else None),
        unknown=tuple(name for name in after if name not in before and key(name) not in targets),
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
            low, high = _possible(target, predicted.get(key(name), target.minimum))
            if not low <= value <= high:
                refused[name] = (
                    f"{name} of {value:g} is not within {low:.4g} to {high:.4g}, which the model's range allows; "
                    "is it in another unit, or does it stand for a result that is pending?"
                )
    return refused


def _possible(target: Target, predicted: float) -> tuple[float, float]:
    """The calibrated range, stretched to the reading's own value, and by its own width on each side.

    What was always well above zero keeps half of its least value, so that a 0 for "pending" is outside.
    """
    least, most = min(target.minimum, predicted), max(target.maximum, predicted)
    width = target.maximum - target.minimum
    low = least - width
    if least > 0:
        low = max(low, least / 2)
    noise = 3 * target.validation.rmse
    return low - noise, most + width + noise


def _candidates(reference: Reference, config: InstrumentConfig, history: History, now: float) -> list[Row]:
    """By uid; or by id and time, as far as they are given. Among several in the window, the exact time decides."""
    if reference.uid or reference.time is None:
        return history.find(config.name, reference.uid, None if reference.uid else reference.id, None)
    time = parse_time(reference.time, config.timezone, now)
    exact, near = (
        history.find(config.name, None, reference.id, (time - window, time + window))
        for window in (SAME_TIME, config.reference_window_seconds)
    )
    return exact or near

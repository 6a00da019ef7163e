"""Finding the reading that a lab result belongs to."""

from dataclasses import dataclass
from typing import Literal

import orjson

from milkwatch_edge.cells import key
from milkwatch_edge.config import InstrumentConfig
from milkwatch_edge.history import History, Row
from milkwatch_edge.notices import MOST_LAB_VALUES, Reference, parse_notice
from milkwatch_edge.times import parse_time

# `flagged`: stored with its reading, but it tests no model: the reading is no fair test, or it names no target.
Outcome = Literal["matched", "corrected", "repeated", "flagged", "unmatched", "ambiguous", "malformed"]
SAME_TIME = 0.001


@dataclass(frozen=True)
class Match:
    """`row` holds the lab's values, where they are new."""

    outcome: Outcome
    detail: str = ""
    row: Row | None = None


def match(
    payload: bytes, config: InstrumentConfig, targets: tuple[str, ...], history: History, now: float
) -> Match:
    try:
        reference = parse_notice(Reference, payload)
        rows = _candidates(reference, config, history, now)
    except ValueError as error:
        return Match("malformed", str(error))
    if len(rows) != 1:
        return Match("ambiguous" if rows else "unmatched", reference.model_dump_json(exclude_none=True)[:500])
    before = orjson.loads(rows[0].lab or b"{}")
    spelled = {key(name): name for name in (*targets, *before)}
    given = {spelled.get(key(name), name): value for name, value in reference.values.items()}
    after = {name: value for name, value in (before | given).items() if value is not None}
    if after == before:
        return Match("repeated")
    if len(after) > MOST_LAB_VALUES:
        return Match("malformed", f"{rows[0].uid} would have over {MOST_LAB_VALUES} lab values")
    row = rows[0]._replace(lab=orjson.dumps(after) if after else None)
    if not before.items() <= after.items():
        return Match("corrected", f"{row.uid}: {before} is now {after}"[:500], row)
    scored = {key(name) for raw in orjson.loads(row.scores).values() for name in raw}
    return Match("matched" if scored & set(map(key, given)) else "flagged", row=row)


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

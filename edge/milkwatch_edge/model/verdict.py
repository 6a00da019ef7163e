"""The rule that turns a model's outputs into a verdict. The lab's `predict` and the daemon both use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.card import Card, Classes
from milkwatch_edge.model.causes import likeliest_cause

Quality = Literal["good", "uncertain", "bad"]
Band = tuple[float, float]

UNKNOWN = "unknown"  # written in place of a class
BANDS_NAMED = 3
LARGEST = 1e30  # no instrument sends this, and its powers would overflow inside a model
# A reading is implausible, and has no value, where a target is beyond its calibrated range by more than the
# target's own size, or where T² or Q is this many times its limit: a thousand times as far out as the limit is.
IMPLAUSIBLE_RATIO = 1e6


@dataclass(frozen=True, slots=True)
class Classification:
    """`label` is the likeliest class, or None if the spectrum is unknown. `probability` is the likeliest one's."""

    label: str | None
    probability: float
    probabilities: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Verdict:
    """The result for one spectrum. Every number is finite; a `bad` verdict has none, and `detail` says why.

    `bands` are the stretches of the axis that contributed most to a `q` or `t2` flag, largest first.
    `cause` is the likeliest one of such a flag, as a key of CAUSES, and `detail` then has it in words.
    `disturbances` has the estimated size of each of the card's, and `errors` is the model's output of that name.
    """

    quality: Quality
    reasons: tuple[str, ...] = ()
    values: Mapping[str, float] = field(default_factory=dict)
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    t2: float | None = None
    q: float | None = None
    bands: tuple[Band, ...] = ()
    detail: str | None = None
    classification: Classification | None = None
    cause: str | None = None
    disturbances: Sequence[float] = ()
    errors: Sequence[float] = ()


def bad(reason: str, detail: str) -> Verdict:
    return Verdict("bad", (reason,), detail=detail)


def refusals(spectra: Floats) -> dict[int, Verdict]:
    """A `bad` verdict for each row of [N, channels] that is flat or not finite, by row number."""
    low = spectra.min(axis=1)
    high = spectra.max(axis=1)
    size = np.maximum(np.abs(low), np.abs(high))
    refused = {}
    with np.errstate(invalid="ignore", over="ignore"):
        for row in np.flatnonzero(~((size < LARGEST) & (high - low > 1e-9 * size))).tolist():
            if size[row] < LARGEST:
                refused[row] = bad("flat", "every channel has the same value")
            else:
                refused[row] = bad("non_finite", "the spectrum holds NaN, infinity or a value beyond 1e30")
    return refused


def judge(card: Card, outputs: Mapping[str, Floats]) -> list[Verdict]:
    """One verdict for each row of the model's outputs."""
    checked = [output for name, output in outputs.items() if name != "residuals"]  # Q is their sum of squares
    finite = np.all(np.isfinite(np.column_stack(checked)), axis=1).tolist()
    none = np.empty((len(outputs["t2"]), 0))
    columns = (
        outputs.get(name, none).tolist()
        for name in ("t2", "q", "values", "low", "high", "disturbances", "errors")
    )
    limits = card.limits
    ranges = [(target.name, target.minimum, target.maximum) for target in card.targets]
    verdicts = []
    for row, (t2, q, numbers, lows, highs, sizes, errors) in enumerate(zip(*columns, strict=True)):
        if not finite[row]:
            verdicts.append(bad("non_finite", "the model gives no finite answer for this spectrum"))
            continue
        reasons = []
        if t2 > limits.t2:
            reasons.append("t2")
        if q > limits.q:
            reasons.append("q")
        bands: tuple[Band, ...] = ()
        cause = None
        if reasons:
            worst = "q_bands" if q / limits.q >= t2 / limits.t2 else "t2_bands"
            bands = _leading_bands(limits.bands, outputs[worst][row])
            if sizes:
                cause = likeliest_cause(
                    card, *(outputs[name][row] for name in ("disturbances", "matches", "residuals"))
                )
        values = {}
        intervals = {}
        for (name, least, most), value, low, high in zip(ranges, numbers, lows, highs, strict=True):
            values[name] = value
            intervals[name] = low, high
            margin = (high - low) / 2
            if not least - margin <= value <= most + margin:
                reasons.append(f"range:{name}")
        if reasons and (why := _implausibility(card, values, t2, q)):
            advice = "check that the instrument sends the signal that the model was trained on"
            verdicts.append(bad("implausible", f"{why}; {advice}"))
            continue
        found = _classified(card.classes, outputs, row) if card.classes else None
        if found and found.label is None:
            reasons.append("unknown_class")
        quality: Quality = "uncertain" if reasons else "good"
        verdicts.append(
            Verdict(
                quality,
                tuple(reasons),
                values,
                intervals,
                t2=t2,
                q=q,
                bands=bands,
                classification=found,
                detail=cause.words if cause else None,
                cause=cause.name if cause else None,
                disturbances=sizes,
                errors=errors,
            )
        )
    return verdicts


def _implausibility(card: Card, values: Mapping[str, float], t2: float, q: float) -> str | None:
    """Why the reading is too far beyond its limits to have a value, or None if it is not."""
    for target in card.targets:
        size = max(target.maximum - target.minimum, abs(target.minimum), abs(target.maximum))
        if not target.minimum - size <= values[target.name] <= target.maximum + size:
            return f"{target.name} would be far beyond its calibrated {target.minimum:.4g} to {target.maximum:.4g}"
    if t2 > IMPLAUSIBLE_RATIO * card.limits.t2 or q > IMPLAUSIBLE_RATIO * card.limits.q:
        return "the spectrum is nothing like those of the calibration"
    return None


def _classified(classes: Classes, outputs: Mapping[str, Floats], row: int) -> Classification:
    shares = dict(zip(classes.labels, outputs["probabilities"][row].tolist(), strict=True))
    label = max(shares, key=shares.__getitem__)
    known = shares[label] >= classes.threshold and outputs["novelty"][row] <= 1
    return Classification(label if known else None, shares[label], shares)


def _leading_bands(bands: tuple[Band, ...], shares: Floats) -> tuple[Band, ...]:
    """The largest contributors, without those under a quarter of the first."""
    order = np.argsort(-shares)[:BANDS_NAMED]
    return tuple(bands[i] for i in order if shares[i] >= shares[order[0]] / 4)

"""The parts that several reports share: the flagged spectra, and the record of the model and its data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tomli_w

from milkwatch import columns
from milkwatch.data.spectra import Spectra, data_hash
from milkwatch.report import residuals
from milkwatch.report.page import Block, Finding, Listing, Section, Table
from milkwatch.report.spectra import UNITS, evenly_spaced, raw_chart, readable
from milkwatch_edge.model.card import Axis, Card
from milkwatch_edge.model.causes import CAUSES
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import Verdict

MEANINGS = {
    "t2": "T² over its limit",
    "q": "Q over its limit",
    "unknown_class": "unknown class",
    "non_finite": "unreadable",
}


def _meaning(reason: str) -> str:
    kind, _, target = reason.partition(":")
    return f"{target} outside the calibrated range" if kind == "range" else MEANINGS.get(reason, reason)


def why_flagged(verdict: Verdict, card: Card) -> str:
    """A verdict's cause and what to do; or else its reasons, and the bands of the axis that contributed most."""
    text = verdict.detail or "; ".join(map(_meaning, verdict.reasons))
    bands = ", ".join(f"{start:.4g}–{end:.4g}" for start, end in verdict.bands)
    if verdict.cause:
        return f"{text}. {CAUSES[verdict.cause][1].removesuffix('.')}"
    return f"{text}; mostly at {bands} {UNITS.get(card.axis.unit or '', '')}".rstrip() if bands else text


def quality_finding(verdicts: Sequence[Verdict], card: Card) -> Finding:
    """How many spectra are good, uncertain and bad, and why."""
    counts = Counter(verdict.quality for verdict in verdicts)
    headline = ", ".join(f"{counts[name]:,} {name}" for name in ("good", "uncertain", "bad") if counts[name])
    if counts["good"] == len(verdicts):
        return Finding("Spectra", "good", headline, "All within what the model knows.")
    reasons = Counter(reason for verdict in verdicts for reason in verdict.reasons)
    listed = ", ".join(f"{_meaning(reason)} ({count:,})" for reason, count in reasons.most_common())
    detail = f"Flagged: {why_flagged(verdicts[0], card) if len(verdicts) == 1 else listed}."
    return Finding("Spectra", "caution" if counts["good"] else "poor", headline, detail)


def outlier_section(card: Card, spectra: Spectra, verdicts: Sequence[Verdict]) -> Section:
    """T² and Q, a few good and a few flagged spectra, and a table of the flagged rows."""
    flagged = residuals.flagged(verdicts)
    good = readable(spectra.values, evenly_spaced(np.flatnonzero(~flagged)))
    others = readable(spectra.values, evenly_spaced(np.flatnonzero(flagged), most=4))
    unit, signal = spectra.unit or card.axis.unit, spectra.signal or card.axis.signal
    axis = Axis(values=tuple(spectra.axis), unit=unit, signal=signal)
    statistics = np.array([(verdict.t2, verdict.q) for verdict in verdicts], dtype=np.float64).reshape(-1, 2)
    labels = f"Good ({len(good)} shown)", f"Flagged ({len(others)} shown)"
    raw = raw_chart(axis, good, others, labels=labels, wide=True)
    blocks: list[Block] = [residuals.monitor_chart(card.limits, statistics), raw]
    names = columns.samples(spectra)
    if indices := np.flatnonzero(flagged).tolist():
        rows = [(i + 1, names[i], verdicts[i].quality, why_flagged(verdicts[i], card)) for i in indices]
        header = ("Row", "Sample", "Quality", "Why")
        blocks.append(Table("Flagged", header, rows, rest="milkwatch predict lists them all."))
    return Section("Spectra and outliers", blocks)


def axis_text(card: Card) -> str:
    values = card.axis.values
    unit = UNITS.get(card.axis.unit or "", "")
    return f"{len(values):,} channels, {values[0]:g} to {values[-1]:g} {unit}".rstrip()


def simulation_warnings(card: Card, spectra: Spectra) -> list[str]:
    if card.training.simulated:
        return ["The model was trained on simulated spectra, so it is not for real milk."]
    return ["These spectra are simulated."] if spectra.simulated else []


def recipe_listing(title: str, recipe: Mapping[str, Any]) -> Listing:
    return Listing(title, tomli_w.dumps(recipe, indent=1).replace("\n\n", "\n"))


def identity_table(hashes: Mapping[str, str], versions: Mapping[str, str]) -> Table:
    libraries = ", ".join(f"{library} {version}" for library, version in versions.items())
    return Table("", ("Item", "Value"), [*hashes.items(), ("Versions", libraries)])


def record_section(card: Card, hashes: Mapping[str, str]) -> Section:
    """The last section of a report: hashes, the libraries' versions and the model's recipe."""
    table = identity_table({**hashes, "Training data SHA256": card.training.sha256}, card.versions)
    return Section("Record", [table, recipe_listing("The recipe that the search ended on", card.recipe)])


def input_hashes(model: Model, spectra: Spectra) -> dict[str, str]:
    return {"Model": model.id, "These spectra SHA256": data_hash(spectra.axis, spectra.values)}

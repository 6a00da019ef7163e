"""A model's verdicts on a table: how many were flagged, which, and why."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tomli_w

from milkwatch import columns
from milkwatch.data.fingerprints import data_hash
from milkwatch.data.spectra import Spectra
from milkwatch.report import residuals
from milkwatch.report.page import Block, Finding, Listing, Section, Table, Tone
from milkwatch.report.spectra import UNITS, broken, raw, readable, spread
from milkwatch_edge.formats.plot import ORANGE, Line
from milkwatch_edge.model.card import Axis, Card
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import Verdict

MEANINGS = {
    "t2": "T² over its limit",
    "q": "Q over its limit",
    "unknown_class": "unknown class",
    "non_finite": "unreadable",
}


def meaning(reason: str) -> str:
    kind, _, target = reason.partition(":")
    return f"{target} outside the calibrated range" if kind == "range" else MEANINGS.get(reason, reason)


def why(verdict: Verdict, card: Card) -> str:
    text = verdict.detail or "; ".join(map(meaning, verdict.reasons))
    bands = ", ".join(f"{start:.4g}–{end:.4g}" for start, end in verdict.bands)
    return f"{text}; mostly at {bands} {UNITS.get(card.axis.unit or '', '')}".rstrip() if bands else text


def quality(verdicts: Sequence[Verdict], card: Card) -> Finding:
    counts = Counter(verdict.quality for verdict in verdicts)
    tone: Tone = "good" if counts["good"] == len(verdicts) else "caution" if counts["good"] else "poor"
    headline = ", ".join(f"{counts[name]:,} {name}" for name in ("good", "uncertain", "bad") if counts[name])
    if tone == "good":
        return Finding("Spectra", tone, headline, "All within what the model knows.")
    reasons = Counter(reason for verdict in verdicts for reason in verdict.reasons)
    listed = ", ".join(f"{meaning(reason)} ({count:,})" for reason, count in reasons.most_common())
    return Finding(
        "Spectra", tone, headline, f"Flagged: {why(verdicts[0], card) if len(verdicts) == 1 else listed}."
    )


def outliers(card: Card, spectra: Spectra, verdicts: Sequence[Verdict]) -> Section:
    """The monitor, the flagged rows, and some spectra of each kind."""
    odd, names = residuals.flagged(verdicts), columns.samples(spectra)
    rows = [
        (i + 1, names[i], verdicts[i].quality, why(verdicts[i], card)) for i in np.flatnonzero(odd).tolist()
    ]
    good, suspect = (
        readable(spectra.values, spread(np.flatnonzero(m), n)) for m, n in ((~odd, 12), (odd, 4))
    )
    axis = Axis(
        values=tuple(spectra.axis),
        unit=spectra.unit or card.axis.unit,
        signal=spectra.signal or card.axis.signal,
    )
    others = [
        Line(*broken(spectra.axis, suspect), f"Flagged ({len(suspect)} shown)", ORANGE, 0.8, dashed=True)
    ]
    blocks: list[Block] = [
        residuals.monitor(card.limits, residuals.statistics_of(verdicts)),
        raw(axis, good, others if len(suspect) else [], label=f"Good ({len(good)} shown)", wide=True),
    ]
    if rows:
        header = ("Row", "Sample", "Quality", "Why")
        blocks.append(Table("Flagged", header, rows, rest="milkwatch predict lists them all."))
    return Section("Spectra and outliers", blocks)


def provenance(model: Model, spectra: Spectra) -> Section:
    hashes = {"Model": model.id, "These spectra SHA256": data_hash(spectra.axis, spectra.values)}
    return record(model.card, hashes)


def axis_text(card: Card) -> str:
    values, unit = card.axis.values, UNITS.get(card.axis.unit or "", "")
    return f"{len(values):,} channels, {values[0]:g} to {values[-1]:g} {unit}".rstrip()


def simulation_warnings(card: Card, spectra: Spectra) -> list[str]:
    if card.training.simulated:
        return ["The model was trained on simulated spectra, so it is not for real milk."]
    return ["These spectra are simulated."] if spectra.simulated else []


def recipe_listing(title: str, recipe: Mapping[str, Any]) -> Listing:
    return Listing(title, tomli_w.dumps(recipe, indent=1).replace("\n\n", "\n"))


def identity(hashes: Mapping[str, str], versions: Mapping[str, str]) -> Table:
    libraries = ", ".join(f"{library} {version}" for library, version in versions.items())
    return Table("", ("Item", "Value"), [*hashes.items(), ("Versions", libraries)])


def record(card: Card, hashes: Mapping[str, str] | None = None) -> Section:
    table = identity({**(hashes or {}), "Training data SHA256": card.training.sha256}, card.versions)
    return Section("Record", [table, recipe_listing("The recipe that the search ended on", card.recipe)])

"""The report of `predict`: every result, and the first few spectra stage by stage."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from milkwatch import columns
from milkwatch.data.dataset import Dataset
from milkwatch.data.spectra import Spectra
from milkwatch.pipelines.views import Views
from milkwatch.report import residuals
from milkwatch.report.classes import ranking
from milkwatch.report.page import (
    Block,
    Cell,
    Figure,
    Finding,
    Section,
    Table,
    amount,
    figure,
    page,
    with_unit,
)
from milkwatch.report.sections import axis_text, outliers, provenance, quality, simulation_warnings, why
from milkwatch.report.spectra import raw, stages
from milkwatch.search.specs import StepSpec
from milkwatch.steps import Ranges, Step
from milkwatch_edge.arrays import Floats
from milkwatch_edge.formats.plot import Rule, Scale
from milkwatch_edge.model.card import Card, Classes, Target
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import UNKNOWN, Verdict

DETAILED = 3


def prediction_report(model: Model, spectra: Spectra, verdicts: Sequence[Verdict]) -> bytes:
    """`spectra` are as read, on any axis that can be put on the model's."""
    card, names = model.card, columns.samples(spectra)
    findings = [_identified(card.classes, verdicts)] if card.classes else []
    findings += [*(_measured(target, verdicts) for target in card.targets), quality(verdicts, card)]
    first = [row for row, verdict in enumerate(verdicts) if verdict.quality != "bad"][:DETAILED]
    x = spectra.take(np.array(first, dtype=np.intp)).on_axis(model.axis).values
    trends = [_trend(target, spectra, verdicts) for target in card.targets if len(verdicts) > DETAILED]
    sections = [
        Section("Trends", trends),
        *(
            Section(f"Row {row + 1}: {names[row]}", [*_detail(card, spectrum, verdicts[row])])
            for row, spectrum in zip(first, x, strict=True)
        ),
        outliers(card, spectra, verdicts),
        Section("Results", [_results(card, names, verdicts)]),
        provenance(model, spectra),
    ]
    facts = {"Model": model.id, "Spectra": f"{len(spectra):,}", "Axis": axis_text(card)}
    return page("Prediction report", card.name, facts, findings, sections, simulation_warnings(card, spectra))


def _measured(target: Target, verdicts: Sequence[Verdict]) -> Finding:
    name, unit = target.name, target.unit
    if len(verdicts) == 1 and (only := verdicts[0]).values:
        low, high = only.intervals[name]
        value, detail = (
            amount(only.values[name], unit, 4),
            f"The 95% interval is {low:.4g} to {amount(high, unit, 4)}.",
        )
        if only.quality == "good":
            return Finding(name, "good", value, detail)
        return Finding(name, "caution", f"{value}, uncertain", f"{detail} It may not hold for this spectrum.")
    good = residuals.values_of(verdicts, target)[~residuals.flagged(verdicts)]
    if not good.size:
        return Finding(name, "poor", "No value to rely on", "No reading was good.")
    span = f"{good.min():.4g} to {amount(good.max(), unit, 4)}"
    detail = f"Good readings ({good.size:,} of {len(verdicts):,}) run from {span}."
    return Finding(name, "neutral", f"Median {amount(float(np.median(good)), unit, 4)}", detail)


def _identified(classes: Classes, verdicts: Sequence[Verdict]) -> Finding:
    found = [verdict.classification for verdict in verdicts if verdict.classification]
    if not found:
        return Finding(classes.name, "poor", "Not identified", "No spectrum could be used.")
    sure = not residuals.flagged(verdicts).any()
    if len(verdicts) == 1:
        headline = "Unknown" if found[0].label is None else found[0].label + ("" if sure else ", uncertain")
        return Finding(
            classes.name, "good" if sure else "caution", headline, _reasoning(classes, verdicts[0])
        )
    counts = Counter(each.label for each in found if each.label is not None)
    listed = "".join(f"{label}: {count:,}. " for label, count in counts.most_common())
    detail = f"{listed}Unknown: {len(found) - counts.total():,}."
    headline = f"{counts.total():,} of {len(verdicts):,} identified"
    return Finding(classes.name, "good" if sure else "caution", headline, detail)


def _reasoning(classes: Classes, verdict: Verdict) -> str:
    if not (found := verdict.classification):
        return ""
    label, probability = max(found.probabilities.items(), key=lambda pair: pair[1])
    start = f"The likeliest class is {label}, at {probability:.1%}{'' if classes.calibrated else ' (uncalibrated)'}"
    if found.label is not None:
        return f"{start}, which meets the threshold of {classes.threshold:.0%}."
    if probability < classes.threshold:
        return f"{start}, under the threshold of {classes.threshold:.0%}, so the class is unknown."
    return f"{start}, but the spectrum is unlike those that the model learned, so the class is unknown."


def _trend(target: Target, spectra: Spectra, verdicts: Sequence[Verdict]) -> Figure:
    scale, when = residuals.timeline(spectra)
    values, odd = residuals.values_of(verdicts, target), residuals.flagged(verdicts)
    ends = [Rule(y=target.minimum, label="Calibrated range"), Rule(y=target.maximum)]
    layers = residuals.marked(when, values, odd, ("Good", "Uncertain"))
    return figure(target.name, scale, Scale(with_unit("Predicted", target.unit)), [*layers, *ends])


def _chain(card: Card) -> tuple[str, list[Step]]:
    """The steps of the classifier, or else of the first target's leading pipeline, and whose they are."""
    recipe: dict[str, Any] = card.recipe
    if card.classes:
        name, specs = (
            card.classes.name,
            [slot[0] for slot in recipe.get("classification", {}).get("steps", ())],
        )
    else:
        name = card.targets[0].name
        pipelines = recipe.get("search", {}).get("targets", {}).get(name, ())
        specs = max(pipelines, key=lambda pipeline: pipeline["weight"])["steps"] if pipelines else []
    keep, exclude = recipe.get("keep", ()), recipe.get("exclude", ())
    window = [Ranges(keep, exclude).spec()] if keep or exclude else []
    return name, TypeAdapter(list[StepSpec]).validate_python([s for s in (*window, *specs) if s != "none"])


def _detail(card: Card, spectrum: Floats, verdict: Verdict) -> Iterator[Block]:
    yield "A good reading." if verdict.quality == "good" else f"Uncertain: {why(verdict, card)}."
    if card.classes and verdict.classification:
        yield _reasoning(card.classes, verdict)
        yield ranking(card.classes, verdict.classification.probabilities)
    if card.targets:
        rows = [
            (with_unit(t.name, t.unit), verdict.values[t.name], *verdict.intervals[t.name])
            for t in card.targets
        ]
        yield Table("", ("Target", "Value", "Low (95%)", "High (95%)"), rows)
    (name, chain), x = _chain(card), spectrum[None]
    # A transferred model's steps see the spectrum only once it is mapped to the first instrument.
    start = [] if card.transfer else list(takewhile(lambda step: step.stateless, chain))
    with np.errstate(all="ignore"):
        fitted = Views(Dataset.of(x, axis=card.axis.values))(start).steps
    yield raw(card.axis, x)
    yield from stages(card.axis, x, fitted, f"{name}: ")
    if rest := ["instrument transfer"] * bool(card.transfer) + [str(step) for step in chain[len(start) :]]:
        yield f"Then, inside the model: {' > '.join(rest)}."


def _results(card: Card, names: Sequence[str], verdicts: Sequence[Verdict]) -> Table:
    header = ["Row", "Sample", "Quality", *(with_unit(target.name, target.unit) for target in card.targets)]
    rows: list[list[Cell]] = []
    for row, (name, verdict) in enumerate(zip(names, verdicts, strict=True), 1):
        rows.append([row, name, verdict.quality, *(verdict.values.get(t.name) for t in card.targets)])
        if card.classes:
            found = verdict.classification
            rows[-1] += [found.label or UNKNOWN, found.probability] if found else [None, None]
    header += [card.classes.name, "Probability"] if card.classes else []
    return Table("", header, rows, rest="The command's CSV has them all, with their intervals.")

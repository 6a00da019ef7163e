"""The report of `predict`: every result, and the first few spectra step by step."""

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
from milkwatch.report import residuals, sections
from milkwatch.report.classes import ranking_chart, uncalibrated_mark
from milkwatch.report.page import Block, Cell, Chart, Finding, Section, Table, Tone, chart, page
from milkwatch.report.spectra import raw_chart, step_charts
from milkwatch.report.wording import amount, with_unit
from milkwatch.search.specs import StepSpec
from milkwatch.steps import Ranges, Step
from milkwatch_edge.arrays import Floats
from milkwatch_edge.formats.plot import Rule, Scale
from milkwatch_edge.model.card import Card, Classes, Target
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import UNKNOWN, Verdict

DETAILED = 3  # the spectra that are shown step by step


def prediction_report(model: Model, spectra: Spectra, verdicts: Sequence[Verdict]) -> bytes:
    """The report as HTML. `spectra` may be on any axis that can be aligned to the model's."""
    card = model.card
    names = columns.samples(spectra)
    findings = [_class_finding(card.classes, verdicts)] if card.classes else []
    findings += [_target_finding(target, verdicts) for target in card.targets]
    detailed = [row for row, verdict in enumerate(verdicts) if verdict.quality != "bad"][:DETAILED]
    x = spectra.take(np.array(detailed, dtype=np.intp)).on_axis(model.axis).values
    trends = [_trend(target, spectra, verdicts) for target in card.targets if len(verdicts) > DETAILED]
    details = [
        Section(f"Row {row + 1}: {names[row]}", [*_detail(card, spectrum, verdicts[row])])
        for row, spectrum in zip(detailed, x, strict=True)
    ]
    return page(
        "Prediction report",
        card.name,
        facts={"Model": model.id, "Spectra": f"{len(spectra):,}", "Axis": sections.axis_text(card)},
        findings=[*findings, sections.quality_finding(verdicts, card)],
        sections=[
            Section("Trends", trends),
            *details,
            sections.outlier_section(card, spectra, verdicts),
            Section("Results", [_results(card, names, verdicts)]),
            sections.record_section(card, sections.input_hashes(model, spectra)),
        ],
        warnings=sections.simulation_warnings(card, spectra),
    )


def _target_finding(target: Target, verdicts: Sequence[Verdict]) -> Finding:
    name = target.name
    unit = target.unit
    if len(verdicts) == 1 and (only := verdicts[0]).values:
        low, high = only.intervals[name]
        value = amount(only.values[name], unit, 4)
        detail = f"The 95% interval is {low:.4g} to {amount(high, unit, 4)}."
        if only.quality == "good":
            return Finding(name, "good", value, detail)
        return Finding(name, "caution", f"{value}, uncertain", f"{detail} It may not hold for this spectrum.")
    good = np.array([verdict.values[name] for verdict in verdicts if verdict.quality == "good"])
    if not good.size:
        return Finding(name, "poor", "No value to rely on", "No reading was good.")
    span = f"{good.min():.4g} to {amount(good.max(), unit, 4)}"
    detail = f"Good readings ({good.size:,} of {len(verdicts):,}) run from {span}."
    return Finding(name, "neutral", f"Median {amount(float(np.median(good)), unit, 4)}", detail)


def _class_finding(classes: Classes, verdicts: Sequence[Verdict]) -> Finding:
    found = [verdict.classification for verdict in verdicts if verdict.classification]
    if not found:
        return Finding(classes.name, "poor", "Not identified", "No spectrum could be used.")
    sure = not residuals.flagged(verdicts).any()
    tone: Tone = "good" if sure else "caution"
    if len(verdicts) == 1:
        headline = "Unknown" if found[0].label is None else found[0].label + ("" if sure else ", uncertain")
        return Finding(classes.name, tone, headline, _class_explanation(classes, verdicts[0]))
    counts = Counter(each.label for each in found if each.label is not None)
    listed = "".join(f"{label}: {count:,}. " for label, count in counts.most_common())
    detail = f"{listed}Unknown: {len(found) - counts.total():,}."
    headline = f"{counts.total():,} of {len(verdicts):,} identified"
    return Finding(classes.name, tone, headline, detail)


def _class_explanation(classes: Classes, verdict: Verdict) -> str:
    if not (found := verdict.classification):
        return ""
    label, probability = max(found.probabilities.items(), key=lambda pair: pair[1])
    start = f"The likeliest class is {label}, at {probability:.1%}{uncalibrated_mark(classes)}"
    if found.label is not None:
        return f"{start}, which meets the threshold of {classes.threshold:.0%}."
    if probability < classes.threshold:
        return f"{start}, under the threshold of {classes.threshold:.0%}, so the class is unknown."
    return f"{start}, but the spectrum is unlike those that the model learned, so the class is unknown."


def _trend(target: Target, spectra: Spectra, verdicts: Sequence[Verdict]) -> Chart:
    scale, x = residuals.time_axis(spectra)
    y = np.array([verdict.values.get(target.name, np.nan) for verdict in verdicts])
    layers = residuals.dots_and_crosses(x, y, residuals.flagged(verdicts), labels=("Good", "Uncertain"))
    layers += [Rule(y=target.minimum, label="Calibrated range"), Rule(y=target.maximum)]
    return chart(target.name, layers, x=scale, y=Scale(with_unit("Predicted", target.unit)))


def _steps(card: Card) -> tuple[str, list[Step]]:
    """The name and steps of the classifier, or else of the first target's most heavily weighted pipeline."""
    recipe: dict[str, Any] = card.recipe
    if card.classes:
        name = card.classes.name
        specs = [slot[0] for slot in recipe.get("classification", {}).get("steps", ())]
    else:
        name = card.targets[0].name
        pipelines = recipe.get("search", {}).get("targets", {}).get(name, ())
        specs = max(pipelines, key=lambda pipeline: pipeline["weight"])["steps"] if pipelines else []
    keep, exclude = recipe.get("keep", ()), recipe.get("exclude", ())
    window = [Ranges(keep, exclude).spec()] if keep or exclude else []
    return name, TypeAdapter(list[StepSpec]).validate_python([s for s in (*window, *specs) if s != "none"])


def _detail(card: Card, spectrum: Floats, verdict: Verdict) -> Iterator[Block]:
    good = verdict.quality == "good"
    yield "A good reading." if good else f"Uncertain: {sections.why_flagged(verdict, card)}."
    if card.classes and verdict.classification:
        yield _class_explanation(card.classes, verdict)
        yield ranking_chart(card.classes, verdict.classification.probabilities)
    if card.targets:
        rows = [
            (with_unit(t.name, t.unit), verdict.values[t.name], *verdict.intervals[t.name])
            for t in card.targets
        ]
        yield Table("", ("Target", "Value", "Low (95%)", "High (95%)"), rows)
    name, chain = _steps(card)
    x = spectrum[None]
    # A transferred model's steps see the spectrum only once it is mapped to the first instrument.
    start = [] if card.transfer else list(takewhile(lambda step: step.stateless, chain))
    with np.errstate(all="ignore"):
        fitted = Views(Dataset.of(x, axis=card.axis.values))(start).steps
    yield raw_chart(card.axis, x)
    yield from step_charts(card.axis, x, fitted, prefix=f"{name}: ")
    rest = [str(step) for step in chain[len(start) :]]
    if card.transfer:
        rest.insert(0, "instrument transfer")
    if rest:
        yield f"Then, inside the model: {' > '.join(rest)}."


def _results(card: Card, names: Sequence[str], verdicts: Sequence[Verdict]) -> Table:
    header = ["Row", "Sample", "Quality", *(with_unit(target.name, target.unit) for target in card.targets)]
    rows: list[list[Cell]] = []
    for row, (name, verdict) in enumerate(zip(names, verdicts, strict=True), 1):
        rows.append([row, name, verdict.quality, *(verdict.values.get(t.name) for t in card.targets)])
        if card.classes:
            found = verdict.classification
            rows[-1] += [found.label or UNKNOWN, found.probability] if found else [None, None]
    if card.classes:
        header += [card.classes.name, "Probability"]
    return Table("", header, rows, rest="The command's CSV has them all, with their intervals.")

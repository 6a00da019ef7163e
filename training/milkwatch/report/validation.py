"""The report of `validate`."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from milkwatch.data.spectra import Spectra
from milkwatch.report.classes import confusion_table
from milkwatch.report.page import Block, Cell, Chart, Finding, Section, Table, chart, page
from milkwatch.report.residuals import ZERO, agreement_charts, dots_and_crosses, residual_scale
from milkwatch.report.sections import input_hashes, outlier_section, record_section
from milkwatch.report.wording import with_unit
from milkwatch.validation.results import AccuracyProfile, ClassResult, ControlChart, TargetResult, Validation
from milkwatch_edge.formats.plot import Area, Layer, Line, Rule, Scale, Spans
from milkwatch_edge.model.card import Target
from milkwatch_edge.model.runner import Model
from milkwatch_edge.model.verdict import Verdict

LABELS = ("Good", "Flagged")
FIGURES = {
    "samples": "Samples",
    "rmsep": "RMSEP",
    "single_rmsep": "RMSEP of one reading",
    "bias": "Bias",
    "sep": "SEP",
    "median_absolute": "Median absolute error",
    "repeatability": "Repeatability (SD)",
    "slope": "Slope",
    "r2": "R²",
    "rpd": "RPD",
    "coverage": "Share within the 95% interval",
}


def validation_report(
    model: Model, spectra: Spectra, verdicts: Sequence[Verdict], validation: Validation
) -> bytes:
    """The report as HTML."""
    card = model.card
    targets = {target.name: target for target in card.targets}
    findings = [_finding(result) for result in validation.targets]
    sections = [Section(r.name, [*_target(targets[r.name], r)]) for r in validation.targets]
    if classes := validation.classes:
        balanced = classes.balanced_accuracy
        headline = "No known class to check" if balanced is None else f"Balanced accuracy {balanced:.1%}"
        findings.append(Finding(classes.name, "neutral", headline, classes.verdict))
        sections.append(Section(classes.name, _classes(classes)))
    sections += [outlier_section(card, spectra, verdicts), record_section(card, input_hashes(model, spectra))]
    facts = {
        "Model": model.id,
        "Data": f"{validation.readings:,} readings of {validation.samples:,} samples",
        "Flagged": f"{validation.flagged:.1%} ({validation.uncertain:,} uncertain, {validation.bad:,} bad)",
    }
    return page(
        "Validation report",
        card.name,
        facts=facts,
        findings=findings,
        sections=sections,
        warnings=validation.notes,
    )


def _finding(result: TargetResult) -> Finding:
    if result.acceptance and not result.acceptance.met:
        return Finding(result.name, "poor", "Does not meet the acceptance limit", result.verdict)
    if result.passed:
        return Finding(result.name, "good", "No fault found", result.verdict)
    return Finding(result.name, "caution", "Needs attention", result.verdict)


def _target(target: Target, result: TargetResult) -> Iterator[Block]:
    points = result.points
    yield from agreement_charts(
        target, points.reference, points.predicted, crossed=~points.good, labels=LABELS
    )
    yield _figures(result)
    rows = [
        (name, t.value, allowed, t.p, "significant" if t.significant else "not significant")
        for name, t, allowed in result.tests.rows()
    ]
    if rows:
        yield Table("Tests at 5%", ("Test", "Value", "Allowed", "p", "Outcome"), rows)
    if result.chart:
        yield _control_chart(target, result.chart)
        if broken := [(p.sample, p.error, p.rules_in_words()) for p in result.chart.points if p.rules]:
            header = ("Sample", with_unit("Error", target.unit), "Rule")
            yield Table("Samples that call for action", header, broken, rest="--json lists them all.")
    if result.profile:
        yield from _profile(result.profile, target.unit)


def _figures(result: TargetResult) -> Table:
    subsets = {"Marked good": result.good, "New to the model": result.unseen}
    shown = {name: figures for name, figures in subsets.items() if figures and figures != result.figures}
    shown = {"All readings": result.figures, **shown}
    rows: list[list[Cell]] = [
        [label, *(getattr(figures, field) for figures in shown.values())] for field, label in FIGURES.items()
    ]
    note = f"Over samples, each the mean of its replicates. Held-out RMSE in training was {result.held_out_rmse:.4g}."
    if result.acceptance:
        note += f" The acceptance limit is {result.acceptance.limit:g}, on the RMSEP of one reading of a new sample."
    title = f"Figures, with errors in {result.unit}" if result.unit else "Figures"
    return Table(title, ("", *shown), rows, note=note)


def _control_chart(target: Target, control: ControlChart) -> Chart:
    times, errors = np.array([(point.time, point.error) for point in control.points]).T
    broken = np.array([bool(point.rules) for point in control.points])
    warning = np.full(2, control.warning)
    layers: list[Layer] = [
        Area([times.min(), times.max()], -warning, warning, label="Within the warning limits"),
        ZERO,
        Rule(y=control.action, label="Action limits"),
        Rule(y=-control.action),
        *dots_and_crosses(times, errors, broken, labels=("Sample", "Calls for action")),
    ]
    note = f"Warning at ±{control.warning:.3g} and action at ±{control.action:.3g}, from the model's held-out error."
    x = Scale("Time (UTC)", "time")
    return chart("Control chart", layers, x=x, y=residual_scale(target), note=note, wide=True)


def _classes(result: ClassResult) -> list[Block]:
    rows: list[tuple[str, Cell]] = [
        ("Samples", result.samples),
        ("Accuracy", result.accuracy),
        ("Balanced accuracy", result.balanced_accuracy),
        ("Macro F1", result.macro_f1),
        ("Share called unknown", result.unknown),
        ("Samples of a class that the model lacks", result.foreign),
        ("Share of those called unknown", result.foreign_unknown),
    ]
    return [Table("", ("Figure", "Value"), rows), confusion_table(result.labels, result.confusion)]


def _profile(profile: AccuracyProfile, unit: str | None) -> Iterator[Block]:
    if profile.levels:
        yield _profile_chart(profile, unit)
        yield _levels(profile, unit)
    rows: list[tuple[str, Cell]] = [
        (with_unit("Limit of detection", unit), profile.lod),
        (with_unit("Limit of quantitation", unit), profile.loq),
        ("Blanks", profile.blanks),
        (with_unit("Range within tolerance: from", unit), profile.lloq),
        (with_unit("Range within tolerance: to", unit), profile.uloq),
    ]
    if line := profile.linearity:
        fit = {"slope": line.slope, "intercept": line.intercept, "R²": line.r2}
        rows += [(f"Linearity: {name}", value) for name, value in fit.items()]
    yield Table("Limits and linearity", ("Figure", "Value"), rows)


def _profile_chart(profile: AccuracyProfile, unit: str | None) -> Chart:
    criteria = profile.criteria
    points = [(v.reference, v.bias_percent, v.low_percent, v.high_percent) for v in profile.levels]
    reference, bias, low, high = np.array(points).T
    tolerance = criteria.tolerance_percent
    layers: list[Layer] = [
        Area(reference, low, high, label="Tolerance interval"),
        Line(reference, [low, high], width=0.8),
        Rule(y=tolerance, label=f"±{tolerance:g}%"),
        Rule(y=-tolerance),
        ZERO,
    ]
    if profile.lloq is not None:
        ends = profile.lloq, profile.uloq or math.nan
        layers.append(Spans([-1.15 * tolerance], *ends, label="Quantifiable", colour="#4d5966", width=4))
    refused = np.array([not level.accepted for level in profile.levels])
    layers += dots_and_crosses(reference, bias, refused, labels=("Bias, accepted", "Bias, not accepted"))
    note = (
        f"A level is accepted if, with {criteria.confidence:.0%} confidence, {criteria.content:.1%} of "
        f"results lie within {tolerance:g}% of the reference."
    )
    x, y = Scale(with_unit("Reference", unit)), Scale("Relative error (%)")
    return chart("Accuracy profile", layers, x=x, y=y, note=note, wide=True, height=270)


def _levels(profile: AccuracyProfile, unit: str | None) -> Table:
    rows: list[dict[str, Cell]] = [
        {
            "Level": level.name,
            with_unit("Reference", unit): level.reference,
            "Series": level.series,
            "Readings": level.readings,
            "Recovery (%)": level.recovery_percent,
            "Repeatability (%)": level.repeatability_percent,
            "Intermediate precision (%)": level.intermediate_precision_percent,
            "Tolerance interval (%)": f"{level.low_percent:+.1f} to {level.high_percent:+.1f}",
            "Accepted": "yes" if level.accepted else "no",
        }
        for level in profile.levels
    ]
    return Table("Levels", list(rows[0]), [list(row.values()) for row in rows])

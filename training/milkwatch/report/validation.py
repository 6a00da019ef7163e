"""The report of `validate`."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from milkwatch.data.spectra import Spectra
from milkwatch.report import residuals
from milkwatch.report.classes import confusion
from milkwatch.report.page import Block, Cell, Figure, Finding, Section, Table, figure, page, with_unit
from milkwatch.report.residuals import marked
from milkwatch.report.sections import outliers, provenance, simulation_warnings
from milkwatch.validation.results import Chart, ClassResult, Profile, TargetResult, Verification
from milkwatch_edge.correction.control_chart import MEANINGS
from milkwatch_edge.formats.plot import PALE, Area, Line, Rule, Scale, Spans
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
    model: Model, spectra: Spectra, verdicts: Sequence[Verdict], verification: Verification
) -> bytes:
    card, targets = model.card, {target.name: target for target in model.card.targets}
    findings = [_finding(result) for result in verification.targets]
    sections = [Section(r.name, [*_target(targets[r.name], r)]) for r in verification.targets]
    if classes := verification.classes:
        balanced = classes.balanced_accuracy
        headline = "No known class to check" if balanced is None else f"Balanced accuracy {balanced:.1%}"
        findings.append(Finding(classes.name, "neutral", headline, classes.verdict))
        sections.append(Section(classes.name, _classes(classes)))
    sections += [outliers(card, spectra, verdicts), provenance(model, spectra)]
    facts = {
        "Model": model.id,
        "Data": f"{verification.readings:,} readings of {verification.samples:,} samples",
        "Flagged": f"{verification.flagged:.1%} ({verification.uncertain:,} uncertain, {verification.bad:,} bad)",
    }
    warnings = list(verification.notes)
    if not any("simulated" in note for note in warnings):
        warnings += simulation_warnings(card, spectra)
    return page("Validation report", card.name, facts, findings, sections, warnings)


def _finding(result: TargetResult) -> Finding:
    if result.acceptance and not result.acceptance.met:
        return Finding(result.name, "poor", "Does not meet the acceptance limit", result.verdict)
    if result.passed:
        return Finding(result.name, "good", "No fault found", result.verdict)
    return Finding(result.name, "caution", "Needs attention", result.verdict)


def _target(target: Target, result: TargetResult) -> Iterator[Block]:
    points = result.points
    yield from residuals.agreement(target, points.reference, points.predicted, ~points.good, LABELS)
    yield _figures(result)
    rows = [
        (name, t.value, allowed, t.p, "significant" if t.significant else "not significant")
        for name, t, allowed in result.tests.rows()
    ]
    if rows:
        yield Table("Tests at 5%", ("Test", "Value", "Allowed", "p", "Outcome"), rows)
    if result.chart and result.chart.points:
        yield _control_chart(target, result.chart)
        broken = [
            (p.sample, p.error, "; ".join(map(MEANINGS.__getitem__, p.rules)))
            for p in result.chart.points
            if p.rules
        ]
        if broken:
            header = ("Sample", with_unit("Error", target.unit), "Rule")
            yield Table("Samples that call for action", header, broken, rest="--json lists them all.")
    if result.profile:
        yield from profile_blocks(result.profile, target.unit)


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
    return Table(
        f"Figures, with errors in {result.unit}" if result.unit else "Figures", ("", *shown), rows, note
    )


def _control_chart(target: Target, chart: Chart) -> Figure:
    times, errors = np.array([(point.time, point.error) for point in chart.points]).T
    broken = np.array([bool(point.rules) for point in chart.points])
    warning = np.full(2, chart.warning)
    return figure(
        "Control chart",
        Scale("Time (UTC)", "time"),
        residuals.residual_scale(target),
        [
            Area([times.min(), times.max()], -warning, warning, "Within the warning limits", PALE),
            Rule(y=0, dashed=False),
            Rule(y=chart.action, label="Action limits"),
            Rule(y=-chart.action),
            *residuals.marked(times, errors, broken, ("Sample", "Calls for action")),
        ],
        note=f"Warning at ±{chart.warning:.3g} and action at ±{chart.action:.3g}, from the model's held-out error.",
        wide=True,
    )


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
    return [Table("", ("Figure", "Value"), rows), confusion(result.labels, result.confusion)]


def profile_blocks(profile: Profile, unit: str | None) -> Iterator[Block]:
    if profile.levels:
        yield _figure(profile, unit)
        yield _levels(profile, unit)
    rows: list[tuple[str, Cell]] = [
        (with_unit("Limit of detection", unit), profile.lod),
        (with_unit("Limit of quantitation", unit), profile.loq),
        ("Blanks", profile.blanks),
        (with_unit("Range within tolerance: from", unit), profile.lloq),
        (with_unit("Range within tolerance: to", unit), profile.uloq),
    ]
    if line := profile.linearity:
        rows += [
            ("Linearity: slope", line.slope),
            ("Linearity: intercept", line.intercept),
            ("Linearity: R²", line.r2),
        ]
    yield Table("Limits and linearity", ("Figure", "Value"), rows)


def _figure(profile: Profile, unit: str | None) -> Figure:
    levels, criteria = profile.levels, profile.criteria
    x, bias, low, high = np.array(
        [(v.reference, v.bias_percent, v.low_percent, v.high_percent) for v in levels]
    ).T
    refused = np.array([not level.accepted for level in levels])
    tolerance = criteria.tolerance_percent
    quantified = (
        []
        if profile.lloq is None
        else [
            Spans([-1.15 * tolerance], profile.lloq, profile.uloq or math.nan, "Quantifiable", "#4d5966", 4)
        ]
    )
    return figure(
        "Accuracy profile",
        Scale(with_unit("Reference", unit)),
        Scale("Relative error (%)"),
        [
            Area(x, low, high, "Tolerance interval"),
            Line(x, [low, high], width=0.8),
            Rule(y=tolerance, label=f"±{tolerance:g}%"),
            Rule(y=-tolerance),
            Rule(y=0, dashed=False),
            *quantified,
            *marked(x, bias, refused, ("Bias, accepted", "Bias, not accepted")),
        ],
        note=f"A level is accepted if, with {criteria.confidence:.0%} confidence, {criteria.content:.1%} of "
        f"results lie within {tolerance:g}% of the reference.",
        wide=True,
        height=270,
    )


def _levels(profile: Profile, unit: str | None) -> Table:
    header = (
        "Level",
        with_unit("Reference", unit),
        "Series",
        "Readings",
        "Recovery (%)",
        "Repeatability (%)",
        "Intermediate precision (%)",
        "Tolerance interval (%)",
        "Accepted",
    )
    rows = [
        (
            level.name,
            level.reference,
            level.series,
            level.readings,
            level.recovery_percent,
            level.repeatability_percent,
            level.intermediate_precision_percent,
            f"{level.low_percent:+.1f} to {level.high_percent:+.1f}",
            "yes" if level.accepted else "no",
        )
        for level in profile.levels
    ]
    return Table("Levels", header, rows)

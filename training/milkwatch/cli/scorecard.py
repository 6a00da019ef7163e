"""The results of `validate` as text for the terminal."""

from collections.abc import Iterator
from typing import TextIO

from milkwatch.cli.summary import aligned, print_paragraphs
from milkwatch.report.wording import with_unit
from milkwatch.validation.results import (
    AccuracyProfile,
    ClassResult,
    ControlChart,
    TargetResult,
    Validation,
)
from milkwatch_edge.formats.times import format_time

SIGNALS_LISTED = 5  # of the control chart's points that break a rule
# The columns of the table of figures: each one's field of `Figures`, and its format.
COLUMNS = {
    "RMSEP": ("rmsep", ".4g"),
    "Bias": ("bias", ".4g"),
    "SEP": ("sep", ".4g"),
    "Slope": ("slope", ".4g"),
    "R²": ("r2", ".3f"),
    "RPD": ("rpd", ".3g"),
    "Coverage": ("coverage", ".1%"),
}
REPLICATE_COLUMNS = {"Single RMSEP": ("single_rmsep", ".4g"), "Repeatability": ("repeatability", ".4g")}


def print_scorecard(validation: Validation, file: TextIO) -> None:
    sections = [_overview(validation)]
    for target in validation.targets:
        sections += _target(target)
    if validation.classes:
        sections += _classes(validation.classes)
    print_paragraphs(sections, file)


def _shown(value: float | None, form: str = ".4g") -> str:
    return "-" if value is None else format(value, form)


def _overview(validation: Validation) -> list[str]:
    reasons = ", ".join(f"{reason} {count}" for reason, count in validation.reasons.items())
    flagged = f"{validation.flagged:.1%}: {validation.uncertain} uncertain, {validation.bad} bad"
    rows = [
        ("Model", validation.model),
        ("Data", f"{validation.readings} spectra of {validation.samples} samples"),
        ("Flagged", f"{flagged} ({reasons})" if reasons else flagged),
    ]
    return aligned([*rows, *(("Note", note) for note in validation.notes)])


def _target(target: TargetResult) -> Iterator[list[str]]:
    yield [f"{with_unit(target.name, target.unit)}: {target.verdict}"]
    parts = {"All with values": target.figures, "Marked good": target.good}
    if target.points.in_training.any():
        parts["Not in training"] = target.unseen
    columns = COLUMNS if target.figures.repeatability is None else COLUMNS | REPLICATE_COLUMNS
    table: list[list[object]] = [["Readings", "Samples", *columns]]
    for name, part in parts.items():
        cells = [_shown(getattr(part, field) if part else None, form) for field, form in columns.values()]
        table.append([name, part.samples if part else 0, *cells])
    yield aligned(table)
    rows = [
        (name, f"{t.value:.4g}", allowed, f"{t.p:.2g}", "yes" if t.significant else "no")
        for name, t, allowed in target.tests.rows()
    ]
    if rows:
        yield aligned([("Test", "Value", "Allowed", "p", "Significant"), *rows])
    if target.chart:
        yield _chart(target.chart)
    if target.profile:
        yield _profile(target.profile)


def _chart(chart: ControlChart) -> list[str]:
    signals = [point for point in chart.points if point.rules]
    latest = signals[-SIGNALS_LISTED:]
    rows = [(format_time(round(p.time)), p.sample, f"{p.error:+.3g}", p.rules_in_words()) for p in latest]
    heading = (
        f"Control chart, with warning at ±{chart.warning:.3g} and action at ±{chart.action:.3g}: "
        f"{len(signals)} of {len(chart.points)} points break a rule."
    )
    if len(signals) > len(latest):
        heading += " The latest:"
    return [heading, *aligned(rows)]


def _profile(profile: AccuracyProfile) -> list[str]:
    criteria = profile.criteria
    header = ("Reference", "Mean", "Recovery", "Repeatability", "Intermediate", "Interval", "Accepted")
    rows = [
        (
            level.name,
            f"{level.reference:.4g}",
            f"{level.mean:.4g}",
            f"{level.recovery_percent:.1f}%",
            f"{level.repeatability_percent:.3g}%",
            f"{level.intermediate_precision_percent:.3g}%",
            f"{level.low_percent:+.3g}% to {level.high_percent:+.3g}%",
            "yes" if level.accepted else "no",
        )
        for level in profile.levels
    ]
    fit = profile.linearity
    linearity = f"slope {fit.slope:.4g}, intercept {fit.intercept:.3g}, R² {fit.r2:.4f}" if fit else "-"
    limits = [
        ("Limit of detection", f"{_shown(profile.lod)} ({profile.blanks} blanks)"),
        ("Limit of quantitation", _shown(profile.loq)),
        ("Range within tolerance", f"{_shown(profile.lloq)} to {_shown(profile.uloq)}"),
        ("Linearity", linearity),
    ]
    heading = (
        f"Accuracy profile: {criteria.content * 100:g}% of results within ±{criteria.tolerance_percent:g}%, "
        f"with {criteria.confidence * 100:g}% confidence."
    )
    return [heading, *aligned([("Level", *header), *rows]), *aligned(limits)]


def _classes(classes: ClassResult) -> Iterator[list[str]]:
    yield [f"{classes.name}: {classes.verdict}"]
    if classes.samples:
        shares = classes.accuracy, classes.balanced_accuracy, classes.macro_f1, classes.unknown
        header = ("Accuracy", "Balanced accuracy", "Macro F1", "Unknown")
        yield aligned([header, [_shown(share, ".3f") for share in shares]])
        rows = ([label, *row] for label, row in zip(classes.labels, classes.confusion, strict=True))
        yield aligned([("True \\ likeliest", *classes.labels), *rows])

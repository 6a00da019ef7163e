"""What `validate` found, as text for people."""

from collections.abc import Iterator
from typing import TextIO

from milkwatch.cli.summary import aligned
from milkwatch.validation.results import Chart, ClassResult, Figures, Profile, TargetResult, Verification
from milkwatch_edge.correction.control_chart import MEANINGS
from milkwatch_edge.formats.terminal import printable
from milkwatch_edge.formats.times import format_time

SIGNALS_LISTED = 5


def print_scorecard(verification: Verification, file: TextIO) -> None:
    sections = [_overview(verification)]
    for target in verification.targets:
        sections += _target(target)
    if verification.classes:
        sections += _classes(verification.classes)
    print("\n\n".join("\n".join(map(printable, lines)) for lines in sections), file=file)


def _shown(value: float | None, form: str = ".4g") -> str:
    return "-" if value is None else format(value, form)


def _overview(found: Verification) -> list[str]:
    reasons = ", ".join(f"{reason} {count}" for reason, count in found.reasons.items())
    flagged = f"{found.flagged:.1%}: {found.uncertain} uncertain, {found.bad} bad"
    rows = [
        ("Model", found.model),
        ("Data", f"{found.readings} spectra of {found.samples} samples"),
        ("Flagged", f"{flagged} ({reasons})" if reasons else flagged),
    ]
    return aligned([*rows, *(("Note", note) for note in found.notes)])


def _target(target: TargetResult) -> Iterator[list[str]]:
    yield [f"{target.name}{f' ({target.unit})' if target.unit else ''}: {target.verdict}"]
    parts = {"All with values": target.figures, "Marked good": target.good}
    if target.points.in_training.any():
        parts["Not in training"] = target.unseen
    header = ["Readings", "Samples", "RMSEP", "Bias", "SEP", "Slope", "R²", "RPD", "Coverage"]
    if target.figures.repeatability is not None:
        header += ["Single RMSEP", "Repeatability"]
    yield aligned([header, *([name, *_figures(part)][: len(header)] for name, part in parts.items())])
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


def _figures(f: Figures | None) -> list[str]:
    if f is None:
        return ["0", *"-" * 9]
    return [
        str(f.samples),
        *map(_shown, (f.rmsep, f.bias, f.sep, f.slope)),
        _shown(f.r2, ".3f"),
        _shown(f.rpd, ".3g"),
        f"{f.coverage:.1%}",
        *map(_shown, (f.single_rmsep, f.repeatability)),
    ]


def _chart(chart: Chart) -> list[str]:
    signals = [point for point in chart.points if point.rules]
    rows = [
        (format_time(round(p.time)), p.sample, f"{p.error:+.3g}", "; ".join(MEANINGS[r] for r in p.rules))
        for p in signals[-SIGNALS_LISTED:]
    ]
    heading = (
        f"Control chart, with warning at ±{chart.warning:.3g} and action at ±{chart.action:.3g}: "
        f"{len(signals)} of {len(chart.points)} points break a rule."
    )
    return [heading + " The latest:" * (len(signals) > len(rows)), *aligned(rows)]


def _profile(profile: Profile) -> list[str]:
    criteria, fit = profile.criteria, profile.linearity
    header = (
        "Level",
        "Reference",
        "Mean",
        "Recovery",
        "Repeatability",
        "Intermediate",
        "Interval",
        "Accepted",
    )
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
    limits = [
        ("Limit of detection", f"{_shown(profile.lod)} ({profile.blanks} blanks)"),
        ("Limit of quantitation", _shown(profile.loq)),
        ("Range within tolerance", f"{_shown(profile.lloq)} to {_shown(profile.uloq)}"),
        (
            "Linearity",
            f"slope {fit.slope:.4g}, intercept {fit.intercept:.3g}, R² {fit.r2:.4f}" if fit else "-",
        ),
    ]
    heading = (
        f"Accuracy profile: {criteria.content * 100:g}% of results within ±{criteria.tolerance_percent:g}%, "
        f"with {criteria.confidence * 100:g}% confidence."
    )
    return [heading, *aligned([header, *rows]), *aligned(limits)]


def _classes(classes: ClassResult) -> Iterator[list[str]]:
    yield [f"{classes.name}: {classes.verdict}"]
    if classes.samples:
        shares = classes.accuracy, classes.balanced_accuracy, classes.macro_f1, classes.unknown
        header = ("Accuracy", "Balanced accuracy", "Macro F1", "Unknown")
        yield aligned([header, [_shown(share, ".3f") for share in shares]])
        rows = ([label, *map(str, row)] for label, row in zip(classes.labels, classes.confusion, strict=True))
        yield aligned([("True \\ likeliest", *classes.labels), *rows])

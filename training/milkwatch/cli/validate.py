"""`milkwatch validate`: a model against reference values, as text, JSON or a report."""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict

from milkwatch.cli import arguments
from milkwatch.cli.summary import aligned, print_notes, print_paragraphs
from milkwatch.columns import key, number
from milkwatch.report.wording import with_unit
from milkwatch.validation.assessing import assess
from milkwatch.validation.results import (
    AccuracyProfile,
    ClassResult,
    ControlChart,
    Criteria,
    TargetResult,
    Validation,
)
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.text import printable
from milkwatch_edge.formats.times import format_time
from milkwatch_edge.model.card import Card
from milkwatch_edge.model.runner import Model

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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_spectra(parser)
    arguments.add_reference(parser)
    add = parser.add_argument
    meaning = "exit 1 if the target's RMSEP is over this, as in fat=0.1; repeat for more"
    add("--limit", type=_limit, action="append", default=[], metavar="TARGET=RMSEP", help=meaning)
    add("--json", action="store_true", help="print every figure as JSON")
    arguments.add_report(parser)
    add = parser.add_argument_group("accuracy profile").add_argument
    add("--level", metavar="COLUMN", help="names each row's concentration level")
    add("--series", metavar="COLUMN", help="names each row's day or run")
    meaning = f"the acceptable relative error (default {Criteria.tolerance_percent:g})"
    add("--tolerance", dest="tolerance_percent", type=_percent, metavar="PERCENT", help=meaning)
    meaning = f"the share of results that must be within it (default {Criteria.content:g})"
    add("--content", type=_share, metavar="P", help=meaning)
    add("--confidence", type=_share, metavar="P", help=f"in that share (default {Criteria.confidence:g})")


def run(args: argparse.Namespace) -> int:
    from milkwatch.validation.validate import design_of, validate

    criteria = {name: given for name in asdict(Criteria()) if (given := getattr(args, name)) is not None}
    if (args.level or args.series or criteria) and not (args.level and args.series):
        raise InputError("an accuracy profile needs both --level COLUMN and --series COLUMN")
    inputs = [args.model, *args.spectra, args.reference]
    report = arguments.report_output(args.report, "Validation report", inputs) if args.report else None
    model = Model.load(args.model)
    limits = _limits(model.card, args.limit)
    spectra = arguments.spectra_for(args, model)
    design = design_of(spectra, args.level, args.series, Criteria(**criteria)) if args.level else None
    verdicts = assess(model, spectra)
    validation = validate(model, spectra, verdicts, limits=limits, design=design)
    if report:
        from milkwatch.report.validation import validation_report

        report.write(validation_report(model, spectra, verdicts, validation))
        print(f"Wrote {report.path}.", file=sys.stderr)
    if args.json:
        print(_as_json(validation))
        print_notes(*validation.notes)
    else:
        print_paragraphs(_scorecard(validation), sys.stdout)
    missed = any(target.acceptance and not target.acceptance.met for target in validation.targets)
    return 1 if missed else 0


def _as_json(validation: Validation) -> str:
    document = asdict(validation)
    for target in document["targets"]:
        del target["points"]  # `predict` gives the values
        if target["chart"]:
            for point in target["chart"]["points"]:
                point["time"] = format_time(point["time"])
    document["targets"] = {target["name"]: target for target in document["targets"]}
    return json.dumps(document, indent=2, allow_nan=False)


def _limits(card: Card, given: list[tuple[str, float]]) -> dict[str, float]:
    """The limits of `--limit`, by the card's own name for each target."""
    names = {key(target.name): target.name for target in card.targets}
    limits = {}
    for name, limit in given:
        if key(name) not in names:
            listed = printable(", ".join(names.values())) or "none"
            raise InputError(f"--limit: the model has no target {name!r}; it has {listed}")
        if names[key(name)] in limits:
            raise InputError(f"--limit: {name!r} has two limits; give it one")
        limits[names[key(name)]] = limit
    return limits


def _limit(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not (name and number(value) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a target and its limit; write it like fat=0.1")
    return name, number(value)


def _share(text: str) -> float:
    if not 0.5 <= number(text) <= 0.9999:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0.5 to 0.9999; write it like 0.9")
    return number(text)


def _percent(text: str) -> float:
    if not 0 < (value := number(text.removesuffix("%"))) <= 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage up to 100; write it like 15")
    return value


def _scorecard(validation: Validation) -> list[list[str]]:
    """The results as paragraphs for the terminal."""
    sections = [_overview(validation)]
    for target in validation.targets:
        sections += _target(target)
    if validation.classes:
        sections += _classes(validation.classes)
    return sections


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

"""`milkwatch validate`: a model against reference values, as text, JSON or a report."""

import argparse
import json
import sys
from dataclasses import asdict

from milkwatch.cli.arguments import add_model, add_report, report_output
from milkwatch.cli.inputs import add_reference, add_spectra, spectra_for
from milkwatch.cli.scorecard import print_scorecard
from milkwatch.cli.summary import print_notes
from milkwatch.columns import key, number
from milkwatch.validation.assessing import assess
from milkwatch.validation.results import Criteria, Validation
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.text import printable
from milkwatch_edge.formats.times import format_time
from milkwatch_edge.model.card import Card
from milkwatch_edge.model.runner import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_spectra(parser)
    add_reference(parser)
    add = parser.add_argument
    meaning = "exit 1 if the target's RMSEP is over this, as in fat=0.1; repeat for more"
    add("--limit", type=_limit, action="append", default=[], metavar="TARGET=RMSEP", help=meaning)
    add("--json", action="store_true", help="print every figure as JSON")
    add_report(parser)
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
    report = report_output(args.report, "Validation report", inputs) if args.report else None
    model = Model.load(args.model)
    limits = _limits(model.card, args.limit)
    spectra = spectra_for(args, model)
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
        print_scorecard(validation, sys.stdout)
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

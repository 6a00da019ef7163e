"""`milkwatch train`: calibrate, validate, and write the model file."""

import argparse
import sys
from pathlib import Path

from milkwatch.cli import arguments
from milkwatch.cli.summary import print_notes, print_summary
from milkwatch.columns import key
from milkwatch_edge.formats.files import MODEL
from milkwatch_edge.model.runner import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_spectra(parser)
    arguments.add_reference(parser)
    arguments.add_calibration_options(parser)
    add = parser.add_argument
    add("--classify", metavar="COLUMN", help="a column of classes to tell apart")
    arguments.add_out(parser)
    add("--recipe", type=Path, metavar="FILE", help="a TOML recipe, or a model file to fit again")
    add("--monitor", choices=["pca", "pls"], help="the kind of T² and Q monitor (default pca)")
    meaning = "the share of good spectra under each limit (default 0.99)"
    add("--confidence", type=float, metavar="P", help=meaning)
    add("--no-screening", action="store_true", help="keep every readable row, however odd")
    add = parser.add_mutually_exclusive_group().add_argument
    for choice, verb in (("drop", "leave out"), ("keep", "for a trial, keep")):
        meaning = f"{verb} targets that are predicted no better than by their mean"
        option = f"--{choice}-unpredictable"
        add(option, dest="unpredictable", action="store_const", const=choice, help=meaning)


def run(args: argparse.Namespace) -> int:
    from milkwatch.calibration.recipe import Recipe, read_recipe, with_options
    from milkwatch.cli.progress import progress_bar
    from milkwatch.numerics.parallel import on_cluster
    from milkwatch.report.training import training_report
    from milkwatch.screening import Screening
    from milkwatch.train import train

    inputs = [*args.spectra, args.reference, args.recipe]
    out = arguments.output(args.out, MODEL, [".onnx"], inputs=inputs)
    report = arguments.report_output(args.out.with_suffix(".html"), "Calibration report", inputs)
    monitor = {"kind": args.monitor, "confidence": args.confidence}
    options = {"seed": args.seed, "unpredictable": args.unpredictable, "monitor": monitor}
    recipe = with_options(read_recipe(args.recipe) if args.recipe else Recipe(), options)
    if args.no_screening:
        recipe = recipe.model_copy(update={"screening": Screening(spectra=False, references=False)})
    spectra = arguments.spectra_of(args, recipe)
    with on_cluster(args.dask), progress_bar() as progress:
        content, calibration = train(
            spectra,
            args.target,
            name=args.out.stem,
            recipe=recipe,
            group=args.group,
            classify=args.classify,
            progress=progress,
        )
    out.write(content)
    card = Model(content).card
    report.write(training_report(calibration, card, spectra))
    print_summary(card, sys.stdout)
    for name in args.target:
        if key(name) not in {key(target.name) for target in card.targets}:
            print_notes(f"Dropped {name}: the spectra predict it no better than its mean.")
    print(f"Wrote {args.out} ({len(content) / 1e6:.1f} MB), and its report {report.path}.", file=sys.stderr)
    return 0

"""`milkwatch compare`: several recipes on the same grouped folds."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from milkwatch.cli import arguments
from milkwatch.cli.summary import aligned
from milkwatch.report.wording import DIFFERENCE_HEADER
from milkwatch_edge.errors import InputError

if TYPE_CHECKING:
    from milkwatch.calibration.comparison import Score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_spectra(parser)
    arguments.add_reference(parser)
    arguments.add_calibration_options(parser)
    meaning = "a recipe, or `default`; repeat it. The others are tested against the first."
    parser.add_argument("--recipe", action="append", required=True, metavar="FILE", help=meaning)
    parser.add_argument("--folds", type=int, default=10, metavar="N", help="how many folds (default 10)")
    arguments.add_report(parser)
    parser.add_argument("--json", action="store_true", help="print every figure as JSON")


def run(args: argparse.Namespace) -> int:
    from milkwatch.calibration.comparison import compare
    from milkwatch.calibration.recipe import Recipe, read_recipe, with_options
    from milkwatch.cli.progress import progress_bar
    from milkwatch.numerics.parallel import on_cluster
    from milkwatch.train import dataset

    inputs = [*args.spectra, args.reference, *map(Path, args.recipe)]
    report = arguments.report_output(args.report, "Comparison of recipes", inputs) if args.report else None
    if len(set(args.recipe)) < 2 or args.folds < 3:
        raise InputError("a comparison needs at least two different --recipe and three --folds")
    stems = [Path(path).stem for path in args.recipe]
    recipes = {}
    for stem, path in zip(stems, args.recipe, strict=True):
        recipe = Recipe() if path == "default" else read_recipe(path)
        recipes[stem if stems.count(stem) == 1 else path] = with_options(recipe, {"seed": args.seed})
    with_input = [recipe for recipe in recipes.values() if recipe.input]
    if any(recipe.input != with_input[0].input for recipe in with_input):
        raise InputError("the recipes' [input] tables differ, and all must read the same data; keep one")
    data, held_out_by = dataset(
        arguments.spectra_of(args, next(iter(with_input), None)), args.target, args.group
    )
    with on_cluster(args.dask), progress_bar() as progress:
        scores = compare(data, recipes, args.folds, seed=args.seed or 0, progress=progress)
    if args.json:
        print(json.dumps({"held_out_by": held_out_by, "scores": list(map(asdict, scores))}, indent=2))
    else:
        header = ("Target", "Recipe", "RMSE", "Median", *DIFFERENCE_HEADER)
        print(*aligned([header, *map(_row, scores)]), sep="\n")
    folds = len(scores[0].fold_rmse)
    print(f"{folds} folds by {held_out_by}. Folds share training rows, so p is a guide.", file=sys.stderr)
    if report:
        from milkwatch.report.comparison import comparison_report

        report.write(comparison_report(scores, held_out_by, recipes, data))
    return 0


def _row(score: Score) -> list[str]:
    cells = [score.target, score.recipe, f"{score.rmse:.4g}", f"{score.median_absolute:.3g}"]
    if not (d := score.difference):
        return [*cells, "", "", "", "", "the baseline"]
    return [*cells, str(d), d.test, f"{d.p_corrected:.2g}", f"{d.cohens_d:+.2f}", d.verdict]

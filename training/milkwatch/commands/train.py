"""`milkwatch train`: calibrate, validate, and write the model file."""

import argparse
import sys
from pathlib import Path

from milkwatch.atomic import write_atomically
from milkwatch.commands.summary import print_summary, printable
from milkwatch_edge.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spectra", type=Path, nargs="+", metavar="SPECTRA", help="tables of spectra")
    parser.add_argument(
        "--target",
        action="append",
        required=True,
        metavar="NAME",
        help="a column to predict; repeat for more",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="MODEL.onnx", help="the model file to write"
    )
    parser.add_argument("--group", metavar="COLUMN", help="hold out rows together that match in this column")
    parser.add_argument("--recipe", type=Path, metavar="FILE", help="a TOML recipe, in place of the default")
    parser.add_argument(
        "--seed", type=int, metavar="N", help="for the folds and any random search (default 0)"
    )
    parser.add_argument(
        "--monitor", choices=["pca", "pls"], help="the kind of T² and Q monitor (default pca)"
    )
    parser.add_argument(
        "--confidence",
        type=float,
        metavar="P",
        help="the share of good spectra under each limit (default 0.99)",
    )
    parser.add_argument("--no-screening", action="store_true", help="keep every readable row, however odd")
    parser.add_argument(
        "--drop-unpredictable",
        action="store_true",
        help="leave out targets predicted no better than by their mean",
    )


def run(args: argparse.Namespace) -> int:
    from milkwatch.columns import key
    from milkwatch.commands.progress import progress_bar
    from milkwatch.reading import read_spectra
    from milkwatch.recipe import Recipe, read_recipe, with_options
    from milkwatch.training import train
    from milkwatch_edge.model import Model

    if args.out.suffix.lower() != ".onnx" or args.out.is_dir() or not args.out.parent.is_dir():
        raise InputError(f"--out {args.out}: name a file that ends in .onnx, in a folder that exists")
    recipe = with_options(
        read_recipe(args.recipe) if args.recipe else Recipe(),
        {
            "seed": args.seed,
            "unpredictable": "drop" if args.drop_unpredictable else None,
            "screening": {"spectra": False, "references": False} if args.no_screening else None,
            "monitor": {"kind": args.monitor, "confidence": args.confidence},
        },
    )
    spectra = read_spectra(args.spectra)
    with progress_bar() as progress:
        content = train(
            spectra, args.target, name=args.out.stem, recipe=recipe, group=args.group, progress=progress
        )
    write_atomically(args.out, content)
    card = Model(content).card
    print_summary(card, sys.stdout)
    for name in args.target:
        if key(name) not in {key(target.name) for target in card.targets}:
            print(
                f"Dropped {printable(name)}: the spectra predict it no better than its mean.", file=sys.stderr
            )
    print(f"Wrote {args.out} ({len(content) / 1e6:.1f} MB).", file=sys.stderr)
    return 0

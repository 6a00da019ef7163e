"""`milkwatch inspect`: run a model file's self-test, and print its card."""

import argparse
import sys

from milkwatch.cli import arguments
from milkwatch.cli.summary import print_summary
from milkwatch_edge.model.runner import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print the whole card as JSON")
    add("--recipe", action="store_true", help="print the recipe that the search ended on, as TOML")


def run(args: argparse.Namespace) -> int:
    model = Model.load(args.model)
    if args.json:
        print(model.card.model_dump_json(indent=2))
    elif args.recipe:
        import tomli_w

        print(tomli_w.dumps(model.card.recipe), end="")
    else:
        print_summary(model.card, sys.stdout)
        print(f"\nThe self-test passed. Results name this model {model.id!r}.")
    return 0

"""The options that name a command's spectra and lab results, and the functions that read those files."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from milkwatch.cli.summary import print_notes
from milkwatch.columns import has
from milkwatch.data.spectra import Spectra
from milkwatch.io import Input, read_spectra
from milkwatch.validation.assessing import check_kind
from milkwatch_edge.errors import InputError, problems
from milkwatch_edge.model.runner import Model

if TYPE_CHECKING:
    from milkwatch.calibration.recipe import Recipe


def add_spectra(parser: argparse.ArgumentParser) -> None:
    meaning = "tables, instrument files, folders or patterns"
    parser.add_argument("spectra", type=Path, nargs="+", metavar="SPECTRA", help=meaning)
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how to read files. Each is also a key of a recipe's [input]."""
    add = parser.add_argument_group("reading, where a file leaves doubt").add_argument
    add("--spectra-in", choices=["rows", "columns"], help="where both could be meant")
    add("--decimal", choices=["point", "comma"], help="the decimal mark in a number such as 1.234")
    add("--dates", choices=["day-first", "month-first"], help="the order in a date such as 01/02/2027")
    add("--encoding", metavar="NAME", help="the encoding of every text file (default: detected)")
    add("--sheet", metavar="NAME", help="the workbook's sheet of spectra")
    add("--channels", metavar="PREFIX", help="what the headers of the spectrum's columns start with")
    add(
        "--column",
        dest="columns",
        type=_renaming,
        action="append",
        metavar="NAME=HEADER",
        help="read a column under another name, as in sample=Vat; repeat for more",
    )
    add("--replicates", metavar="PATTERN", help="the suffix that tells replicates apart, as in '_[0-9]+'")


def add_input_recipe(parser: argparse.ArgumentParser) -> None:
    """Add `--recipe` to a command that uses only the recipe's [input]."""
    parser.add_argument("--recipe", type=Path, metavar="FILE", help="read as this recipe's [input] says")


def input_recipe(args: argparse.Namespace) -> Recipe | None:
    if not args.recipe:
        return None
    from milkwatch.calibration.recipe import read_recipe

    return read_recipe(args.recipe)


def add_reference(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("lab results").add_argument
    meaning = "a table of lab results, joined by sample or else by time"
    add("--reference", type=Path, metavar="FILE", help=meaning)
    add("--reference-sheet", metavar="NAME", help="the workbook's sheet of results")
    add("--window", type=float, metavar="MINUTES", help="join by time, at most this far apart")


def _renaming(text: str) -> tuple[str, str]:
    name, _, header = text.partition("=")
    if not (name.strip() and header.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a header; write it like sample=Vat")
    return name.strip(), header


def spectra_of(args: argparse.Namespace, recipe: Recipe | None = None) -> Spectra:
    """Read the command's spectra. The options override the recipe's [input]."""
    spectra = read_paths(args, args.spectra, recipe.input if recipe else None)
    if recipe is None:
        return spectra
    units = recipe.units
    check_kind(spectra, units.axis, units.signal, owner="the recipe")
    return replace(spectra, unit=spectra.unit or units.axis, signal=spectra.signal or units.signal)


def spectra_for(args: argparse.Namespace, model: Model) -> Spectra:
    """Read the spectra for a model to assess. The options override the [input] of the model's recipe."""
    return read_paths(args, args.spectra, input_of(model), model=model)


def input_of(model: Model) -> Input:
    """The [input] of the recipe that the model was trained with."""
    try:
        return Input.model_validate(model.card.recipe.get("input", {}))
    except ValidationError:
        raise InputError(f"{model.id}: its recipe's [input] is not understood; upgrade milkwatch") from None


def read_paths(
    args: argparse.Namespace, paths: Sequence[Path], base: Input | None = None, model: Model | None = None
) -> Spectra:
    """Read spectra with the options, which override `base`. The reader's notes go to standard error."""
    base = base or Input()
    given = {name: value for name in Input.model_fields if (value := getattr(args, name, None)) is not None}
    given["columns"] = base.columns | dict(args.columns or ())
    try:
        settings = Input.model_validate(base.model_dump() | given)
    except ValidationError as error:
        raise InputError(f"--{problems(error)[0]}") from None
    reference = getattr(args, "reference", None)
    spectra = read_spectra(paths, settings, reference=reference, onto=model.axis if model else None)
    for name, header in args.columns or ():
        if not has(spectra, name):
            raise InputError(f"--column {name}={header}: no file has a column {header!r}")
    print_notes(*spectra.notes)
    return spectra

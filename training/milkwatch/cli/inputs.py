"""The options that name a command's spectra and lab results, and reading those as they say."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from milkwatch.columns import has
from milkwatch.data.spectra import Spectra
from milkwatch.io import Input, read_spectra
from milkwatch.validation.assessing import check_kind
from milkwatch_edge.errors import InputError, problems
from milkwatch_edge.formats.terminal import printable
from milkwatch_edge.model.runner import Model

if TYPE_CHECKING:
    from milkwatch.calibration.recipe import Recipe


def add_spectra(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "spectra",
        type=Path,
        nargs="+",
        metavar="SPECTRA",
        help="tables, instrument files, folders or patterns",
    )
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Each is a key of a recipe's [input] too."""
    add = parser.add_argument_group("reading, where a file leaves doubt").add_argument
    add("--spectra-in", choices=["rows", "columns"], help="where both could be meant")
    add("--decimal", choices=["point", "comma"], help="the decimal mark in a number such as 1.234")
    add("--dates", choices=["day-first", "month-first"], help="the order in a date such as 01/02/2027")
    add("--encoding", metavar="NAME", help="the code page of text that is not Unicode (default cp1252)")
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
    """For a command that only reads, and calibrates nothing."""
    parser.add_argument("--recipe", type=Path, metavar="FILE", help="read as this recipe's [input] says")


def input_recipe(args: argparse.Namespace) -> Recipe | None:
    if not args.recipe:
        return None
    from milkwatch.calibration.recipe import read_recipe

    return read_recipe(args.recipe)


def add_reference(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("lab results").add_argument
    add(
        "--reference",
        type=Path,
        metavar="FILE",
        help="a table of lab results, joined by sample or else by time",
    )
    add("--reference-sheet", metavar="NAME", help="the workbook's sheet of results")
    add("--window", type=float, metavar="MINUTES", help="join by time, at most this far apart")


def _renaming(text: str) -> tuple[str, str]:
    name, _, header = text.partition("=")
    if not (name.strip() and header.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a header; write it like sample=Vat")
    return name.strip(), header


def spectra_of(args: argparse.Namespace, recipe: Recipe | None = None) -> Spectra:
    """The spectra, read as the options and then the recipe say."""
    spectra = read_paths(args, args.spectra, recipe.input if recipe else None)
    if recipe is None:
        return spectra
    check_kind(spectra, recipe.units.axis, recipe.units.signal, "the recipe")
    return replace(
        spectra, unit=spectra.unit or recipe.units.axis, signal=spectra.signal or recipe.units.signal
    )


def spectra_for(args: argparse.Namespace, model: Model) -> Spectra:
    """Spectra for a model to assess, read as the options and then its own recipe say."""
    return read_paths(args, args.spectra, input_of(model), model)


def input_of(model: Model) -> Input:
    try:
        return Input.model_validate(model.card.recipe.get("input", {}))
    except ValidationError:
        raise InputError(f"{model.id}: its recipe's [input] is not understood; upgrade milkwatch") from None


def read_paths(
    args: argparse.Namespace, paths: Sequence[Path], base: Input | None = None, model: Model | None = None
) -> Spectra:
    """The options override `base`. What the reader has to tell goes to standard error."""
    base = base or Input()
    given = {name: value for name in Input.model_fields if (value := getattr(args, name, None)) is not None}
    given["columns"] = base.columns | dict(args.columns or ())
    try:
        settings = Input.model_validate(base.model_dump() | given)
    except ValidationError as error:
        raise InputError(f"--{problems(error)[0]}") from None
    spectra = read_spectra(
        paths, settings, reference=getattr(args, "reference", None), onto=model.axis if model else None
    )
    for name, header in args.columns or ():
        if not has(spectra, name):
            raise InputError(f"--column {name}={header}: no file has a column {header!r}")
    for note in spectra.notes:
        print(printable(note), file=sys.stderr)
    return spectra

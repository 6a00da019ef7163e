"""The options that several commands share: checking their values and output files, and reading the files they name."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from milkwatch.cli.summary import print_notes
from milkwatch.columns import has, number
from milkwatch.data.spectra import Spectra
from milkwatch.io import Input, read_spectra
from milkwatch.io.sources import expanded
from milkwatch.validation.assessing import check_kind
from milkwatch_edge.errors import InputError, problems
from milkwatch_edge.formats.files import Kind, Output, report_kind
from milkwatch_edge.model.runner import Model

if TYPE_CHECKING:
    from milkwatch.calibration.recipe import Recipe

MAX_COUNT = 10_000
MIN_RATE = 1e-4


def rate(text: str) -> float:
    """The argparse type of a rate per second."""
    if not (value := number(text)) >= MIN_RATE:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number of at least {MIN_RATE:g}; write it like 5 or 0.2"
        )
    return value


def count(text: str) -> int:
    """The argparse type of a number of readings."""
    if not 1 <= (value := number(text)) <= MAX_COUNT or not value.is_integer():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {MAX_COUNT}")
    return int(value)


def output(path: Path, kind: Kind, suffixes: Sequence[str], *, inputs: Iterable[Path | None]) -> Output:
    """A file to write, checked before the work starts. `inputs` may name folders and patterns."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: name a file that ends in {suffixes[0]}")
    files, _ = expanded([each for each in inputs if each], besides=())
    return Output(path, kind, inputs=files)


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="also write a report")


def report_output(path: Path, title: str, inputs: Iterable[Path | None]) -> Output:
    return output(path, report_kind(title), [".html", ".htm"], inputs=inputs)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file from `milkwatch train`")


def add_out(parser: argparse.ArgumentParser, metavar: str = "MODEL.onnx", what: str = "model file") -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help=f"the {what} to write")


def add_calibration_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", action="append", default=[], metavar="NAME", help="a column to predict; repeat for more")
    add("--group", metavar="COLUMN", help="hold out rows together that match in this column")
    add("--seed", type=int, metavar="N", help="for the folds and any random search (default 0)")
    add("--dask", metavar="ADDRESS", help="search on the Dask cluster whose scheduler is at this address")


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
    meaning = "read a column under another name, as in sample=Vat; repeat for more"
    add("--column", dest="columns", type=_renaming, action="append", metavar="NAME=HEADER", help=meaning)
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

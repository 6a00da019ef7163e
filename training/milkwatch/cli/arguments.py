"""The options that several commands share, and the checks on their values and output files."""

import math
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterable, Sequence
from pathlib import Path

from milkwatch.columns import number
from milkwatch.io.sources import expanded
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.files import Kind, Output, report_kind

MAX_COUNT = 10_000
MIN_RATE = 1e-4


def rate(text: str) -> float:
    """The argparse type of a rate per second."""
    if not (value := number(text)) >= MIN_RATE:
        raise ArgumentTypeError(f"{text!r} is not a number of at least {MIN_RATE:g}; write it like 5 or 0.2")
    return value


def count(text: str) -> int:
    """The argparse type of a number of readings."""
    if not 1 <= (value := number(text)) <= MAX_COUNT or value != math.floor(value):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {MAX_COUNT}")
    return int(value)


def output(path: Path, kind: Kind, suffixes: Sequence[str], *, inputs: Iterable[Path | None]) -> Output:
    """A file to write, checked before the work starts. `inputs` may name folders and patterns."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: name a file that ends in {suffixes[0]}")
    files, _ = expanded([each for each in inputs if each], besides=())
    return Output(path, kind, inputs=files)


def add_report(parser: ArgumentParser) -> None:
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="also write a report")


def report_output(path: Path, title: str, inputs: Iterable[Path | None]) -> Output:
    return output(path, report_kind(title), [".html", ".htm"], inputs=inputs)


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file from `milkwatch train`")


def add_out(parser: ArgumentParser, metavar: str = "MODEL.onnx", what: str = "model file") -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help=f"the {what} to write")


def add_calibration_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", action="append", default=[], metavar="NAME", help="a column to predict; repeat for more")
    add("--group", metavar="COLUMN", help="hold out rows together that match in this column")
    add("--seed", type=int, metavar="N", help="for the folds and any random search (default 0)")
    add("--dask", metavar="ADDRESS", help="search on the Dask cluster whose scheduler is at this address")

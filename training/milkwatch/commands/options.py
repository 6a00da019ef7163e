"""Options that several commands share."""

import argparse
from pathlib import Path

from milkwatch.reading import read_spectra
from milkwatch.spectra import Spectra


def add_spectra(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spectra", type=Path, nargs="+", metavar="SPECTRA", help="tables of spectra")


def spectra_of(args: argparse.Namespace) -> Spectra:
    return read_spectra(args.spectra)


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", type=_page, metavar="FILE.html", help="also write a report")


def _page(text: str) -> Path:
    """Only a page, so that a slip cannot write over a table."""
    if (path := Path(text)).suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise argparse.ArgumentTypeError("name a file that ends in .html, in a folder that exists")
    return path


def add_calibration_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", action="append", default=[], metavar="NAME", help="a column to predict; repeat for more")
    add("--group", metavar="COLUMN", help="hold out rows together that match in this column")
    add("--seed", type=int, metavar="N", help="for the folds and any random search (default 0)")
    add("--dask", metavar="ADDRESS", help="search on the Dask cluster whose scheduler is at this address")

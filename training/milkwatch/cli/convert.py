"""`milkwatch convert`: write any readable input as the plain table, and describe what was read."""

import argparse
from collections import Counter
from collections.abc import Iterator

import numpy as np

from milkwatch.cli import arguments
from milkwatch.columns import key, number, places, samples, text
from milkwatch.data.spectra import Spectra
from milkwatch.io.files import described
from milkwatch.io.sources import listed
from milkwatch.io.table import write_table
from milkwatch_edge.formats.files import PLAIN_TABLE
from milkwatch_edge.formats.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_spectra(parser)
    arguments.add_reference(parser)
    arguments.add_out(parser, "TABLE.csv", "table")
    arguments.add_input_recipe(parser)


def run(args: argparse.Namespace) -> int:
    out = arguments.output(
        args.out, PLAIN_TABLE, [".csv"], inputs=[*args.spectra, args.reference, args.recipe]
    )
    spectra = arguments.spectra_of(args, arguments.input_recipe(args))
    for name in spectra.columns:
        text(spectra, name)  # refuses a column that could be misread
    with out.open_text() as file:
        write_table(spectra, file)
    for line in (*_description(spectra), f"Wrote {out.path}."):
        print(printable(line))
    return 0


def _description(spectra: Spectra) -> Iterator[str]:
    for kind, count in Counter(spectra.formats).items():
        yield f"Read {count} {'file' if count == 1 else 'files'}: {kind}."
    yield f"Spectra: {len(spectra)}, of {len(set(samples(spectra)))} samples; {spectra.signal or 'signal not stated'}."
    yield f"Channels: {described(spectra.axis)} {spectra.unit or '(unit not stated)'}."
    yield f"Other columns: {listed([*spectra.columns], 30) or 'none'}."
    rows = np.flatnonzero(np.isnan(spectra.values).any(axis=1)).tolist()
    if unreadable := [str(spectra.places[row]) for row in rows]:
        yield f"Spectra with an unreadable channel ({len(unreadable)}): {listed(unreadable)}."
    for name, cells in spectra.columns.items():
        pairs = zip(cells, places(spectra, name), strict=True)
        not_numbers = [f"{cell[:40]!r} at {at}" for cell, at in pairs if cell and np.isnan(number(cell))]
        mostly_numbers = 2 * len(not_numbers) <= sum(map(bool, cells))
        if not_numbers and mostly_numbers and key(name) != "sample":
            yield f"Not numbers in column {name!r} ({len(not_numbers)}): {listed(not_numbers)}."

"""Reading speed and memory: a large table beside pandas, and x,y files beside NumPy. All simulated.

Run as `python -m benchmarks.reading`. Times are CPU seconds, the best of interleaved rounds.
"""

import resource
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from benchmarks.cost import side_by_side
from milkwatch.io import read_spectra
from milkwatch.simulate import simulate_milk

ROWS = 10_000
DISTINCT = 100
FILES = 500

cpu_seconds = partial(side_by_side, number=1, rounds=3, clock=time.process_time)


def table(folder: Path) -> None:
    milk = simulate_milk(DISTINCT)
    lines = [",".join(f"{value:.6f}" for value in row) for row in milk.values]
    path = folder / "table.csv"
    with path.open("w") as file:
        print("sample,time,fat", *milk.axis, sep=",", file=file)
        for row in range(ROWS):
            facts = (milk.columns[name][row % DISTINCT] for name in ("time", "fat"))
            print(f"S{row}", *facts, lines[row % DISTINCT], sep=",", file=file)
    before = psutil.Process().memory_info().rss
    values = read_spectra(path).values
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before  # taken before pandas runs
    ours, peer = cpu_seconds(partial(read_spectra, path), partial(pd.read_csv, path))
    np.testing.assert_allclose(values[-DISTINCT:], milk.values[:DISTINCT], atol=1e-6)
    print(f"{values.shape} table: {ours:.2f} s, pandas {peer:.2f} s, ratio {ours / peer:.2f} (at most 1.5)")
    print(
        f"Peak resident memory added: {peak / 1e6:.0f} MB, {peak / values.nbytes:.2f} times the array (at most 3)"
    )


def folders(folder: Path) -> None:
    milk = simulate_milk(1)
    text = "".join(f"{x:.4f},{y:.6f}\n" for x, y in zip(milk.axis, milk.values[0], strict=True))
    files = [folder / f"vat{index}.txt" for index in range(FILES)]
    for file in files:
        file.write_text(text)
    ours, peer = cpu_seconds(
        partial(read_spectra, files), lambda: [np.loadtxt(f, delimiter=",") for f in files]
    )
    print(
        f"An x,y file of {milk.axis.size} points: {1e3 * ours / FILES:.1f} ms, {ours / peer:.1f} times numpy.loadtxt's"
    )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        table(Path(scratch))
        folders(Path(scratch))

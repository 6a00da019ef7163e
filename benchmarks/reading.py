"""Reading speed and memory: a large table beside pandas, and folders of single spectra. All simulated.

Run as `python -m benchmarks.reading`. Times are CPU seconds, the best of interleaved rounds.
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from milkwatch.reading import read_spectra
from milkwatch.simulate import simulate_milk

ROWS, DISTINCT = 10_000, 100
FILES = (500, 2000)


def cpu_seconds(*calls: Callable[[], object], rounds: int) -> list[float]:
    def once(call: Callable[[], object]) -> float:
        start = time.process_time()
        call()
        return time.process_time() - start

    times = [[once(call) for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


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
    ours, peer = cpu_seconds(partial(read_spectra, path), partial(pd.read_csv, path), rounds=3)
    np.testing.assert_allclose(values[-DISTINCT:], milk.values[:DISTINCT], atol=1e-6)
    print(f"{values.shape} table: {ours:.2f} s, pandas {peer:.2f} s, ratio {ours / peer:.2f} (at most 1.5)")
    print(
        f"Peak resident memory added: {peak / 1e6:.0f} MB, {peak / values.nbytes:.2f} times the array (at most 3)"
    )


def folders(folder: Path) -> None:
    milk = simulate_milk(1)
    text = "".join(f"{x:.4f},{y:.6f}\n" for x, y in zip(milk.axis, milk.values[0], strict=True))
    for count in FILES:
        (own := folder / str(count)).mkdir()
        for index in range(count):
            (own / f"vat{index}.csv").write_text(text)
        (seconds,) = cpu_seconds(partial(read_spectra, own), rounds=1)
        print(
            f"{count} files of {milk.axis.size} points: {seconds:.1f} s, {1e3 * seconds / count:.2f} ms each"
        )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        table(Path(scratch))
        folders(Path(scratch))

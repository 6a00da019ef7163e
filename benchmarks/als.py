"""The ALS baseline in ONNX beside pybaselines: `python -m benchmarks.als`."""

import time
from functools import partial
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cohort import DATA
from benchmarks.cost import side_by_side
from milkwatch.io import read_spectra
from milkwatch.steps import ALS
from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.runner import open_session

TIMED = 8  # spectra, one at a time as the line sends them


def by_pybaselines(step: ALS, x: Floats) -> Floats:
    """pybaselines counts the fits after the first. At this tolerance it too stops once no weight changes."""
    asls = import_module("pybaselines").Baseline(np.arange(x.shape[1])).asls
    settings = {"lam": step.smoothness, "p": step.asymmetry, "max_iter": step.iterations - 1, "tol": 1e-12}
    return np.array([row - asls(row, **settings)[0] for row in x])


def compare(step: ALS, x: Floats) -> None:
    ndx = import_module("ndonnx")
    start = time.perf_counter()
    spectra = ndx.argument(shape=("N", x.shape[1]), dtype=ndx.float64)
    content = ndx.build({"x": spectra}, {"y": step.fit(x).apply(spectra)}).SerializeToString()
    session = open_session(content)
    built = time.perf_counter() - start

    def by_onnx(rows: Floats) -> Floats:
        return np.concatenate([session.run(None, {"x": row[None]})[0] for row in rows])

    found = by_onnx(x)
    few = x[np.arange(TIMED) * len(x) // TIMED]
    ours, theirs = side_by_side(partial(by_onnx, few), partial(by_pybaselines, step, few), number=1)
    print(
        f"| {x.shape[1]:,} | {step.smoothness:.0e} | {np.abs(found - by_pybaselines(step, x)).max():.1e} "
        f"| {np.abs(found - step.apply(x)).max():.1e} | {1e3 * ours / TIMED:.2f} | {1e3 * theirs / TIMED:.2f} "
        f"| {ours / theirs:.1f} | {len(content) / 1000:.0f} | {built:.1f} |"
    )


def main() -> None:
    gases = read_spectra([DATA / "classification/epa_gases.csv"]).values
    gases = gases / np.abs(gases).max(axis=1, keepdims=True)
    print(f"{len(gases)} gas spectra scaled to a peak of 1; differences are the largest at any point.\n")
    print(
        "| Points | Lambda | From pybaselines | From NumPy | ONNX, ms | pybaselines, ms | Ratio | kB | Build, s |"
    )
    print("|---" * 9 + "|")
    for x in (gases[:, np.arange(1060) * gases.shape[1] // 1060], gases):
        for smoothness in (1e6, 1e8):
            compare(ALS(smoothness), x)
    milk = read_spectra([DATA / "regression/milk_nir.csv"]).values[:308]
    step = ALS().fit(milk)
    ours, theirs = side_by_side(partial(step.apply, milk), partial(by_pybaselines, step, milk), number=1)
    print(
        f"\nIn training, {len(milk)} x {milk.shape[1]} milk spectra: {ours:.3f} s; pybaselines {theirs:.3f} s."
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

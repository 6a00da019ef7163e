"""Instrument transfer: `python -m benchmarks.transfer [corn] [scale]`, or both."""

import time
from dataclasses import replace

import numpy as np
from chemotools.adaptation import PiecewiseDirectStandardization  # type: ignore[import-untyped]

from benchmarks.calibration import faults, finer, flagged
from benchmarks.cohort import COHORT, references, rmse, split
from benchmarks.cost import side_by_side
from benchmarks.parts import run_parts
from milkwatch import columns
from milkwatch.simulate import simulate_milk
from milkwatch.train import train
from milkwatch.transfer import transfer
from milkwatch_edge.model.runner import Model

PAIRS = 15
DRAWS = 5
PDS_SETTINGS = ((25, 1, False), (25, 2, False))  # window, components, scale


def corn() -> None:
    """Means over random draws of the paired training samples, scored on the secondary's test rows.

    The peer runs with its defaults, and with the better of two other settings for each target.
    """
    primary = split("corn").train
    targets = COHORT["corn"]
    content = train(primary, targets, name="m5")[0]
    parent = Model(content)
    for instrument in ("mp5", "mp6"):
        parts = split("corn", instrument=instrument)
        assert columns.samples(parts.train) == columns.samples(primary)
        x = parts.test.values
        y = references(parts.test, targets)
        ours = []
        peer = []
        covered = []
        alarms = []
        for seed in range(DRAWS):
            rows = np.random.default_rng(seed).permutation(len(primary))[:PAIRS]
            first = primary.take(rows)
            second = parts.train.take(rows)
            model = Model(transfer(content, first, second, name=instrument))
            outputs = model.run(x)
            ours.append([rmse(errors) for errors in (outputs["values"] - y).T])
            covered.append(np.mean((outputs["low"] <= y) & (y <= outputs["high"]), axis=0))
            alarms.append([flagged(model, each).mean() for each in (x, *faults(x).values())])
            for setting in ((), *PDS_SETTINGS):
                pds = PiecewiseDirectStandardization(*setting).fit(second.values, X_source=first.values)
                peer.append([rmse(errors) for errors in (parent.run(pds.transform(x))["values"] - y).T])
        default, *tuned = np.reshape(peer, (DRAWS, -1, len(targets))).mean(axis=0)
        own = Model(train(parts.train, targets, name=instrument)[0])
        print(f"{'m5 to ' + instrument:28}", *(f"{name:>8}" for name in targets))
        for label, figures in {
            "RMSEP, no transfer": [rmse(errors) for errors in (parent.run(x)["values"] - y).T],
            "  milkwatch": np.mean(ours, axis=0),
            "  milkwatch, worst draw": np.max(ours, axis=0),
            "  chemotools PDS, default": default,
            "  chemotools PDS, other": np.min(tuned, axis=0),
            f"  trained anew on {len(parts.train)}": [
                rmse(errors) for errors in (own.run(x)["values"] - y).T
            ],
            "Covered": np.mean(covered, axis=0),
        }.items():
            print(f"{label:28}", *(f"{figure:8.3f}" for figure in figures))
        shares = zip(("good", *faults(x)), np.mean(alarms, axis=0), strict=True)
        print("Flagged:", ", ".join(f"{kind} {share:.1%}" for kind, share in shares), end="")
        print(f"; good in the worst draw {np.max(alarms, axis=0)[0]:.1%}\n")


def scale() -> None:
    milk = finer(simulate_milk(60, replicates=1), 14_416)
    content = train(milk, ["fat", "protein"], name="fine")[0]
    first = milk.take(np.arange(PAIRS))
    noise = np.random.default_rng(1).normal(0, 1e-3, first.values.shape)
    second = replace(first, values=1.1 * first.values + 0.02 + noise)
    start = time.process_time()
    moved = transfer(content, first, second, name="moved")
    seconds = time.process_time() - start
    parent = Model(content)
    model = Model(moved)
    old, new = side_by_side(
        lambda: parent.run(first.values[:1]), lambda: model.run(second.values[:1]), number=20
    )
    print(
        f"simulated, 14,416 channels: {seconds:.0f} CPU s; {len(content) / 1e6:.1f} to {len(moved) / 1e6:.1f} MB; "
        f"{old * 1e3:.2f} to {new * 1e3:.2f} ms a spectrum"
    )


if __name__ == "__main__":
    run_parts(corn, scale)

"""Genetic wavelength selection at the whey-protein paper's size, on simulated spectra: `python -m benchmarks.genetic`.

The selection is timed whole. The peer computes the same fitness with scikit-learn's PLS, for a sample of the very
sets that the selection scored, and its time is scaled to all of them.
"""

import sys
import time
from unittest.mock import patch

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from threadpoolctl import threadpool_limits

from milkwatch.data.dataset import Dataset
from milkwatch.steps.selectors import COMPONENTS, Genetic, Subsets, binned, stretches
from milkwatch_edge.arrays import Floats, Mask

ROWS = 197
CHANNELS = 14_416
SAMPLES = 42
PLANTED = (1050.0, 1540.0, 2850.0)  # /cm
WIDTH = 12.0  # a band's SD, in /cm
TIMED = 400
TARGET = 10


def simulated(seed: int) -> Dataset:
    """Replicated spectra of 60 independent bands. The target is the sum of three, each of which it needs."""
    rng = np.random.default_rng(seed)
    axis = np.linspace(400, 4000, CHANNELS)
    centres = np.concatenate([PLANTED, rng.uniform(400, 4000, 57)])
    samples = np.arange(ROWS) * SAMPLES // ROWS
    amounts = rng.normal(size=(SAMPLES, len(centres)))[samples]
    x = amounts @ np.exp(-0.5 * ((axis - centres[:, None]) / WIDTH) ** 2) + rng.normal(
        0, 0.2, (ROWS, CHANNELS)
    )
    y = amounts[:, : len(PLANTED)].sum(axis=1) + rng.normal(0, 0.05, SAMPLES)[samples]
    return Dataset.of(x, y, axis, samples)


def peer(subsets: Subsets, mask: Mask) -> float:
    """One fit for each fold, from which every number of components is read."""
    x = subsets.data.x[:, mask]
    y = subsets.data.y
    squares = 0.0
    for held in subsets.folds:
        model = PLSRegression(min(COMPONENTS, x.shape[1]), scale=False).fit(x[~held], y[~held])
        terms = (x[held] - x[~held].mean(axis=0)) @ model.x_rotations_ * model.y_loadings_
        squares += ((y[~held].mean() + np.cumsum(terms, axis=1) - y[held]) ** 2).sum(axis=0)
    return float(np.sqrt(np.min(squares) / len(y)))


def selected(data: Dataset) -> tuple[Genetic, float, Mask]:
    """The fitted step, its CPU seconds, and the sets of bins that its generations scored."""
    step = Genetic()
    with patch.object(Subsets, "errors", autospec=True, side_effect=Subsets.errors) as errors:
        start = time.process_time()
        step = step.fitted(data)
        seconds = time.process_time() - start
    # The first call ranks the intervals, and the last chooses how many bins to keep.
    return step, seconds, np.vstack([call.args[1] for call in errors.call_args_list[1:-1]])


def main() -> None:
    passed = True
    for seed in range(3):
        data = simulated(seed)
        step, seconds, sets = selected(data)
        subsets = Subsets(binned(data, stretches(CHANNELS, step.bins)))
        sample = sets[:: len(sets) // TIMED]
        start = time.process_time()
        errors = np.array([peer(subsets, mask) for mask in sample])
        theirs = (time.process_time() - start) * len(sets) / len(sample)
        difference = np.abs(subsets.errors(sample) / errors - 1).max()
        near: Floats = np.abs(data.axis[:, None] - PLANTED) / WIDTH
        found = int((near[step.kept_].min(axis=0) < 1).sum())
        inside = near.min(axis=1) < 3
        print(
            f"seed {seed}: {len(sets):,} sets in {seconds:.1f} CPU s; scikit-learn {theirs:.0f} s, scaled from "
            f"{len(sample)} sets; {theirs / seconds:.1f} times faster; fitness differs by {difference:.0e}\n"
            f"  planted bands found: {found} of {len(PLANTED)}; {len(step.kept_):,} channels kept, "
            f"{inside[step.kept_].mean():.0%} of them in those bands, which cover {inside.mean():.0%} of the axis; "
            f"mean frequency {step.frequencies_[inside].mean():.2f} inside, "
            f"{step.frequencies_[~inside].mean():.2f} outside"
        )
        passed &= bool(inside[step.kept_].mean() > 2 * inside.mean())  # more than chance would put there
        passed &= bool(theirs / seconds >= TARGET and found == len(PLANTED) and difference < 1e-6)
    sys.exit(0 if passed else "a target was missed")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

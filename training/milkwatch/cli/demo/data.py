"""What the demo trains on, and what it then streams."""

import numpy as np

from milkwatch.columns import samples, times
from milkwatch.data.spectra import Spectra
from milkwatch.simulate import Fault, simulate_milk, with_faults
from milkwatch_edge.errors import InputError

TRAINING_SAMPLES = 150
TRAINING_SHARE = 0.7
# Each fault, how far into the stream it starts, and the share of the stream that it lasts.
FAULTS: tuple[tuple[Fault, float, float], ...] = (
    ("air bubble", 0.10, 0.01),
    ("added water", 0.20, 0.04),
    ("fouling", 0.32, 0.07),
    ("cleaning", 0.39, 0.06),
)
WORN_FROM = 0.5  # and to the end


def simulated(count: int) -> tuple[Spectra, Spectra]:
    """A lab's samples in duplicate, and `count` readings of other milk, some with a fault."""
    faults = {
        int(start * count) + step: fault
        for fault, start, share in FAULTS
        for step in range(min(max(1, round(share * count)), 10))
    }
    worn: dict[int, Fault] = dict.fromkeys(range(int(WORN_FROM * count), count), "worn cell")
    stream = with_faults(simulate_milk(count, replicates=1, seed=1), worn | faults)
    return simulate_milk(TRAINING_SAMPLES, replicates=2, seed=0), stream


def earlier_and_later(spectra: Spectra) -> tuple[Spectra, Spectra]:
    """A table cut in two, in time order. A sample goes with its first row, and undated rows come last."""
    seconds = times(spectra)
    order = np.arange(len(spectra)) if seconds is None else np.argsort(seconds, kind="stable")
    names = np.array(samples(spectra))[order]
    trains = np.isin(names, names[: int(TRAINING_SHARE * len(names))])
    if trains.all() or not trains.any():
        raise InputError(
            f"{spectra.places[order[-1]]}: no sample is left to stream once the first {TRAINING_SHARE:.0%} "
            "of the rows and their replicates are used for training; give a table with more samples"
        )
    return spectra.take(order[trains]), spectra.take(order[~trains])

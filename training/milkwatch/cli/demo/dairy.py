"""A simulated dairy: the milk to train on and to stream, a PLC that says when the line is cleaned, and a lab."""

from collections.abc import Iterator, Sequence

import numpy as np
import orjson

from milkwatch.columns import numbers, samples, text, times
from milkwatch.data.spectra import Spectra
from milkwatch.simulate import Fault, simulate_milk, with_faults
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Target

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
PRODUCT = "cheese milk"
SPECIFICATION = {"fat": [3.5, 7.2], "protein": [3.4, 5.8]}
MAX_CORRECTION = 0.06  # as a share of the target's largest calibrated value
SETTLING_READINGS = 2
LAB_EVERY, LAB_DELAY = 2, 2  # in readings: far busier and quicker than a real lab, to fit in a demo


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


def settings(targets: Sequence[Target], rate: float) -> str:
    """The lines of the daemon's config for this dairy's instrument."""
    lines = [f"settle_seconds = {(SETTLING_READINGS + 0.5) / rate}", f'products."{PRODUCT}" = {{}}']
    for target in targets:
        lines.append(f"max_correction.{target.name} = {MAX_CORRECTION * target.maximum:.2g}")
        if target.name in SPECIFICATION:
            lines.append(f"specification.{target.name} = {SPECIFICATION[target.name]}")
    return "\n".join(lines)


def plc_and_lab_messages(stream: Spectra, targets: Sequence[str]) -> Iterator[dict[str, bytes]]:
    """For each row, the messages that go before its spectrum, by the last level of their topic."""
    faults = text(stream, "fault")
    names = samples(stream)
    references = {name: numbers(stream, name).tolist() for name in targets}
    modes = ["cleaning" if fault == "cleaning" else "production" for fault in faults]
    for row, mode in enumerate(modes):
        due = {}
        checked = row - LAB_DELAY
        if row == 0 or mode != modes[row - 1]:
            due["state"] = orjson.dumps({"mode": mode, "product": PRODUCT})
        if checked >= 0 and checked % LAB_EVERY == 0 and faults[checked] in ("", "worn cell"):
            values = {name: column[checked] for name, column in references.items()}
            due["reference"] = orjson.dumps({"id": names[checked], "values": values})
        yield due

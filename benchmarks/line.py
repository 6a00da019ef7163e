"""The daemon on a line, behind Mosquitto: `python -m benchmarks.line [feedback] [swaps]`."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

from benchmarks.cohort import COHORT, references, rmse, split
from benchmarks.parts import run_parts
from benchmarks.stand import resident_mb
from milkwatch import columns
from milkwatch.simulate import TARGETS, simulate_milk
from milkwatch.train import train
from tests.rig.broker import Mosquitto
from tests.rig.client import Collector
from tests.rig.daemon import Daemon

EVERY = 20  # readings to a lab result
PHASES = (0, 5, 10, 15)  # which reading of those gets it: each scenario is run for each, and pooled
DAY = 86400
SWAPS = 1000


@contextmanager
def running(content: bytes, settings: str) -> Iterator[tuple[Daemon, Collector, Path]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        (model := folder / "milk.onnx").write_bytes(content)
        broker = Mosquitto(folder / "broker")
        stack.callback(broker.start().kill)
        daemon = Daemon(folder / "edge", broker.url, model, instrument=settings)
        stack.callback(daemon.kill)
        stack.callback((collector := Collector(broker.port)).close)
        yield daemon.start(), collector, model


def _replay(content: bytes, phase: int | None, wrong: bool, delay: float) -> list[dict[str, Any]]:
    """The later weeks in order. A grossly wrong result is off by 1, which is over ten times the model's error."""
    test = split("milk_nir").test
    targets = COHORT["milk_nir"]
    times = columns.times(test)
    y = references(test, targets)
    assert times is not None
    events = [
        (time, 0, "spectrum", {"id": row, "time": time, "values": test.values[row].tolist()})
        for row, time in enumerate(times.tolist())
    ]
    for count, row in enumerate([] if phase is None else range(phase, len(test), EVERY)):
        lab = y[row] + (wrong and count % 10 == 4) * (-1) ** (count // 10)
        events.append(
            (
                times[row] + delay,
                1,
                "reference",
                {"id": row, "values": dict(zip(targets, lab.tolist(), strict=True))},
            )
        )
    with running(content, f"max_correction = {{ {', '.join(f'{name} = 0.3' for name in targets)} }}") as (
        _daemon,
        collector,
        _model,
    ):
        for *_, topic, message in sorted(events, key=lambda event: event[:2]):
            collector.send(message, f"milkwatch/line1/{topic}")
        return collector.results(len(test))


def feedback() -> None:
    parts = split("milk_nir")
    targets = COHORT["milk_nir"]
    content = train(parts.train, targets, name="milk")[0]
    y = references(parts.test, targets)
    print(f"{'':28}{'RMSEP of ' + ', '.join(targets):34}covered when good, and share good")
    for name, phases, wrong, delay in (
        ("no lab results", [None], False, 0),
        ("one reading in 20", PHASES, False, 0),
        ("a tenth of them wrong", PHASES, True, 0),
        ("each two days late", PHASES, False, 2 * DAY),
    ):
        results = [result for phase in phases for result in _replay(content, phase, wrong, delay)]
        truth = y[[int(r["id"]) for r in results]]
        good = np.array([r["quality"] == "good" for r in results])
        values, limits = (
            np.array([[r[key][t] for t in targets] for r in results]) for key in ("values", "intervals")
        )
        inside = ((limits[..., 0] <= truth) & (truth <= limits[..., 1]))[good].mean(axis=0)
        print(
            f"{name:28}",
            *(f"{rmse(e):10.4f}" for e in (values - truth).T),
            *(f"{share:7.1%}" for share in (*inside, good.mean())),
        )


def swaps() -> None:
    """Two simulated 1,060-channel models in turn, with readings sent while each one loads."""
    contents = [train(simulate_milk(40, seed=seed), TARGETS, name="milk")[0] for seed in (0, 1)]
    spectra = simulate_milk(20, replicates=1, seed=2).values.round(6).tolist()
    resident = []
    with running(contents[0], "max_correction = { protein = 0.3 }") as (daemon, collector, model):
        process = psutil.Process(daemon.pid)
        for swap in range(1, SWAPS + 1):
            model.write_bytes(contents[swap % 2])
            process.send_signal(signal.SIGHUP)
            for number, values in enumerate(spectra, (swap - 1) * len(spectra)):
                collector.send({"id": number, "values": values})
            daemon.wait_for_metric("milkwatch_reloads_total", swap, outcome="taken")
            resident.append(resident_mb(daemon))
        results = collector.results(SWAPS * len(spectra))
    in_order = [result["id"] for result in results] == [str(number) for number in range(SWAPS * len(spectra))]
    print(f"{SWAPS} swaps: {len(results)} results of {SWAPS * len(spectra)} readings; in order: {in_order}")
    print("resident MB after each tenth:", *(f"{mb:.1f}" for mb in resident[SWAPS // 10 - 1 :: SWAPS // 10]))


if __name__ == "__main__":
    run_parts(feedback, swaps)

"""A long run of mixed traffic, which fails unless the daemon's memory, file descriptors and store stay flat.

Four instruments send simulated milk as JSON and float32, some of it malformed, among lab results, changes of state
and scrapes. The first quarter of the run fills the history and is not judged. The last is compared with the second.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import orjson
import psutil

from benchmarks.stand import resident_mb
from tests.rig.broker import SHIPPED_LIMITS, Mosquitto
from tests.rig.client import Collector
from tests.rig.daemon import Daemon
from tests.rig.faults.trial import MODEL, SPECTRUM

LINES = ("line1", "line2", "line3", "line4")
ROUND = 1000  # readings between samples
FEWEST_READINGS = 200_000  # a run this short can still fail on warm-up: memory levels off after a million
EACH_LINE = "max_correction.protein = 0.3\nspecification.fat = [3, 8]\nsettle_seconds = 0.01\n"
HISTORY = "[history]\nmax_megabytes = 5\n"


class Sample(NamedTuple):
    """The store is all of the state directory, so it includes the write-ahead log."""

    resident_mb: float
    descriptors: float
    store_mb: float


ALLOWED_GROWTH = Sample(resident_mb=2.0, descriptors=0, store_mb=1.0)


def spectra(rng: random.Random, first: int) -> Iterator[tuple[str, bytes]]:
    """A round's topics and payloads, with the changes of state among them."""
    noise = np.random.default_rng(rng.getrandbits(32)).normal(0, 1e-5, (ROUND, len(SPECTRUM)))
    for number, values in enumerate((SPECTRUM + noise).round(6), first):
        topic = f"milkwatch/{rng.choice(LINES)}"
        kind = rng.random()
        if rng.random() < 0.005:
            mode = rng.choices(["production", "cleaning", "idle", "unheard of"], [20, 1, 1, 1])[0]
            yield f"{topic}/state", orjson.dumps({"mode": mode, "product": f"batch {number}"})
        if kind < 0.02:
            yield f"{topic}/{rng.choice(['spectrum', 'spectrum/f32'])}", rng.randbytes(rng.randrange(1, 2000))
        elif kind < 0.5:
            reading = {"id": f"vat {number}", "time": time.time(), "values": values}
            yield f"{topic}/spectrum", orjson.dumps(reading, option=orjson.OPT_SERIALIZE_NUMPY)
        else:
            yield f"{topic}/spectrum/f32", values.astype("<f4").tobytes()


def lab_results(rng: random.Random, results: list[dict[str, Any]]) -> Iterator[tuple[str, object]]:
    """For a few of a round's readings. Some name no reading, and those for a bad one are malformed."""
    for result in rng.sample(results, 10):
        values = {name: value + rng.gauss(0.05, 0.05) for name, value in result["values"].items()}
        uid = result["uid"] + ("?" if rng.random() < 0.2 else "")
        yield f"milkwatch/{result['instrument']}/reference", {"uid": uid, "values": values}


def soak(daemon: Daemon, collector: Collector, readings: int, seed: int) -> Iterator[Sample]:
    """Raises TimeoutError if a reading gets no result."""
    rng = random.Random(seed)
    process = psutil.Process(daemon.pid)
    for first in range(0, readings, ROUND):
        for topic, payload in spectra(rng, first):
            collector.send(payload, topic)
        daemon.scrape()
        daemon.scrape("/")
        results = collector.results(ROUND)
        assert len(results) == ROUND, "there are more results than readings"
        assert not any("internal" in result["reasons"] for result in results), daemon.log
        collector.heard.clear()
        for topic, reference in lab_results(rng, results):
            collector.send(reference, topic)
        yield Sample(resident_mb(daemon), process.num_fds(), megabytes(daemon.state_dir))


def megabytes(folder: Path) -> float:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # pruned meanwhile
            total += path.stat().st_size
    return total / 1e6


def grown(samples: list[Sample]) -> list[str]:
    """Prints each quarter's median, and names what has grown by more than is allowed."""
    size = len(samples) // 4
    names = []
    print(f"{'quarter':<12} {1:>8} {2:>8} {3:>8} {4:>8} {'peak':>8} {'growth':>8} {'allowed':>8}")
    for name, allowed, series in zip(Sample._fields, ALLOWED_GROWTH, zip(*samples, strict=True), strict=True):
        quarters = [median(series[quarter * size :][:size]) for quarter in range(4)]
        growth = quarters[3] - quarters[1]
        print(f"{name:<12}", *(f"{figure:8.1f}" for figure in (*quarters, max(series), growth, allowed)))
        if growth > allowed:
            names.append(name)
    return names


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--readings", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.readings < FEWEST_READINGS:
        parser.error(
            f"--readings must be at least {FEWEST_READINGS}, so that the first quarter covers the warm-up"
        )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        broker = Mosquitto(folder / "broker", tuning=SHIPPED_LIMITS)
        daemon = Daemon(folder / "edge", broker.url, MODEL, instrument=EACH_LINE, tables=HISTORY, lines=LINES)
        for process in (broker, daemon):
            stack.callback(process.kill)
            process.start()
        collector = Collector(broker.port, ("milkwatch/+/result",))
        stack.callback(collector.close)
        began = time.monotonic()
        samples = list(soak(daemon, collector, arguments.readings, arguments.seed))
        good = daemon.metric("milkwatch_readings_total", quality="good")
        matched = daemon.metric("milkwatch_references_total", outcome="matched")
    assert good, "no reading was good"
    assert matched, "no lab result was matched"
    print(f"{len(samples) * ROUND:,} readings answered in {time.monotonic() - began:.0f} s:", end=" ")
    print(f"{good:,.0f} good, {matched:,.0f} matched with a lab result")
    names = grown(samples)
    print(f"NOT FLAT: {', '.join(names)}" if names else "flat")
    return 1 if names else 0


if __name__ == "__main__":
    sys.exit(main())

"""The daemon's memory, start-up time and latency behind Mosquitto, on simulated 1,060-channel milk.

Latency runs from an instrument's publish to a consumer's receipt, so it includes the broker twice.
Between readings, the same run times a plain synced write and a plain trip through the broker.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import orjson
import psutil

from benchmarks.cost import train_command
from milkwatch.simulate import TARGETS, simulate_milk
from milkwatch.spectra import Spectra
from tests.rig.broker import Mosquitto
from tests.rig.client import Collector
from tests.rig.daemon import Daemon

RATE = 50
STARTS = 5
BACKLOG = 5000
EVERYTHING = """shadow = "{}"
max_correction = {{ protein = 0.3 }}
specification = {{ fat = [3, 8] }}
[sparkplug]
group = "dairy"
"""


def train(model: Path, seed: int) -> Path:
    train_command(simulate_milk(120, seed=seed), TARGETS, model)
    return model


def start_up(daemon: Daemon) -> None:
    seconds = []
    for _ in range(STARTS):
        daemon.stop()
        began = time.perf_counter()
        daemon.start()
        seconds.append(time.perf_counter() - began)
    print(f"start to subscribed: median {np.median(seconds):.2f} s, worst {max(seconds):.2f} s of {STARTS}")


def latency(collector: Collector, payloads: list[bytes], folder: Path, lab: Spectra | None) -> None:
    sent, echoed, syncs = [], [], []
    with (folder / "sync").open("wb", buffering=0) as file:
        for number, payload in enumerate(payloads):
            sent.append(time.perf_counter())
            collector.send(payload)
            time.sleep(0.5 / RATE)
            began = time.perf_counter()
            file.write(bytes(8192))
            os.fsync(file.fileno())
            echoed.append(time.perf_counter())
            syncs.append(echoed[-1] - began)
            collector.send(payload, "bench/echo")
            if lab and number % 20 == 0:
                values = {name: float(lab.columns[name][number]) for name in TARGETS}
                collector.send({"id": number, "values": values}, "milkwatch/line1/reference")
            time.sleep(max(0, sent[-1] + 1 / RATE - time.perf_counter()))
    collector.results(len(payloads))

    def since(times: list[float], topic: str) -> list[float]:
        arrivals = (heard.at for heard in collector.heard if heard.topic == topic)
        return [at - began for began, at in zip(times, arrivals, strict=False)]

    for name, seconds in (
        (f"spectrum to result at {RATE}/s", since(sent, "milkwatch/line1/result")),
        ("synced write alone", syncs),
        ("broker alone, one way", since(echoed, "bench/echo")),
    ):
        median, p99 = 1000 * np.percentile(seconds, [50, 99])
        print(f"{name}: median {median:.2f} ms, 99th percentile {p99:.2f} ms of {len(seconds)}")


def backlog(daemon: Daemon, collector: Collector, payloads: list[bytes]) -> None:
    process, done = psutil.Process(daemon.pid), len(collector.results(0))
    process.suspend()
    [collector.send(payloads[number % len(payloads)]) for number in range(BACKLOG)][-1].wait_for_publish()
    before = sum(process.cpu_times()[:2])
    process.resume()
    collector.results(done + BACKLOG)
    cpu = sum(process.cpu_times()[:2]) - before
    print(f"backlog of {BACKLOG}: {1e6 * cpu / BACKLOG:.0f} us of CPU per reading")
    print(f"resident after the backlog: {process.memory_info().rss / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readings", type=int, default=1000)
    parser.add_argument("--model", type=Path, help="a model of simulated milk, to save training one")
    parser.add_argument("--everything", action="store_true", help="with a shadow, lab results and Sparkplug")
    arguments = parser.parse_args()
    milk = simulate_milk(arguments.readings, replicates=1, seed=2)
    spectra = milk.values.round(6)
    payloads = [orjson.dumps({"id": n, "values": values.tolist()}) for n, values in enumerate(spectra)]
    with ExitStack() as stack:
        # Not /tmp, which is often in memory, where a sync costs nothing.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        broker = Mosquitto(folder / "broker")
        model = (arguments.model or train(folder / "milk.onnx", 0)).resolve()
        settings = EVERYTHING.format(train(folder / "shadow.onnx", 1)) if arguments.everything else ""
        daemon = Daemon(folder / "edge", broker.url, model, instrument=settings)
        stack.callback(broker.start().kill)
        stack.callback(daemon.kill)
        collector = Collector(broker.port, ("milkwatch/+/result", "bench/echo"))
        stack.callback(collector.close)
        start_up(daemon)
        latency(collector, payloads, folder, milk if arguments.everything else None)
        print(f"resident: {psutil.Process(daemon.pid).memory_info().rss / 1e6:.0f} MB")
        backlog(daemon, collector, payloads)


if __name__ == "__main__":
    main()

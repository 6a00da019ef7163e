"""The daemon's memory, start-up time and latency behind Mosquitto, on simulated 1,060-channel milk.

Latency runs from an instrument's publish to a consumer's receipt, so it includes the broker twice.
Between readings, the same run times a plain synced write and a plain trip through the broker.
"""

import argparse
import os
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.stand import Stand, resident_mb
from milkwatch.simulate import TARGETS
from tests.rig.daemon import Daemon

RATE, STARTS, BACKLOG = 50, 5, 5000
LINES = ["line1"]
EVERYTHING = """shadow = "{}"
max_correction = {{ protein = 0.3 }}
specification = {{ fat = [3, 8] }}
[sparkplug]
group = "dairy"
"""


def start_up(daemon: Daemon) -> None:
    seconds = []
    for _ in range(STARTS):
        daemon.stop()
        began = time.perf_counter()
        daemon.start()
        seconds.append(time.perf_counter() - began)
    print(f"start to subscribed: median {np.median(seconds):.2f} s, worst {max(seconds):.2f} s of {STARTS}")


def latency(stand: Stand, with_lab: bool) -> None:
    collector, count = stand.collector, len(stand.milk.values)
    sent, echoed, syncs = [], [], []
    with (stand.folder / "sync").open("wb", buffering=0) as file:
        for row, (payload, topic) in enumerate(stand.messages(LINES, count)):
            sent.append(time.perf_counter())
            collector.send(payload, topic)
            time.sleep(0.5 / RATE)
            began = time.perf_counter()
            file.write(bytes(8192))
            os.fsync(file.fileno())
            echoed.append(time.perf_counter())
            syncs.append(echoed[-1] - began)
            collector.send(payload, "bench/echo")
            if with_lab and row % 20 == 0:
                values = {name: float(stand.milk.columns[name][row]) for name in TARGETS}
                collector.send({"id": stand.sent, "values": values}, "milkwatch/line1/reference")
            time.sleep(max(0, sent[-1] + 1 / RATE - time.perf_counter()))
    collector.results(count)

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a model of simulated milk, to save training one")
    parser.add_argument("--everything", action="store_true", help="with a shadow, lab results and Sparkplug")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        stand = Stand(stack, arguments.model)
        settings = EVERYTHING.format(stand.train("shadow", seed=1)) if arguments.everything else ""
        start_up(daemon := stand.daemon(LINES, settings))
        latency(stand, arguments.everything)
        print(f"resident: {resident_mb(daemon):.0f} MB")
        cpu = stand.backlog(daemon, LINES, BACKLOG).cpu_us
        print(f"backlog of {BACKLOG}: {cpu:.0f} us of CPU per reading, then {resident_mb(daemon):.0f} MB")


if __name__ == "__main__":
    main()

"""A Mosquitto with the shipped limits, a model of simulated 1,060-channel milk, and daemons to measure with them."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import orjson
import psutil

from benchmarks.cost import train_command
from milkwatch.simulate import TARGETS, simulate_milk
from milkwatch_edge.arrays import Floats
from tests.rig.broker import SHIPPED_LIMITS, Mosquitto
from tests.rig.client import Collector
from tests.rig.daemon import Daemon
from tests.rig.processes import Process, wait_until

FULL_HISTORY = "[history]\nmax_megabytes = 10\n"  # after 2,000 readings, each new one pushes an old one out


class Form(NamedTuple):
    """How a numbered spectrum is sent."""

    topic: str
    encode: Callable[[int, Floats], bytes]


def _json(number: int, values: Floats) -> bytes:
    return orjson.dumps({"id": number, "time": round(time.time()), "values": values.tolist()})


JSON = Form("spectrum", lambda number, values: _json(number, values.round(6)))
FORMS = {
    "JSON, 6 decimals": JSON,
    "JSON, all digits": Form("spectrum", _json),
    "float32": Form("spectrum/f32", lambda _, values: values.astype("<f4").tobytes()),
}


class Spent(NamedTuple):
    """For each reading."""

    cpu_us: float
    wall_us: float


class Stand:
    """`sent` is the id of the latest message."""

    def __init__(self, stack: ExitStack, model: Path | None) -> None:
        # Not /tmp, which is often in memory, where a sync costs nothing.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        self.milk, self._stack, self.sent = simulate_milk(1000, replicates=1, seed=2), stack, 0
        self.model = model.resolve() if model else self.train("milk", seed=0)
        self.broker = self.keep(Mosquitto(self.folder / "broker", tuning=SHIPPED_LIMITS)).start()
        self.collector = Collector(self.broker.port, ("milkwatch/+/result", "bench/echo"))
        stack.callback(self.collector.close)

    def train(self, name: str, seed: int) -> Path:
        train_command(simulate_milk(120, seed=seed), TARGETS, model := self.folder / f"{name}.onnx")
        return model

    def keep[P: Process](self, process: P) -> P:
        """It ends with the stand."""
        self._stack.callback(process.kill)
        return process

    def daemon(self, lines: Sequence[str], instrument: str = "", tables: str = "") -> Daemon:
        """Not yet started. Its node is named after its first instrument."""
        node = lines[0]
        return self.keep(
            Daemon(self.folder / node, self.broker.url, self.model, "", instrument, tables, lines, node)
        )

    def messages(self, lines: Sequence[str], count: int, form: Form = JSON) -> Iterator[tuple[bytes, str]]:
        """Payloads with their topics, from the instruments in turn."""
        for line, values in islice(zip(cycle(lines), cycle(self.milk.values)), count):
            self.sent += 1
            yield form.encode(self.sent, values), f"milkwatch/{line}/{form.topic}"

    def backlog(self, process: Process, lines: Sequence[str], count: int, form: Form = JSON) -> Spent:
        """From the process's waking to its last result."""
        with process.frozen():
            [self.collector.send(*each) for each in self.messages(lines, count, form)][-1].wait_for_publish()
            done = self._watch(process, count)
        return done()

    def steady(self, process: Process, lines: Sequence[str], count: int, rate: float) -> Spent:
        done, began = self._watch(process, count), time.perf_counter()
        for number, message in enumerate(self.messages(lines, count)):
            time.sleep(max(0, began + number / rate - time.perf_counter()))
            self.collector.send(*message)
        return done()

    def _watch(self, process: Process, count: int) -> Callable[[], Spent]:
        """Starts the clocks. What it gives waits for that many results, and stops them."""
        heard, measured = self.collector.heard, psutil.Process(process.pid)
        heard.clear()
        cpu, began = sum(measured.cpu_times()[:2]), time.perf_counter()

        def done() -> Spent:
            wait_until(lambda: len(heard) >= count, "the results", timeout=30 + count / 500)
            spent = sum(measured.cpu_times()[:2]) - cpu, heard[-1].at - began
            assert all(orjson.loads(each.payload)["values"] for each in heard)
            return Spent(*(1e6 * seconds / count for seconds in spent))

        return done


def resident_mb(process: Process) -> float:
    return float(psutil.Process(process.pid).memory_info().rss / 1e6)

"""One scenario's broker, daemon, instrument and consumer, and the count at its end."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import orjson

from tests.rig.broker import SHIPPED_LIMITS, Mosquitto
from tests.rig.daemon import Daemon
from tests.rig.faults.clients import Consumer, Instrument
from tests.rig.faults.proxy import Proxy
from tests.rig.faults.tally import Answer, Tally, tally
from tests.rig.manual import ROOT
from tests.rig.processes import wait_until

MODEL = ROOT / "tests/released/model-1.onnx"  # of simulated milk, on 133 channels
SPECTRUM: list[float] = orjson.loads(MODEL.with_suffix(".json").read_bytes())["spectrum"]


class Trial:
    """A scenario calls `start_broker` and `make_daemon`, and then does its harm while readings are sent.

    The seed fixes every choice, but not the machine's timing.
    """

    broker: Mosquitto
    daemon: Daemon

    def __init__(self, folder: Path, seed: int, short: bool, stack: ExitStack) -> None:
        self.folder = folder
        self.random = random.Random(seed)
        self._short = short
        self._stack = stack

    def size(self, full: int, short: int) -> int:
        return short if self._short else full

    def start_broker(self, settings: str = "") -> Mosquitto:
        """With the limits that milkwatch ships, and the instrument and the consumer on its first listener."""
        self.broker = Mosquitto(self.folder / "broker", f"allow_anonymous true\n{settings}", SHIPPED_LIMITS)
        self._stack.callback(self.broker.kill)
        self.broker.start()
        self._instrument = Instrument(self.broker.port, _payload)
        self._consumer = Consumer(self.broker.port)
        self._stack.callback(self._instrument.close)
        self._stack.callback(self._consumer.close)
        return self.broker

    def start_proxy(self) -> Proxy:
        proxy = Proxy(self.broker.port)
        self._stack.callback(proxy.close)
        return proxy

    def make_daemon(self, url: str = "", mqtt: str = "", instrument: str = "") -> Daemon:
        """Not yet started. Readings count only once it has subscribed for the first time."""
        self.daemon = Daemon(
            self.folder / "edge", url or self.broker.url, MODEL, mqtt=mqtt, instrument=instrument
        )
        self._stack.callback(self.daemon.kill)
        return self.daemon

    @property
    def answers(self) -> list[Answer]:
        return self._consumer.answers()

    def send(self, count: int) -> list[int]:
        """Gives their numbers, once the broker has them all. Not for use while readings are `flowing`."""
        self._instrument.send(count)
        return self._instrument.acknowledged[-count:]

    @contextmanager
    def flowing(self) -> Iterator[None]:
        """Meanwhile readings are sent in small bunches, at about 400 a second."""
        done = threading.Event()
        rhythm = random.Random(self.random.random())

        def flow() -> None:
            while not done.wait(rhythm.uniform(0, 0.02)):
                self.send(rhythm.randint(1, 8))

        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(flow)
            try:
                yield
            finally:
                done.set()
            running.result()

    def pause(self, most: float) -> None:
        """Until a random moment."""
        time.sleep(self.random.uniform(0, most))

    def wait_for_answer(self, number: int) -> None:
        """Until that reading or a later one is answered. Raises TimeoutError once the daemon makes no more headway."""
        before = None
        while True:
            try:
                wait_until(lambda: self._consumer.has_reached(number), f"the result of reading {number}")
                return
            except TimeoutError:  # results may wait until a deep backlog has been taken in
                if before == (before := (len(self.answers), self.daemon.metric("milkwatch_readings_total"))):
                    raise

    def catch_up(self) -> None:
        """Until all that has been sent so far is answered."""
        self.wait_for_answer(wait_until(lambda: self._instrument.acknowledged, "a reading")[-1])

    def count(self) -> Tally:
        """Once one last reading is answered and the outbox is empty, or results have stopped coming."""
        with suppress(TimeoutError):
            self.wait_for_answer(*self.send(1))
            self.daemon.wait_for_metric("milkwatch_outbox_messages", 0)
            self.wait_for_answer(*self.send(1))  # it follows whatever the outbox still held
        return tally(self._instrument.acknowledged, self.answers)


Scenario = Callable[[Trial], str]


def run(scenario: Scenario, folder: Path, seed: int, short: bool) -> tuple[Tally, str]:
    """The count, and the scenario's own account of the harm that it did."""
    with ExitStack() as stack:
        trial = Trial(folder, seed, short, stack)
        account = scenario(trial)
        return trial.count(), account


def _payload(number: int) -> bytes:
    values = [SPECTRUM[0] + number * 1e-12, *SPECTRUM[1:]]  # an exact repeat would be `frozen`
    return orjson.dumps({"id": number, "seq": number, "values": values})

"""The daemon's loop, and its life from the config to the last commit. `Daemon.cycle` is the path of a reading."""

import gc
import logging
import re
import select
import signal
import socket
import time
import zlib
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from prometheus_client import Histogram

from milkwatch_edge.config import Config, load_config
from milkwatch_edge.daemon import service
from milkwatch_edge.daemon.reload import Reloader, audit_changes
from milkwatch_edge.interfaces import Context, Input, Output
from milkwatch_edge.lines.line import Lines
from milkwatch_edge.lines.snapshot import HealthCheck, Snapshot
from milkwatch_edge.metrics import Metrics
from milkwatch_edge.plant import Plant, load_plant
from milkwatch_edge.readings.events import Spectrum
from milkwatch_edge.store.folder import count_aside, locked, mending
from milkwatch_edge.store.schema import Unwritable
from milkwatch_edge.store.store import Store

log = logging.getLogger(__name__)

# Each input and output, after the table of the config that switches it on. Only those that are on are imported.
INPUTS = [("mqtt", "milkwatch_edge.inputs.mqtt:MqttInput")]
OUTPUTS = [
    ("mqtt", "milkwatch_edge.outputs.mqtt:MqttOutput"),
    ("sparkplug", "milkwatch_edge.outputs.sparkplug.node:SparkplugOutput"),
    ("metrics", "milkwatch_edge.outputs.prometheus:PrometheusOutput"),
    ("metrics", "milkwatch_edge.web.server:WebOutput"),
]

WAIT_SECONDS = 0.2  # the longest between two cycles
ALARM_LOG_SECONDS = 1.0
DRAIN_SECONDS = 2.0
PROCESSING_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
STORE_FAILING = "The store cannot be written. Spectra wait at the broker until that is mended."


class Daemon:
    """The inputs, the lines and the outputs, around one store. Unwinding `on_close` closes the inputs and outputs."""

    def __init__(self, plant: Plant, store: Store, *, node: str, on_close: ExitStack) -> None:
        self._store = store
        self._lines = Lines(plant.instruments, store)
        self._alarms_logged_at = 0.0
        snapshot = Snapshot(self._lines.snapshots, time.monotonic())
        self.context = context = Context(plant, snapshot, store, Metrics(), node=node, on_close=on_close)
        self._declare_metrics(context.metrics, store, plant.config.state_dir)
        self._note_plant()
        self._inputs: list[Input] = _switched_on(INPUTS, context)
        self._take_snapshot()
        self._outputs: list[Output] = _switched_on(OUTPUTS, context)

    def cycle(self) -> None:
        """Wait a moment for anything to arrive, and deal with all that has."""
        poll = select.poll()  # `select.select` fails on a descriptor above 1023
        poll.poll(1000 * min([WAIT_SECONDS, *(each.prepare_wait(poll) for each in self._inputs)]))
        events = [event for each in self._inputs for event in each.poll()]
        records = self._lines.handle(events)  # assess and judge
        for output in self._outputs:
            output.enqueue(records)
        if self._store.commit_is_due:
            with suppress(Unwritable):  # the changes wait for the next cycle
                self._store.commit()
        if not self._store.pending:
            for each in self._inputs:
                each.committed()  # acknowledge
        self._take_snapshot()
        for output in self._outputs:
            output.publish()

        now = time.monotonic()
        for event in events:
            if isinstance(event, Spectrum):
                self._processing.observe(now - event.arrival.monotonic)
        if now - self._alarms_logged_at >= ALARM_LOG_SECONDS:
            self._alarms_logged_at = now
            self._lines.log_alarms(now)
        self._store.checkpoint_if_due()

    def reconfigure(self, plant: Plant) -> None:
        """Switch to a reloaded plant, between two readings."""
        self.context.plant = plant
        self._note_plant()
        self._lines.reconfigure(plant.instruments)
        for each in self._inputs:
            each.reconfigure()
        self._take_snapshot()

    def drain(self) -> None:
        """Deliver what can be delivered quickly. The rest is safe in the store, or where it came from."""
        deadline = time.monotonic() + DRAIN_SECONDS
        while any(output.busy for output in self._outputs) and time.monotonic() < deadline:
            self.cycle()

    def _note_plant(self) -> None:
        plant = self.context.plant
        audit_changes(plant, self._store)
        self._store.history.limits = plant.config.history
        for place, model in plant.models().items():
            log.info("%s: model %s", place, model)

    def _take_snapshot(self) -> None:
        checks = [check for each in self._inputs for check in each.checks()]
        checks.append(HealthCheck("store_writable", not self._store.failing, STORE_FAILING))
        self.context.snapshot = Snapshot(
            self._lines.snapshots, time.monotonic(), undelivered=self._store.undelivered, checks=tuple(checks)
        )

    def _declare_metrics(self, metrics: Metrics, store: Store, folder: Path) -> None:
        metrics.gauge("store_failing", "1 while the store cannot be written.", lambda: store.failing)
        metrics.gauge(
            "damaged_stores", "Damaged stores that lie set aside in state_dir.", lambda: count_aside(folder)
        )
        metrics.gauge(
            "outbox_messages",
            "Results stored but not yet taken by the broker.",
            lambda: self.context.snapshot.undelivered,
        )
        full = metrics.counter(
            "disk_full", "Writes that found the disk full, and took room from the history."
        )
        store.on_full_disk = full.inc
        self._processing = Histogram(
            "milkwatch_processing_seconds",
            "From a spectrum's arrival until its result is stored and sent.",
            buckets=PROCESSING_BUCKETS,
            registry=metrics.registry,
        )


def run(path: Path, signals: list[int]) -> None:
    """Run until `signals` holds one other than SIGHUP. It starts over if it can mend what stopped it."""
    gc.freeze()  # or the collector would now and then hold up a reading, to look through every module
    folder = load_config(path).state_dir
    with locked(folder):
        while not _stopping(signals):
            with mending(folder):
                _serve(path, folder, signals)


def node_name(config: Config, store: Store) -> str:
    """The daemon's name. It names the MQTT session, so it must outlast a change of host name and differ by daemon."""
    if config.node:
        return config.node
    if not (name := store.get("node")):
        setting = repr((config.state_dir.resolve(), sorted(each.name for each in config.instruments)))
        host = re.sub(r"[^\w-]", "-", socket.gethostname().partition(".")[0])
        name = f"{host}-{zlib.crc32(setting.encode()):08x}"
        store.put("node", name)
        store.commit()
    return str(name)


def _serve(path: Path, folder: Path, signals: list[int]) -> None:
    plant = load_plant(path)
    with closing(Store(folder, plant.config.history)) as store:
        with ExitStack() as on_close:
            daemon = Daemon(plant, store, node=node_name(plant.config, store), on_close=on_close)
            del plant  # a reload must be able to free its models
            reloader = Reloader(path, daemon.context, daemon.reconfigure)
            watchdog = service.Watchdog()
            service.notify("READY=1")
            while not _stopping(signals):
                if signal.SIGHUP in signals:
                    signals.remove(signal.SIGHUP)
                    reloader.request()
                reloader.poll()
                daemon.cycle()
                watchdog.feed()
            service.notify("STOPPING=1")
            daemon.drain()
        with suppress(Unwritable):
            store.commit()
        log.info("stopped, with %d results in the outbox", store.undelivered)


def _switched_on(parts: list[tuple[str, str]], context: Context) -> list[Any]:
    return [resolve_name(name)(context) for table, name in parts if getattr(context.plant.config, table)]


def _stopping(signals: list[int]) -> bool:
    return bool(set(signals) - {signal.SIGHUP})

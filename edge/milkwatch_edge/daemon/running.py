"""The daemon's life, from its config to its last commit."""

import fcntl
import gc
import logging
import shutil
import signal
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from milkwatch_edge.config import load_config
from milkwatch_edge.daemon import service
from milkwatch_edge.daemon.loop import Daemon
from milkwatch_edge.daemon.reload import Reloader
from milkwatch_edge.errors import InputError
from milkwatch_edge.mqtt.link import Link, node_name
from milkwatch_edge.outputs.metrics import Metrics
from milkwatch_edge.outputs.prometheus import LineMetrics
from milkwatch_edge.readings.plant import load_plant
from milkwatch_edge.store.archive import Archive
from milkwatch_edge.store.damage import count_aside, fails_check, finish_setting_aside, is_damage, set_aside
from milkwatch_edge.store.schema import LOCK, file_errors
from milkwatch_edge.store.store import Store, Unwritable, is_full
from milkwatch_edge.web.server import serving

log = logging.getLogger(__name__)

FULL_BYTES = 1 << 20  # as it opens a store, SQLite may call a full disk an I/O error


def run(path: Path, signals: list[int]) -> None:
    """Until `signals` holds one other than SIGHUP. It starts over if it can mend what stopped it."""
    gc.freeze()  # or the collector would now and then hold up a reading, to look through every module
    folder = load_config(path).state_dir
    try:
        with _locked(folder):
            while not _stopping(signals):
                with _making_room(folder), _setting_damage_aside(folder):
                    return _serve(path, folder, signals)
    except (sqlite3.Error, Unwritable) as error:
        raise InputError(
            f"{folder}: cannot use this state_dir: {error}; check the disk and its rights"
        ) from None


def _stopping(signals: list[int]) -> bool:
    return bool(set(signals) - {signal.SIGHUP})


@contextmanager
def _making_room(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        vague = getattr(error, "sqlite_errorcode", 0) & 0xFF in (
            sqlite3.SQLITE_IOERR,
            sqlite3.SQLITE_CANTOPEN,
        )
        with file_errors():
            full = is_full(error) or (vague and shutil.disk_usage(folder).free < FULL_BYTES)
        if not (full and Archive(folder).drop_oldest()):
            raise
        log.warning("the disk is full, so the oldest history goes to make room for the store")


@contextmanager
def _setting_damage_aside(folder: Path) -> Iterator[None]:
    finish_setting_aside(folder)
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not (is_damage(error) or fails_check(folder)):
            raise
        set_aside(folder, error)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with file_errors():
            folder.mkdir(mode=0o750, parents=True, exist_ok=True)
            file = stack.enter_context((folder / LOCK).open("ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"{folder}: another daemon is using this state_dir; give each its own"
                ) from None
        yield


def _serve(path: Path, folder: Path, signals: list[int]) -> None:
    plant, metrics, reloader = load_plant(path), Metrics(), Reloader(path)
    config = plant.config
    with (
        closing(Store(folder, config.history)) as store,
        closing(Link(plant, node := node_name(config, store), metrics)) as link,
    ):
        daemon, sparkplug = Daemon(plant, store, link, metrics), None
        if config.sparkplug:
            from milkwatch_edge.outputs.sparkplug.node import Node

            sparkplug = Node(config.sparkplug, node, link.client_id, daemon, store, metrics.registry)
        del plant  # a reload must be able to free its models
        metrics.registry.register(LineMetrics(lambda: daemon.lines.values()))
        metrics.damaged_stores.set_function(lambda: count_aside(folder))
        with serving(config.metrics, metrics.registry, daemon):
            watchdog = service.Watchdog()
            service.notify("READY=1")
            try:
                while not _stopping(signals):
                    if signal.SIGHUP in signals:
                        signals.remove(signal.SIGHUP)
                        reloader.ask()
                    daemon.reload(reloader)
                    daemon.turn()
                    if sparkplug:
                        sparkplug.turn()
                    watchdog.feed()
                service.notify("STOPPING=1")
            finally:
                if sparkplug:
                    sparkplug.stop()
            daemon.stop()

"""The daemon's life, from its config to its last commit."""

import gc
import logging
import re
import signal
import socket
import zlib
from contextlib import ExitStack, closing
from pathlib import Path

from milkwatch_edge.config import Config, load_config
from milkwatch_edge.daemon import service
from milkwatch_edge.daemon.loop import Daemon
from milkwatch_edge.daemon.reload import Reloader
from milkwatch_edge.plant import load_plant
from milkwatch_edge.store.folder import locked, mending
from milkwatch_edge.store.store import Store

log = logging.getLogger(__name__)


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
        daemon.commit()
        log.info("stopped, with %d results in the outbox", store.undelivered)


def _stopping(signals: list[int]) -> bool:
    return bool(set(signals) - {signal.SIGHUP})

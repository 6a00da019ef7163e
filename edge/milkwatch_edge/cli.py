"""The `milkwatch-edge` command."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from milkwatch_edge import service
from milkwatch_edge.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="milkwatch-edge", description="Turn spectra from MQTT into predictions, each with a verdict."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, action, summary in (
        ("run", run, "run the daemon until it gets SIGTERM or Ctrl-C"),
        ("check", check, "load the config and its models and run their self-tests; connects to nothing"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("config", type=Path, metavar="CONFIG.toml")
        command.set_defaults(action=action)
    arguments = parser.parse_args(argv)
    # The commands import NumPy late, so that this comes first: the daemon has no use for a pool of threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        arguments.action(arguments.config)
    except InputError as error:
        print(f"milkwatch-edge: {error}", file=sys.stderr)
        return 2
    return 0


def check(path: Path) -> None:
    from milkwatch_edge.plant import load_plant

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for instrument in load_plant(path).instruments:
        model, topics = instrument.model, instrument.topics
        targets = ", ".join(each.name for each in (*model.card.targets, model.card.classes) if each)
        print(f"{instrument.name}: {model.id}, {model.axis.size} channels, gives {targets}")
        print(f"  in:  {topics.spectrum}, {topics.spectrum_f32}\n  out: {topics.result}")
    print("ok")


def run(path: Path) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    service.start_logging()

    from milkwatch_edge.daemon import Daemon
    from milkwatch_edge.link import Link, node_name
    from milkwatch_edge.metrics import Metrics
    from milkwatch_edge.plant import load_plant
    from milkwatch_edge.store import Store
    from milkwatch_edge.web import serving

    plant = load_plant(path)
    metrics = Metrics(plant.instruments)
    with closing(Store(plant.config.state_dir)) as store, serving(plant.config.metrics, metrics.registry):
        daemon = Daemon(plant, store, Link(plant, node_name(plant.config, store), metrics), metrics)
        watchdog = service.Watchdog()
        service.notify("READY=1")
        while not signals:
            daemon.turn()
            watchdog.feed()
        service.notify("STOPPING=1")
        daemon.stop()

"""`milkwatch demo`: train, then stream readings through a real broker and the real daemon."""

import argparse
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import repeat
from pathlib import Path

import numpy as np

from milkwatch.cli import arguments
from milkwatch.cli.demo import dairy
from milkwatch.cli.demo.processes import NAME, DaemonError, embedded_broker, running_daemon
from milkwatch.cli.demo.view import View
from milkwatch.cli.instrument import Client, connected, messages
from milkwatch.cli.progress import progress_bar
from milkwatch.cli.summary import print_summary
from milkwatch.columns import has, numbers
from milkwatch.data.spectra import Spectra
from milkwatch.simulate import TARGETS
from milkwatch_edge.config import MqttConfig
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Target
from milkwatch_edge.model.runner import Model
from milkwatch_edge.mqtt.credentials import load_credentials
from milkwatch_edge.readings.result import Result

COUNT = 100
RATE = 5.0
LONGEST = 20.0  # seconds of streaming, unless a rate is given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE", help="train on this table's earlier part and stream the rest")
    add("--target", action="append", metavar="NAME", help=f"may be repeated (default: {', '.join(TARGETS)})")
    add("--count", type=arguments.count, metavar="N", help=f"readings (default: {COUNT}, or all the rest)")
    meaning = f"default: {RATE:g}, more for many readings"
    add("--rate", type=arguments.rate, metavar="PER_SECOND", help=meaning)
    arguments.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    if args.data:
        lab, stream = dairy.earlier_and_later(arguments.read_paths(args, [args.data]))
        stream = stream.take(np.arange(len(stream))[: args.count])
    else:
        lab, stream = dairy.simulated(args.count or COUNT)
    targets = args.target or [name for name in TARGETS if _is_measured(lab, name)]
    if not targets:
        raise InputError(f"{args.data}: it has none of {', '.join(TARGETS)}; name a column with --target")

    _say(f"Training on {len(lab)} {'simulated spectra' if lab.simulated else 'spectra'}.")
    from milkwatch.train import train  # takes seconds, which --help and a mistake need not wait for

    with progress_bar() as progress:
        model, _ = train(lab, targets, name=NAME, progress=progress)
    card = Model(model).card
    print_summary(card, sys.stderr)
    try:
        with _unwinding_on_sigterm():
            rate = args.rate or max(RATE, len(stream) / LONGEST)
            _stream(model, stream, card.targets, rate, staged=not args.data)
    except DaemonError as error:
        _say(f"milkwatch: {error}")
        return 1
    return 0


def _stream(model: bytes, stream: Spectra, targets: Sequence[Target], rate: float, *, staged: bool) -> None:
    """Send the stream through a broker and the daemon. `staged` adds a simulated PLC and lab."""
    names = [target.name for target in targets]
    view = View(stream, names, sys.stdout)
    settings = dairy.settings(targets, rate) if staged else ""
    others = dairy.plc_and_lab_messages(stream, names) if staged else repeat(dict[str, bytes]())
    status_topic = f"milkwatch/edge/{NAME}/status"
    result_topic = f"milkwatch/{NAME}/result"
    with embedded_broker() as url, _connected(url) as client:
        client.subscribe(status_topic)
        client.subscribe(result_topic)
        with running_daemon(model, url, settings) as daemon:
            daemon.next_message(client, status_topic)  # it comes once the daemon has subscribed
            noun = "simulated readings" if stream.simulated else "readings"
            _say(f"\nStreaming {len(stream)} {noun} to the daemon at {url}.")
            _say(f"Status page: {daemon.page()} (until the demo ends; --rate 1 gives more time)")
            view.start()
            for spectrum, due in zip(messages(stream, rate=rate, sleep=client.sleep), others, strict=False):
                for topic, payload in (*due.items(), ("spectrum", spectrum)):
                    client.publish(f"milkwatch/{NAME}/{topic}", payload)
                view.show(Result.from_json(daemon.next_message(client, result_topic)))
    view.finish()


def _connected(url: str) -> AbstractContextManager[Client]:
    config = MqttConfig.model_validate({"url": url, "protocol": "3.1.1"})
    return connected(config, load_credentials(config))


def _is_measured(spectra: Spectra, name: str) -> bool:
    return has(spectra, name) and bool(np.isfinite(numbers(spectra, name)).any())


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the stack. By default it ends Python on the spot, which would leave the daemon running."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _say(message: str) -> None:
    print(message, file=sys.stderr)

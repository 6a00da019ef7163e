"""The `milkwatch-edge` command."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from milkwatch_edge.daemon import service
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="milkwatch-edge", description="Turn spectra from MQTT into predictions, each with a verdict."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for action, summary in (
        (run, "run the daemon until it gets SIGTERM or Ctrl-C; SIGHUP reloads the config and models"),
        (check, "load the config and its models and run their self-tests; connects to nothing"),
        (audit, "print every change of model, config and correction, and every lab result that was refused"),
        (export, "write stored spectra with their lab values, as a table for `milkwatch train`"),
    ):
        command = commands.add_parser(action.__name__, help=summary, description=summary)
        command.add_argument("config", type=Path, metavar="CONFIG.toml")
        command.set_defaults(action=action)
    command.add_argument("--instrument", metavar="NAME", help="needed if the config has several")
    command.add_argument("--product", metavar="NAME", help="only this product's spectra")
    command.add_argument("--all", action="store_true", help="those without lab values too")
    command.add_argument("--out", type=Path, metavar="TABLE.csv", help="in place of standard output")
    arguments = parser.parse_args(argv)
    # The commands import NumPy late, so that this comes first: the daemon has no use for a pool of threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        arguments.action(arguments)
    except InputError as error:
        print(f"milkwatch-edge: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 141
    return 0


def check(arguments: argparse.Namespace) -> None:
    from milkwatch_edge.model.causes import RETRAIN
    from milkwatch_edge.plant import load_plant

    for instrument in load_plant(arguments.config).instruments.values():
        for product in instrument.products.values():
            model = product.model
            place = "/".join(filter(None, (instrument.name, product.name)))
            targets = ", ".join(each.name for each in (*model.card.targets, model.card.classes) if each)
            shadow = f"; {product.shadow.id} in shadow" if product.shadow else ""
            print(f"{place}: {model.id}, {model.axis.size} channels, gives {targets}{shadow}")
            if not model.card.disturbances:
                print(f"  {model.id} {RETRAIN}")
        topics = instrument.topics
        print(f"  in:  {', '.join(topics.inputs())}\n  out: {topics.result}, {topics.current}")
    print("ok")


def audit(arguments: argparse.Namespace) -> None:
    from milkwatch_edge.config import load_config
    from milkwatch_edge.formats.times import format_time
    from milkwatch_edge.store.history import audit_log
    from milkwatch_edge.store.schema import read_transaction

    with read_transaction(load_config(arguments.config).state_dir) as db:
        entries = list(audit_log(db))
    for entry in entries:
        detail = printable(entry.detail)
        print(format_time(round(entry.time)), entry.instrument or "-", entry.kind, detail, sep="\t")


def export(arguments: argparse.Namespace) -> None:
    from milkwatch_edge.config import load_config
    from milkwatch_edge.formats.files import Output
    from milkwatch_edge.store.export import EXPORT, exported
    from milkwatch_edge.store.schema import read_transaction

    config = load_config(arguments.config)
    names = [each.name for each in config.instruments]
    if not arguments.instrument and len(names) > 1:
        raise InputError(f"choose one of {', '.join(names)} with --instrument")
    out = Output(arguments.out, EXPORT, state_dir=config.state_dir) if arguments.out else None
    with read_transaction(config.state_dir) as db:
        instrument = arguments.instrument or names[0]
        table = exported(
            db, config.state_dir, instrument, product=arguments.product, tested_only=not arguments.all
        )
        with out.open_text() if out else nullcontext(sys.stdout) as file:
            table.write(file)


def run(arguments: argparse.Namespace) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.append(number))
    service.start_logging()

    from milkwatch_edge.daemon import loop

    loop.run(arguments.config, signals)

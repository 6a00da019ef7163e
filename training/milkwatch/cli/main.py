"""The `milkwatch` command. It imports only the chosen command's module, so that it starts at once."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from milkwatch_edge.errors import InputError

COMMANDS = {
    "demo": "watch simulated milk flow through a broker and the daemon",
    "train": "calibrate on spectra and reference values, and write a model file",
    "compare": "run several recipes on the same folds, and test their differences",
    "predict": "print a model's values and verdict for each spectrum, as CSV",
    "validate": "score a model against reference values that it has not seen",
    "transfer": "move a model to another instrument, from samples measured on both",
    "inspect": "show what a model file says about itself",
    "convert": "write any readable spectra and lab results as the plain table",
    "replay": "publish a table's spectra to a broker, as an instrument would",
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, as in the files that milkwatch writes
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = _dispatch(sys.argv[1:] if argv is None else list(argv))
        sys.stdout.flush()
    except InputError as error:
        print(f"milkwatch: {error}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        if (error.name or "milkwatch").startswith("milkwatch"):
            raise
        print(
            f"milkwatch: this command needs the `train` extra ({error.name} is missing). "
            'In a checkout of milkwatch, run: pip install ".[train]"',
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes standard output again as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # as a shell reports SIGPIPE
    return status


def _dispatch(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="milkwatch",
        description="Turn infrared spectra into one model file, for milkwatch-edge to run on the line.",
        epilog="`milkwatch COMMAND --help` describes a command.",
    )
    choices = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        choices.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1]).command

    command = import_module(f"milkwatch.cli.{name}")
    options = argparse.ArgumentParser(prog=f"milkwatch {name}", description=COMMANDS[name])
    command.add_arguments(options)
    status: int = command.run(options.parse_intermixed_args(argv[1:]))
    return status

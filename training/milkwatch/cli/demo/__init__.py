"""`milkwatch demo` and its parts: a broker and a daemon of its own, the data to stream, and the view."""

from milkwatch.cli.demo.command import add_arguments, run

__all__ = ["add_arguments", "run"]

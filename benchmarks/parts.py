"""A benchmark's parts, chosen on the command line."""

import sys
from collections.abc import Callable, Sequence


def chosen[Part: Callable[..., None]](names: Sequence[str], *parts: Part) -> list[Part]:
    """Those that are named, or else all of them."""
    named = {part.__name__: part for part in parts}
    if unknown := [name for name in names if name not in named]:
        sys.exit(f"there is no part {unknown[0]!r}; choose from {', '.join(named)}")
    return [named[name] for name in names or named]


def run_parts(*parts: Callable[[], None]) -> None:
    for part in chosen(sys.argv[1:], *parts):
        part()

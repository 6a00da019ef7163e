"""A benchmark's parts, chosen on the command line."""

import sys
from collections.abc import Callable


def run_parts(*parts: Callable[[], None]) -> None:
    """Those that the arguments name, or else all of them."""
    named = {part.__name__: part for part in parts}
    if unknown := [name for name in sys.argv[1:] if name not in named]:
        sys.exit(f"there is no part {unknown[0]!r}; choose from {', '.join(named)}")
    for name in sys.argv[1:] or named:
        named[name]()

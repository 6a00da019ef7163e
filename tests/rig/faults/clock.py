"""The daemon, with its wall clock ahead by the seconds in the file that is named first. The monotonic clock is true.

python -m benchmarks.faults.clock OFFSET_FILE run edge.toml
"""

import mmap
import runpy
import struct
import sys
import time
from pathlib import Path

OFFSET = struct.Struct("d")


def set_offset(file: Path, seconds: float) -> None:
    """In place, so that a running daemon sees it."""
    file.touch()
    with file.open("r+b") as opened:
        opened.write(OFFSET.pack(seconds))


def main() -> None:
    with Path(sys.argv.pop(1)).open("rb") as file:
        offset = mmap.mmap(file.fileno(), OFFSET.size, access=mmap.ACCESS_READ)
    true_ns = time.time_ns
    time.time_ns = lambda: true_ns() + int(1e9 * OFFSET.unpack(offset)[0])
    time.time = lambda: time.time_ns() / 1e9
    runpy.run_module("milkwatch_edge", run_name="__main__")


if __name__ == "__main__":
    main()

"""What a command or a call costs."""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from milkwatch.spectra import Spectra
from milkwatch.writing import write_table


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def milkwatch(*arguments: str | Path) -> Cost:
    """The whole command, imports included, with the peak resident memory of it and its workers together."""
    start = time.perf_counter()
    command: list[str | Path] = [sys.executable, "-m", "milkwatch", *arguments]
    with TemporaryFile("w+") as messages:
        process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=messages), 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(True))))
            time.sleep(0.02)
        _, status, usage = ended
        if status:
            messages.seek(0)
            sys.exit(messages.read())
    megabytes = max(peak, usage.ru_maxrss * 1024) / 1e6
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes)


def train_command(spectra: Spectra, targets: Sequence[str], model: Path, *options: str | Path) -> Cost:
    table = model.with_suffix(".csv")
    with table.open("w", encoding="utf-8") as file:
        write_table(spectra, file)
    return milkwatch("train", table, *(f"--target={target}" for target in targets), "--out", model, *options)


def side_by_side(*calls: Callable[[], object], number: int = 200, rounds: int = 7) -> list[float]:
    """Each call's seconds: the best of interleaved rounds."""
    times = [[timeit.timeit(call, number=number) / number for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]

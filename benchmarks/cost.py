"""What a command or a call costs."""

import multiprocessing
import os
import resource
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

from milkwatch.data.spectra import Spectra
from milkwatch.io.table import save_table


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
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=messages)
        peak = 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(True))))
            time.sleep(0.02)
        _, status, usage = ended
        if status:
            messages.seek(0)
            sys.exit(messages.read())
    if usage.ru_maxrss * 1024 > _own_peak():  # Linux starts a child's count at its parent's peak
        peak = max(peak, usage.ru_maxrss * 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6)


def call_cost(call: Callable[[], object]) -> Cost:
    """One call in a copy of this process, with the resident memory that it adds at its peak."""

    def measure() -> None:
        held = psutil.Process().memory_info().rss
        start = time.perf_counter()
        cpu = time.process_time()
        call()
        costs.put(Cost(time.perf_counter() - start, time.process_time() - cpu, (_own_peak() - held) / 1e6))

    forking = multiprocessing.get_context("fork")
    costs = forking.SimpleQueue()
    child = forking.Process(target=measure)
    child.start()
    child.join()
    cost: Cost = sys.exit(child.exitcode) if child.exitcode else costs.get()
    return cost


def train_command(spectra: Spectra, targets: Sequence[str], model: Path, *options: str | Path) -> Cost:
    table = save_table(spectra, model.with_suffix(".csv"))
    return milkwatch("train", table, *(f"--target={target}" for target in targets), "--out", model, *options)


def side_by_side(
    *calls: Callable[[], object],
    number: int = 200,
    rounds: int = 7,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """Each call's seconds: the best of interleaved rounds."""
    times = [[timeit.timeit(c, timer=clock, number=number) / number for c in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def _own_peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

"""What the daemon's work costs: beside `baseline.py`, on a slow disk, in flash wear, and in a large plant."""

import argparse
import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.parts import chosen
from benchmarks.stand import FORMS, FULL_HISTORY, Spent, Stand, resident_mb
from tests.rig.daemon import Daemon
from tests.rig.processes import Process

BACKLOG, ROUNDS = 3000, 9
SLOW_SYNC = "--seccomp-bpf -f -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_enter=10ms"


def interleaved(*trials: Callable[[], Spent], rounds: int = ROUNDS) -> list[tuple[float, float]]:
    """Each one's median CPU for a reading, and the median ratio of the first one's to it. A first round warms up."""
    cpu = np.array([[trial().cpu_us for trial in trials] for _ in range(rounds + 1)])[1:]
    return list(zip(np.median(cpu, axis=0), np.median(cpu[:, :1] / cpu, axis=0), strict=True))


def baseline(stand: Stand) -> None:
    command = [sys.executable, "-m", "benchmarks.baseline", str(stand.broker.port), str(stand.model), "usual"]
    usual = stand.keep(Process(command, stand.folder / "usual.log")).launch()
    usual.wait_for_log("subscribed")
    daemons = {
        "usual": usual,
        "new": stand.daemon(["new"]).start(),
        "full": stand.daemon(["full"], "", FULL_HISTORY).start(),
    }
    rows = {
        f"backlog of {name}": interleaved(
            *(partial(stand.backlog, daemon, [line], BACKLOG, form) for line, daemon in daemons.items())
        )
        for name, form in FORMS.items()
    }
    steady = (partial(stand.steady, daemon, [line], 200, 50) for line, daemon in daemons.items())
    rows["JSON at 50 a second"] = interleaved(*steady, rounds=2)
    print(
        "CPU us a reading, and readings a CPU second over the baseline's: baseline; ours; ours with a full history"
    )
    for name, row in rows.items():
        print(f"  {name}:", "; ".join(f"{cpu:.0f} ({ratio:.2f})" for cpu, ratio in row))


def slow_disk(stand: Stand) -> None:
    daemon, trace = stand.daemon(["slow"], "", FULL_HISTORY), stand.folder / "trace"
    daemon.command = ["strace", "-D", "-o", str(trace), *SLOW_SYNC.split(), *daemon.command]
    spent = stand.backlog(daemon.start(), ["slow"], 10_000)
    delayed = trace.read_text().count("DELAYED")
    print(f"with 10 ms added to each of {delayed} syncs: {1e6 / spent.wall_us:.0f} readings a second")


def wear(stand: Stand, readings: int = 400) -> None:
    """Two checkpoints' worth. The disk's own count has the file system's journal too, and every other program."""
    daemon = stand.daemon(["worn"], "", FULL_HISTORY).start()
    stand.backlog(daemon, ["worn"], BACKLOG)

    def written() -> list[int]:
        os.sync()
        disks = psutil.disk_io_counters()
        return [psutil.Process(daemon.pid).io_counters().write_bytes, disks.write_bytes if disks else 0]

    before = written()
    stand.steady(daemon, ["worn"], readings, rate=1)
    own, disk = np.subtract(written(), before) / readings / 1000
    print(
        f"written for each reading at one a second: {own:.1f} kB by the daemon, {disk:.1f} kB by the machine"
    )


def instruments(stand: Stand) -> None:
    plants = [[f"of{count}-{number}" for number in range(count)] for count in (1, 100, 1000)]
    daemons = [stand.daemon(lines).start() for lines in plants]
    started = [resident_mb(daemon) for daemon in daemons]
    costs = interleaved(
        *(partial(stand.backlog, *each, BACKLOG) for each in zip(daemons, plants, strict=True))
    )
    for lines, daemon, before, (cpu, ratio) in zip(plants, daemons, started, costs, strict=True):
        print(
            f"{len(lines)} instruments: {cpu:.0f} us a reading ({1 / ratio:.2f} of one's),",
            f"{before:.0f} MB at the start and {resident_mb(daemon):.0f} after",
        )


def interfaces(stand: Stand) -> None:
    """With few or many instruments, and a short or a full history. Once each, as the status page is cached."""
    for count, readings in ((1, 1000), (1, 90_000), (100, 30_000), (1000, 90_000)):
        lines = [f"of{count}x{readings}-{number}" for number in range(count)]
        daemon = stand.daemon(lines).start()
        for _ in range(readings // 1000):
            stand.backlog(daemon, lines, 1000)

        def command(name: str, *options: str, daemon: Daemon = daemon) -> Callable[[], object]:
            words = [sys.executable, "-m", "milkwatch_edge", name, str(daemon.config), *options]
            return partial(subprocess.run, words, stdout=subprocess.DEVNULL, check=True)

        uses: dict[str, Callable[[], object]] = {
            "metrics": daemon.scrape,
            "status page": partial(daemon.scrape, "/"),
            "check": command("check"),
            "audit": command("audit"),
            "export --all": command("export", "--all", "--instrument", lines[0]),
        }
        times = (f"{name} {1000 * timeit.timeit(use, number=1):.0f}" for name, use in uses.items())
        print(f"{count} instruments, {readings} readings, in ms:", ", ".join(times), flush=True)
        daemon.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="default: all of them")
    parser.add_argument("--model", type=Path, help="a model of simulated milk, to save training one")
    arguments = parser.parse_args()
    for part in chosen(arguments.parts, baseline, slow_disk, wear, instruments, interfaces):
        with ExitStack() as stack:
            part(Stand(stack, arguments.model))


if __name__ == "__main__":
    main()

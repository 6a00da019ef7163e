"""The real daemon, as a process."""

import os
import re
import signal
import sys
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from tests.rig.processes import PATIENCE, Process, wait_until


class Daemon(Process):
    """`mqtt` adds lines to that table, `instrument` to each instrument's, and `tables` to the end."""

    def __init__(
        self,
        folder: Path,
        url: str,
        model: Path,
        mqtt: str = "",
        instrument: str = "",
        tables: str = "",
        lines: Sequence[str] = ("line1",),
        node: str = "test",
    ) -> None:
        folder.mkdir(exist_ok=True)
        self.config = folder / "edge.toml"
        self.state_dir = folder / "state"
        self.config.write_text(
            f'state_dir = "state"\nnode = "{node}"\n'
            f'[mqtt]\nurl = "{url}"\n{mqtt}\n'
            '[metrics]\nlisten = "127.0.0.1:0"\n'
            + "".join(
                f'[[instruments]]\nname = "{name}"\nmodel = "{model}"\n{instrument}\n' for name in lines
            )
            + tables
        )
        super().__init__(
            [sys.executable, "-m", "milkwatch_edge", "run", str(self.config)], folder / "edge.log"
        )

    def start(self) -> Self:
        """Start, and wait until it has subscribed."""
        self.launch().wait_for_log("subscribed to")
        return self

    @property
    def metrics_url(self) -> str:
        return str(wait_until(lambda: re.findall(r"http://\S+/metrics", self.log), "the metrics address")[-1])

    def scrape(self, path: str = "/metrics") -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.metrics_url.removesuffix("/metrics") + path, timeout=PATIENCE) as response:
            return str(response.read().decode())

    def metric(self, name: str, **labels: str) -> float | None:
        """The sum of the samples with that name and those labels, or None where there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.scrape())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def wait_for_metric(self, name: str, value: float, **labels: str) -> None:
        wait_until(lambda: self.metric(name, **labels) == value, f"{name} to be {value}")

    def reload(self, count: int, outcome: str = "taken") -> None:
        """Returns once that many reloads have had that outcome."""
        os.kill(self.pid, signal.SIGHUP)
        self.wait_for_metric("milkwatch_reloads_total", count, outcome=outcome)

"""The real daemon, as a process."""

import re
import sys
import urllib.request
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from tests.rig.processes import PATIENCE, Process, wait_until


class Daemon(Process):
    """One instrument, `line1`, on the node `test`. `mqtt` and `instrument` add lines to those tables."""

    def __init__(self, folder: Path, url: str, model: Path, mqtt: str = "", instrument: str = "") -> None:
        folder.mkdir(exist_ok=True)
        self.config, self.state_dir = folder / "edge.toml", folder / "state"
        self.config.write_text(
            'state_dir = "state"\nnode = "test"\n'
            f'[mqtt]\nurl = "{url}"\n{mqtt}\n'
            '[metrics]\nlisten = "127.0.0.1:0"\n'
            f'[[instruments]]\nname = "line1"\nmodel = "{model}"\n{instrument}\n'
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

    def scrape(self) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.metrics_url, timeout=PATIENCE) as response:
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

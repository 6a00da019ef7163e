"""A Prometheus of one's own, with the shipped config and rules, scraping one daemon often."""

import json
import urllib.request
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

import yaml

from tests.rig.processes import PATIENCE, Process, find_tool, free_port


class Prometheus(Process):
    def __init__(self, folder: Path, shipped: Path, metrics_url: str) -> None:
        folder.mkdir()
        config = yaml.safe_load(shipped.read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(shipped.parent / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job["static_configs"] = [{"targets": [urlsplit(metrics_url).netloc]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        command = [
            find_tool("prometheus") or "prometheus",
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={self.address}",
        ]
        super().__init__(command, folder / "prometheus.log")

    def start(self) -> Self:
        self.launch().wait_for_log("ready to receive web requests")
        return self

    def get(self, path: str, **parameters: str) -> Any:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}"
        with direct.open(url, timeout=PATIENCE) as response:
            return json.load(response)["data"]

    def query(self, expression: str) -> list[dict[str, str]]:
        """The labels of each series that has a number now."""
        found = self.get("query", query=expression)["result"]
        return [series["metric"] for series in found if series["value"][1] != "NaN"]

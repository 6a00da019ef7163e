"""A Mosquitto of one's own, on a free loopback port."""

import getpass
import re
from pathlib import Path
from typing import Self

from tests.rig.processes import Process, find_tool, free_port

TUNING = "max_queued_messages 200000\nset_tcp_nodelay true"
SHIPPED = (Path(__file__).parents[2] / "deploy/mosquitto.conf").read_text()
SHIPPED_LIMITS = "\n".join(re.findall(r"^(?:max_|set_tcp_nodelay).*", SHIPPED, re.M))


class Mosquitto(Process):
    """Keeps its sessions across `stop` and `start`. Lines in `settings` are added to its config."""

    host = "127.0.0.1"

    def __init__(self, folder: Path, settings: str = "allow_anonymous true", tuning: str = TUNING) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"mqtt://{self.host}:{self.port}"
        config = folder / "mosquitto.conf"
        config.write_text(
            f"user {getpass.getuser()}\n"
            f"persistence true\npersistence_location {folder}/\n"
            f"{tuning}\n"
            f"listener {self.port} {self.host}\n{settings}\n"
        )
        super().__init__([find_tool("mosquitto") or "mosquitto", "-c", str(config)], folder / "mosquitto.log")

    def start(self) -> Self:
        self.launch().wait_for_log(" running")
        return self

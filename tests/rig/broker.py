"""Brokers of one's own, on a free loopback port."""

import getpass
import re
import socketserver
import threading
from pathlib import Path
from typing import Self

from tests.rig.manual import ROOT
from tests.rig.processes import Process, find_tool, free_port

TUNING = "max_queued_messages 200000\nset_tcp_nodelay true"
SHIPPED = (ROOT / "deploy/mosquitto.conf").read_text()
SHIPPED_LIMITS = "\n".join(re.findall(r"^(?:max_|set_tcp_nodelay).*", SHIPPED, re.M))


class Mosquitto(Process):
    """Keeps its sessions across `stop` and `start`. Lines in `settings` are added to its config."""

    host = "127.0.0.1"

    def __init__(self, folder: Path, settings: str = "allow_anonymous true", tuning: str = TUNING) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.port = free_port()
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


class RefusingBroker(socketserver.ThreadingTCPServer):
    """Enough of MQTT 3.1.1 to refuse each subscription that contains `word`. Mosquitto's ACL file refuses none.

    It delivers nothing. `refusals` has each topic with the QoS that was asked for.
    """

    daemon_threads = True

    def __init__(self, word: str, hangs_up: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Session)
        self.word = word
        self.hangs_up = hangs_up
        self.url = f"mqtt://127.0.0.1:{self.server_address[1]}"
        self.refusals: list[tuple[str, int]] = []
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Session(socketserver.StreamRequestHandler):
    server: RefusingBroker

    def handle(self) -> None:
        while first := self.rfile.read(1):
            body = self.rfile.read(self._remaining_length())
            match first[0] & 0xF6:  # without the DUP and retain flags
                case 0x10:  # CONNECT
                    self.wfile.write(bytes([0x20, 2, self.server.connections > 0, 0]))
                    self.server.connections += 1
                case 0x32:  # PUBLISH at QoS 1
                    self.wfile.write(b"\x40\x02" + body[2 + int.from_bytes(body[:2]) :][:2])
                case 0x82:  # SUBSCRIBE
                    codes = self._return_codes(body[2:])
                    if self.server.hangs_up and 0x80 in codes:
                        return
                    self.wfile.write(bytes([0x90, 2 + len(codes), *body[:2], *codes]))

    def _remaining_length(self) -> int:
        (byte,) = self.rfile.read(1)
        return byte if byte < 128 else byte - 128 + 128 * self._remaining_length()

    def _return_codes(self, filters: bytes) -> list[int]:
        codes = []
        while filters:
            end = 2 + int.from_bytes(filters[:2])
            topic = filters[2:end].decode()
            qos = filters[end]
            filters = filters[end + 1 :]
            if self.server.word in topic:
                self.server.refusals.append((topic, qos))
            codes.append(0x80 if self.server.word in topic else qos)
        return codes

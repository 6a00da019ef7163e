"""A TCP proxy on loopback, between the daemon and the broker, whose connections can be made to fail."""

import socket
import struct
import threading
from contextlib import suppress
from typing import Literal

from tests.rig.processes import wait_until

Way = Literal["to broker", "to daemon"]
WAYS: tuple[Way, Way] = ("to broker", "to daemon")
INSIDE_A_PACKET = b'"values"'  # every spectrum and every result has it


class Wire:
    """One connection. A muted way passes nothing, not even its end, and `swallowed` counts the bytes."""

    def __init__(self, daemon: socket.socket, broker: socket.socket) -> None:
        self.swallowed = 0
        self._sockets = daemon, broker
        self._muted: set[Way] = set()
        self._tearing: Way | None = None
        for way, source, sink in zip(WAYS, (daemon, broker), (broker, daemon), strict=True):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry, args=(way, source, sink), daemon=True).start()

    def mute(self, *ways: Way) -> None:
        self._muted.update(ways)

    def tear(self, way: Way) -> None:
        """Mute that way in the middle of a spectrum or result. Returns once that has happened."""
        self._tearing = way
        wait_until(lambda: way in self._muted, f"a packet {way} to tear")

    def cut(self, reset: bool = False) -> None:
        """Close both sides, in the usual way or with a reset."""
        self.mute(*WAYS)
        for each in self._sockets:
            with suppress(OSError):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
                each.shutdown(socket.SHUT_RD if reset else socket.SHUT_RDWR)  # wakes its reader
            each.close()

    def _carry(self, way: Way, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                if way in self._muted:
                    self.swallowed += len(chunk)
                elif way == self._tearing and INSIDE_A_PACKET in chunk:
                    sink.sendall(chunk[: chunk.index(INSIDE_A_PACKET) + 1])
                    self.mute(way)
                else:
                    with suppress(OSError):  # the other way finds that end closed, and may be muted
                        sink.sendall(chunk)
        if way not in self._muted:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_WR)


class Proxy:
    """`wires` has every connection so far. While `refusing`, a new one is closed at once and counted in `refused`."""

    def __init__(self, broker_port: int) -> None:
        self.wires: list[Wire] = []
        self.refusing = False
        self.refused = 0
        self._broker = "127.0.0.1", broker_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # wakes `accept`
        self._listener.close()
        for wire in self.wires:
            wire.cut()

    def _serve(self) -> None:
        with suppress(OSError):
            while True:
                daemon, _ = self._listener.accept()
                if self.refusing:
                    self.refused += 1
                    daemon.close()
                else:
                    self.wires.append(Wire(daemon, socket.create_connection(self._broker)))

"""Whether the daemon can do its work, whatever the instruments are doing."""

import time

from milkwatch_edge.daemon.loop import Daemon

STUCK_SECONDS = 10.0  # a turn of the loop takes a fifth of a second at most when it has nothing to do

FAILURES = {
    "loop_alive": "The daemon's loop is stuck, so no reading is being assessed.",
    "broker_connected": "The daemon is not connected to the broker, so nothing comes in or goes out.",
    "subscribed": "The broker refuses to deliver an instrument's spectra. The log names the topics.",
    "store_writable": "The store cannot be written. Spectra wait at the broker until that is mended.",
}


def checks(daemon: Daemon) -> dict[str, bool]:
    return {
        "loop_alive": time.monotonic() - daemon.turned_at < STUCK_SECONDS,
        "broker_connected": daemon.connected,
        "subscribed": daemon.subscribed,
        "store_writable": not daemon.store_failing,
    }

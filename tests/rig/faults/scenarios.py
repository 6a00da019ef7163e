"""Every scenario, by name. The command and the tests run all that are here.

A scenario takes a `Trial`, asserts that its fault really happened, and leaves the daemon running with the fault mended.
It gives a few words on what it did.
"""

from functools import partial

from tests.rig.faults import disk, network, processes
from tests.rig.faults.trial import Scenario

SCENARIOS: dict[str, Scenario] = {
    "kill": partial(processes.kill, protocol="5"),
    "kill-3.1.1": partial(processes.kill, protocol="3.1.1"),
    "broker-restart": processes.broker_restart,
    "outage": network.outage,
    "cut": network.cut,
    "half-open": network.half_open,
    "denied-publish": network.denied_publish,
    "expired-certificate": network.expired_certificate,
    "clock-step": processes.clock_step,
    "burst": processes.burst,
    "second-daemon": processes.second_daemon,
    "full-disk": disk.full_disk,
    "damaged-store": disk.damaged_store,
}

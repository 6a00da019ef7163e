"""Scenarios in which the way to the broker fails, or the broker turns the daemon away."""

import os
import signal
import time

from tests.rig.certificates import issue, self_signed
from tests.rig.faults.acl import USER, Acl
from tests.rig.faults.proxy import WAYS, Proxy, Way
from tests.rig.faults.trial import Trial
from tests.rig.processes import free_port, wait_until

KEEPALIVE = 2  # the least that the config allows


def cut(trial: Trial) -> str:
    """The connection is closed or reset: between packets, or in the middle of a spectrum or of a result."""
    proxy = _behind_a_proxy(trial)
    tears: list[Way | None] = [None, *WAYS] * trial.size(10, 1)
    with trial.flowing():
        for number, way in enumerate(tears):
            trial.pause(0.2)
            wire = proxy.wires[-1]
            if way:
                wire.tear(way)
            wire.cut(reset=number % 2 == 1)
            wait_until(lambda: proxy.wires[-1] is not wire, "a new connection")  # noqa: B023
            trial.catch_up()
    return f"{len(tears)} cuts, {len(tears) - tears.count(None)} inside a packet"


def half_open(trial: Trial) -> str:
    """The connection stays open but carries nothing, one way or both, from between packets or inside one."""
    proxy = _behind_a_proxy(trial)
    kinds: list[tuple[tuple[Way, ...], bool]] = [
        (("to daemon",), True),
        (("to broker",), True),
        (WAYS, False),
    ]
    kinds += [(ways, not torn) for ways, torn in kinds]
    kinds = (kinds * 2)[: trial.size(12, 1)]
    with trial.flowing():
        for ways, torn in kinds:
            trial.pause(0.2)
            wire = proxy.wires[-1]
            if torn:
                wire.tear(trial.random.choice(ways))
            wire.mute(*ways)
            wait_until(lambda: proxy.wires[-1] is not wire, "the daemon to connect again")  # noqa: B023
            assert wire.swallowed
            trial.catch_up()
    return f"{len(kinds)} silences, {sum(torn for _, torn in kinds)} inside a packet"


def outage(trial: Trial) -> str:
    """The broker is out of reach for many keepalives, with results in the outbox, while spectra queue."""
    proxy = _behind_a_proxy(trial)
    keepalives = trial.size(30, 2)
    proxy.refusing = True
    proxy.wires[-1].mute("to broker")
    trial.send(100)
    trial.daemon.wait_for_metric("milkwatch_outbox_messages", 100)
    proxy.wires[-1].mute("to daemon")
    with trial.flowing():
        time.sleep(keepalives * KEEPALIVE)
        wait_until(lambda: proxy.refused, "the daemon to try again")
        assert trial.daemon.metric("milkwatch_broker_connected") == 0
        assert not trial.answers
        proxy.refusing = False
        trial.catch_up()
    return f"{keepalives} keepalives, {proxy.refused} connections refused"


def denied_publish(trial: Trial) -> str:
    """An ACL denies the results for a while."""
    acl = Acl(trial)
    rounds = trial.size(5, 1)
    daemon = trial.make_daemon(mqtt=USER).start()

    def refusals() -> float:
        return daemon.metric("milkwatch_refused_publishes_total") or 0

    with trial.flowing():
        for _ in range(rounds):
            trial.catch_up()
            before = refusals()
            acl.deny()
            wait_until(lambda: refusals() > before, "a refusal")  # noqa: B023
            wait_until(lambda: (daemon.metric("milkwatch_outbox_messages") or 0) > 100, "the outbox to fill")
            trial.pause(trial.size(5, 0))
            acl.allow()
        trial.catch_up()
    assert "milkwatch/line1/result" in daemon.log
    return f"{refusals():.0f} publishes refused"


def expired_certificate(trial: Trial) -> str:
    """The broker comes back with a certificate that has expired, and is later given a new one."""
    authority = self_signed(trial.folder, "authority")
    port = free_port()
    at = trial.folder
    issue(authority, "broker", days=1)
    broker = trial.start_broker(
        f"listener {port} 127.0.0.1\ncertfile {at}/broker.pem\nkeyfile {at}/broker.key"
    )
    issue(authority, "broker", days=0)  # the broker goes on with the one that it has read
    daemon = trial.make_daemon(f"mqtts://127.0.0.1:{port}", f'ca_file = "{authority}"').start()
    with trial.flowing():
        trial.catch_up()
        broker.stop()
        broker.start()
        daemon.wait_for_log("certificate has expired")
    waiting = trial.send(trial.size(5000, 300))
    assert daemon.metric("milkwatch_broker_connected") == 0
    assert trial.answers[-1].number < waiting[0]
    issue(authority, "broker", days=1)
    os.kill(broker.pid, signal.SIGHUP)
    trial.catch_up()
    return f"{len(waiting):,} readings waited for the new one"


def _behind_a_proxy(trial: Trial) -> Proxy:
    trial.start_broker()
    proxy = trial.start_proxy()
    trial.make_daemon(proxy.url, f"keepalive_seconds = {KEEPALIVE}").start()
    return proxy

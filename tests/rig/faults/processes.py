"""Scenarios in which a process dies, stalls, starts twice or has its clock moved."""

import os
import signal
import subprocess
import sys
import time

from tests.rig.faults import clock
from tests.rig.faults.trial import Trial
from tests.rig.manual import ROOT
from tests.rig.processes import PATIENCE

HOUR = 3600
YEAR = 365 * 86400
CONNECTED = "as milkwatch-test "  # in the broker's log


def kill(trial: Trial, protocol: str) -> str:
    """kill -9 in turn while taking in a backlog, while starting, at work, and while sending a backlog's results."""
    broker = trial.start_broker()
    daemon = trial.make_daemon(mqtt=f'protocol = "{protocol}"')
    began = time.monotonic()
    daemon.start().kill()
    longest = {"backlog": 0.1, "work": 0.3, "results": 0.02, "start": time.monotonic() - began}
    moments = (["backlog", "start", "work", "results", "backlog"] * 10)[: trial.size(50, 3)]
    backlogs: list[tuple[int, float]] = []  # each one's last reading, and the time of the kill
    for moment in moments:
        numbers = trial.send({"backlog": 3000, "results": 500}.get(moment, 1))
        connections = broker.log.count(CONNECTED)
        daemon.launch()
        with trial.flowing():
            if moment == "backlog":
                broker.wait_for_log(CONNECTED, connections + 1)
            elif moment != "start":
                trial.wait_for_answer(trial.random.choice(numbers))
            trial.pause(longest[moment])
            assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL, f"it had ended by itself:\n{daemon.log}"
        if moment == "backlog":
            backlogs.append((numbers[-1], time.time()))
    daemon.start()
    trial.catch_up()
    received = {answer.number: answer.received for answer in trial.answers}
    unfinished = sum(received.get(last, 0) > killed for last, killed in backlogs)
    assert unfinished, "every backlog was cleared before its kill"
    return f"{len(moments)} kills, {unfinished} while clearing a backlog"


def broker_restart(trial: Trial) -> str:
    """The broker is stopped and started again, in turn while the daemon is at work and while it clears a backlog."""
    broker = trial.start_broker()
    daemon = trial.make_daemon().start()
    restarts = trial.size(20, 2)
    for restart in range(restarts):
        if restart % 2:
            with daemon.frozen():
                numbers = trial.send(1500)
            trial.wait_for_answer(numbers[0])
        with trial.flowing():
            trial.pause(0.02 if restart % 2 else 0.3)
            assert broker.stop() == 0
            trial.pause(trial.size(2, 0))
            broker.start()
            daemon.wait_for_log("subscribed to", count=restart + 2)
            trial.catch_up()
    assert daemon.metric("milkwatch_lost_sessions_total") == 0
    return f"{restarts} restarts"


def burst(trial: Trial) -> str:
    """The daemon is frozen while the burst is sent, so it meets all of it at once, however slow the sender is."""
    trial.start_broker()
    daemon = trial.make_daemon().start()
    size = trial.size(100_000, 2000)
    with daemon.frozen():
        trial.send(size)
        assert not trial.answers
    trial.catch_up()
    return f"{size:,} readings waited at once"


def second_daemon(trial: Trial) -> str:
    """Another daemon is started on the state directory of one that is at work."""
    trial.start_broker()
    daemon = trial.make_daemon().start()
    starts = trial.size(10, 1)
    with trial.flowing():
        for _ in range(starts):
            second = subprocess.run(daemon.command, capture_output=True, text=True, timeout=PATIENCE)
            assert second.returncode == 2, second.stderr
            assert "another daemon is using this state_dir" in second.stderr
            assert "Traceback" not in second.stderr
    assert "no connection" not in daemon.log
    return f"{starts} refused"


def clock_step(trial: Trial) -> str:
    """The wall clock steps by years and by hours, each time with results in the outbox that must outlast it."""
    trial.start_broker()
    proxy = trial.start_proxy()
    file = trial.folder / "offset"
    daemon = trial.make_daemon(proxy.url)
    offsets = [10 * YEAR, -30 * YEAR, 0, 5 * HOUR, -2 * HOUR][: trial.size(5, 2)]
    daemon.command = [sys.executable, "-m", clock.__name__, str(file), "run", str(daemon.config)]
    daemon.env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
    clock.set_offset(file, 0)
    daemon.start()
    for offset in offsets:
        proxy.wires[-1].mute("to broker")
        trial.send(50)
        daemon.wait_for_metric("milkwatch_outbox_messages", 50)
        clock.set_offset(file, offset)
        trial.send(100)  # enough for the history to be pruned by the new time
        daemon.wait_for_metric("milkwatch_outbox_messages", 150)
        proxy.wires[-1].cut()
        trial.catch_up()
        daemon.wait_for_metric("milkwatch_outbox_messages", 0)
        assert abs(trial.answers[-1].received - time.time() - offset) < HOUR / 2, "the clock did not step"
    return f"{len(offsets)} steps, to 10 years ahead and 30 behind"

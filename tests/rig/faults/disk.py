"""Scenarios in which the daemon's disk fills up, or its store is damaged."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from milkwatch_edge.mqtt.link import REPEAT_STATUS_SECONDS
from milkwatch_edge.store.schema import FILE
from tests.rig.faults.acl import USER, Acl
from tests.rig.faults.trial import Trial

MOUNT = 'mount -t tmpfs -o size="$0" tmpfs "$1" && shift && exec "$@"'


def full_disk(trial: Trial) -> str:
    """Another program fills a small disk. Results flow at the history's cost; held back by an ACL, they fill it too."""
    acl = Acl(trial)
    history = trial.size(20_000, 4000)
    daemon = trial.make_daemon(mqtt=USER)
    daemon.state_dir.mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "200m", str(daemon.state_dir)]
    daemon.command = [*private, *daemon.command]
    disk = Path(f"/proc/{daemon.start().pid}/root{daemon.state_dir}")
    trial.wait_for_answer(trial.send(history)[-1])
    with suppress(OSError), (disk / "filler").open("wb") as filler:
        while True:
            filler.write(bytes(1 << 16))
    for _ in range(history // 1000):
        trial.wait_for_answer(trial.send(500)[-1])
    assert daemon.metric("milkwatch_disk_full_total")
    assert "the disk is full" in daemon.log

    acl.deny()
    with daemon.frozen():
        waiting = trial.send(4 * history)
    daemon.wait_for_metric("milkwatch_store_failing", 1)
    assert "cannot write to the store" in daemon.log
    assert not any(file.stat().st_size for file in (disk / "spectra").glob("*")), "some history was spared"
    held = daemon.metric("milkwatch_outbox_messages") or 0
    trial.broker.stop()  # it then delivers again only some of what the daemon holds unacknowledged
    trial.broker.start()
    daemon.wait_for_log("subscribed to", 2)
    time.sleep(
        2 * REPEAT_STATUS_SECONDS
    )  # until the daemon takes the broker's silence for the end of its queue
    acl.allow()
    trial.wait_for_answer(waiting[0])
    (disk / "filler").unlink()
    trial.catch_up()
    daemon.wait_for_metric("milkwatch_store_failing", 0)
    return (
        f"{history // 2:,} answered on the full disk; of {len(waiting):,} more, the outbox took {held:,.0f}"
    )


def damaged_store(trial: Trial) -> str:
    """With results in the outbox, a table or an index is overwritten. With none, so is the whole file."""
    acl = Acl(trial)
    daemon = trial.make_daemon(mqtt=USER).start()
    file = daemon.state_dir / FILE
    parts = ["readings", None, "readings_by_uid", "memory"][: trial.size(4, 2)]
    for number, part in enumerate(parts, 1):
        trial.wait_for_answer(trial.send(200)[-1])
        daemon.wait_for_metric("milkwatch_outbox_messages", 0)
        if part:
            acl.deny()
            trial.send(100)
            daemon.wait_for_metric("milkwatch_outbox_messages", 100)
        daemon.stop()
        acl.allow()
        _overwrite(file, part, trial.random.randbytes(file.stat().st_size))
        trial.send(100)
        daemon.launch().wait_for_log("the store is damaged")
        trial.catch_up()
        assert daemon.metric("milkwatch_damaged_stores") == number
    assert len(list(daemon.state_dir.glob(f"damaged-*/{FILE}"))) == len(parts)
    return f"{len(parts)} stores set aside"


def _overwrite(file: Path, part: str | None, noise: bytes) -> None:
    """The first page of that table or index, or all of the file."""
    start = 0
    if part:
        with closing(sqlite3.connect(file)) as db:
            (size,) = db.execute("PRAGMA page_size").fetchone()
            (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [part]).fetchone()
        start = (page - 1) * size
        noise = noise[:size]
    with file.open("r+b") as opened:
        opened.seek(start)
        opened.write(noise)

import errno
import os
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from milkwatch_edge.errors import InputError
from milkwatch_edge.store.schema import FILE
from milkwatch_edge.store.store import Store
from tests.rig.bench import record


def test_only_what_was_committed_comes_back_and_uids_never_do(tmp_path):
    with closing(Store(tmp_path)) as store:
        uid = store.new_uid()
        for payload in (b"1", b"2", b"3"):
            store.enqueue("topic", payload)
        store.put("state", {"seq": 3})
        assert store.outbox(0, 10) == []
        store.commit()
        store.mark_delivered(*store.outbox(0, 1))
        store.commit()
        store.enqueue("topic", b"4")
        store.put("state", {"seq": 4})
    with closing(Store(tmp_path)) as store:
        assert [message.payload for message in store.outbox(0, 10)] == [b"2", b"3"]
        assert (store.undelivered, store.get("state")) == (2, {"seq": 3})
        assert store.new_uid() != uid


def test_a_file_system_that_cannot_reserve_room_still_takes_results(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "posix_fallocate", refuse := Mock(side_effect=OSError(errno.EOPNOTSUPP, "no")))
    with closing(Store(tmp_path)) as store:
        store.enqueue("topic", b"1")
        store.commit()
        assert (refuse.called, store.undelivered) == (True, 1)


def test_a_database_that_is_put_back_in_place_is_noticed_until_that_is_committed(tmp_path):
    def start(commit=True):
        with closing(Store(tmp_path)) as store:
            if commit:
                store.commit()
            return store.restored

    assert [start(), start(commit=False), start()] == [None, False, False]
    backup = (tmp_path / FILE).read_bytes()
    start()
    (tmp_path / FILE).write_bytes(backup)
    assert [start(commit=False), start(), start()] == [True, True, False]


def test_a_newer_store_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="version 99"):
        Store(tmp_path)


def test_each_cursor_starts_at_the_latest_reading_and_keeps_its_own_place(tmp_path):
    with closing(Store(tmp_path)) as store:
        store.history.add(record(1))
        fast, _ = store.cursor("fast"), store.cursor("slow")
        for number in (2, 3, 4):
            store.history.add(record(number, values={"fat": number}))
        assert fast.read(10) == []
        store.commit()
        fast.advance(fast.read(2)[-1].number)
        store.commit()
    with closing(Store(tmp_path)) as store:
        unread = [
            [each.result.values["fat"] for each in store.cursor(name).read(10)] for name in ("fast", "slow")
        ]
    assert unread == [[4], [2, 3, 4]]

import errno
import os
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from milkwatch_edge.errors import InputError
from milkwatch_edge.mqtt.connection import Message
from milkwatch_edge.mqtt.receipts import Receipts
from milkwatch_edge.store.schema import FILE
from milkwatch_edge.store.store import Store

FIRST = Message("topic", b"same", 1, 1, False, False, 0.0, 0.0)
AGAIN = FIRST._replace(dup=True)


def test_only_what_was_committed_comes_back_and_uids_never_do(tmp_path):
    with closing(Store(tmp_path)) as store:
        uid = store.new_uid()
        for payload in (b"1", b"2", b"3"):
            store.post("topic", payload)
        store.remember("state", {"seq": 3})
        assert store.letters(0, 10) == []
        store.commit()
        store.mark_delivered(*store.letters(0, 1))
        store.commit()
        store.post("topic", b"4")
        store.remember("state", {"seq": 4})
    with closing(Store(tmp_path)) as store:
        assert [letter.payload for letter in store.letters(0, 10)] == [b"2", b"3"]
        assert (store.undelivered, store.recall("state")) == (2, {"seq": 3})
        assert store.new_uid() != uid


def test_a_file_system_that_cannot_reserve_room_still_takes_results(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "posix_fallocate", refuse := Mock(side_effect=OSError(errno.EOPNOTSUPP, "no")))
    with closing(Store(tmp_path)) as store:
        store.post("topic", b"1")
        store.commit()
        assert (refuse.called, store.undelivered) == (True, 1)


def test_a_database_that_is_put_back_in_place_is_noticed_until_that_is_committed(tmp_path):
    def start(commit=True):
        with closing(Store(tmp_path)) as store:
            if commit:
                store.commit()
            return store.identity.restored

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


@pytest.mark.parametrize(
    ("message", "is_new"),
    [
        (AGAIN, False),
        (FIRST, True),
        (AGAIN._replace(mid=2), True),
        (AGAIN._replace(payload=b"other"), True),
        (AGAIN._replace(topic="other"), True),
    ],
)
def test_a_redelivery_has_the_flag_the_identifier_and_the_content(tmp_path, message, is_new):
    with closing(Store(tmp_path)) as store:
        assert store.receipts.admit(FIRST, 1)
        store.commit()
    with closing(Store(tmp_path)) as store:
        assert store.receipts.admit(message, 2) == is_new


def test_a_commit_writes_only_the_receipts_that_changed(tmp_path):
    with closing(Store(tmp_path)) as store:
        for mid in range(1, 1001):
            store.receipts.admit(FIRST._replace(mid=mid), mid)
        store.commit()
        before = store._db.total_changes
        store.receipts.confirm(3)
        store.commit()
        assert store._db.total_changes - before < 10
    with closing(Store(tmp_path)) as store:
        assert [store.receipts.admit(AGAIN._replace(mid=mid), 0) for mid in (3, 4)] == [True, False]


@pytest.mark.parametrize(("answered", "is_new"), [(4, False), (5, True)])
def test_an_identifier_is_free_again_once_its_acknowledgement_is_known_to_have_arrived(answered, is_new):
    receipts = Receipts()
    receipts.admit(FIRST, 5)
    receipts.confirm(answered)
    receipts.expect_redeliveries()
    assert receipts.admit(AGAIN, 6) == is_new

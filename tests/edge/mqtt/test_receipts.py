"""Telling a redelivery from a new message."""

from contextlib import closing

import pytest

from milkwatch_edge.mqtt.connection import Message
from milkwatch_edge.mqtt.receipts import Receipts
from milkwatch_edge.store.store import Store

FIRST = Message("topic", b"same", packet_id=1, qos=1, dup=False, retain=False, time=0.0, monotonic=0.0)
AGAIN = FIRST._replace(dup=True)


@pytest.mark.parametrize(
    ("message", "is_new"),
    [
        (AGAIN, False),
        (FIRST, True),
        (AGAIN._replace(packet_id=2), True),
        (AGAIN._replace(payload=b"other"), True),
        (AGAIN._replace(topic="other"), True),
    ],
)
def test_a_redelivery_has_the_flag_the_identifier_and_the_content(tmp_path, message, is_new):
    with closing(Store(tmp_path)) as store:
        assert Receipts(store).admit(FIRST, 1)
        store.commit()
    with closing(Store(tmp_path)) as store:
        assert Receipts(store).admit(message, 2) == is_new


def test_a_commit_writes_only_the_receipts_that_changed(tmp_path):
    with closing(Store(tmp_path)) as store:
        receipts = Receipts(store)
        for mid in range(1, 1001):
            receipts.admit(FIRST._replace(packet_id=mid), mid)
        store.commit()
        before = store._db.total_changes
        receipts.confirm(3)
        store.commit()
        assert store._db.total_changes - before < 10
    with closing(Store(tmp_path)) as store:
        assert [Receipts(store).admit(AGAIN._replace(packet_id=mid), 0) for mid in (3, 4)] == [True, False]


@pytest.mark.parametrize(("answered", "is_new"), [(4, False), (5, True)])
def test_an_identifier_is_free_again_once_its_acknowledgement_is_known_to_have_arrived(
    tmp_path, answered, is_new
):
    with closing(Store(tmp_path)) as store:
        receipts = Receipts(store)
    receipts.admit(FIRST, 5)
    receipts.confirm(answered)
    receipts.expect_redeliveries()
    assert receipts.admit(AGAIN, 6) == is_new

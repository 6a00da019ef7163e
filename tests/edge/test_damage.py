"""A damaged store is set aside whole, and its undelivered results and named values are saved where they can be."""

import json
import sqlite3
from contextlib import closing

import pytest

from milkwatch_edge.damage import count_aside, is_damage, set_aside
from milkwatch_edge.history import audit_log
from milkwatch_edge.schema import FILE, snapshot
from milkwatch_edge.store import Store

RESULTS = [json.dumps({"id": number, "padding": " " * 500}).encode() for number in range(100)]


@pytest.fixture
def file(tmp_path):
    with closing(Store(tmp_path)) as store:
        store.remember("state", {"mode": "cleaning"})
        for result in RESULTS:
            store.post("topic", result)
        store.commit()
    return tmp_path / FILE


def overwrite_page_with(content, text):
    start = content.index(text) // 1024 * 1024
    return content[:start] + b"?" * 1024 + content[start + 1024 :]


@pytest.mark.parametrize(
    ("damage", "saved", "state"),
    [
        pytest.param(lambda c: b"?" * len(c), [], False, id="no database"),
        pytest.param(lambda c: c[: c.index(RESULTS[60]) // 1024 * 1024], range(60), True, id="cut short"),
        pytest.param(lambda c: overwrite_page_with(c, RESULTS[50]), {*range(100)} - {50}, True, id="a page"),
        pytest.param(lambda c: c.replace(b'"cleaning"', b'"cleaning?'), range(100), False, id="a value"),
    ],
)
def test_what_is_readable_is_saved_and_the_rest_kept(file, damage, saved, state):
    folder, damaged = file.parent, damage(file.read_bytes())
    file.write_bytes(damaged)
    with pytest.raises(sqlite3.DatabaseError) as raised, closing(Store(folder)) as store:
        store.recall("state"), store.letters(0, 1000)
    assert is_damage(raised.value)
    set_aside(folder, raised.value)
    with closing(Store(folder)) as store:
        assert [letter.payload for letter in store.letters(0, 1000)] == [RESULTS[n] for n in sorted(saved)]
        assert store.recall("state") == ({"mode": "cleaning"} if state else None)
    with snapshot(folder) as db:
        assert [entry.kind for entry in audit_log(db)] == ["store damaged"]
    assert count_aside(folder) == 1
    assert next(folder.glob(f"damaged-*/{FILE}")).read_bytes() == damaged


def test_a_failing_or_busy_disk_is_no_damage(file):
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as db:
        with pytest.raises(sqlite3.Error) as raised:
            db.execute("DELETE FROM outbox")
        assert not is_damage(raised.value)

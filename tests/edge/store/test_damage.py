"""A damaged store is set aside whole, and its undelivered results and named values are saved where they can be."""

import errno
import json
import math
import os
import signal
import sqlite3
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import orjson
import pytest

from milkwatch_edge.daemon import loop
from milkwatch_edge.errors import InputError
from milkwatch_edge.store.archive import Archive, StoredSpectrum
from milkwatch_edge.store.folder import count_aside, fails_check, finish_setting_aside, is_damage, set_aside
from milkwatch_edge.store.history import audit_log, read_spectra
from milkwatch_edge.store.schema import FILE, checksum, read_transaction
from milkwatch_edge.store.store import Store
from tests.rig.bench import record

PAGE = 2048
RESULTS = [json.dumps({"id": number, "padding": " " * (PAGE // 2)}).encode() for number in range(100)]


@pytest.fixture
def file(tmp_path):
    with closing(Store(tmp_path)) as store:
        store.put("state", {"mode": "cleaning"})
        for result in RESULTS:
            store.enqueue("topic", result)
        store.commit()
    return tmp_path / FILE


@pytest.fixture
def config(tmp_path):
    (config := tmp_path / "edge.toml").write_text(
        'state_dir = "."\nmqtt.url = "mqtt://127.0.0.1"\n[[instruments]]\nname = "a"\nmodel = "m.onnx"'
    )
    return config


def fail(patch, function, name):
    """Make that function of `os` give an I/O error for the file of that name."""
    real = getattr(os, function)

    def failing(path, *others, **options):
        if Path(str(path)).name == name:
            raise OSError(errno.EIO, "Input/output error", str(path))
        return real(path, *others, **options)

    patch.setattr(os, function, failing)


def open_store(_config, folder, signals):
    Store(folder).close()
    signals.append(signal.SIGTERM)


def overwrite_page_with(content, text):
    start = content.index(text) // PAGE * PAGE
    return content[:start] + b"?" * PAGE + content[start + PAGE :]


@pytest.mark.parametrize(
    ("damage", "saved", "state"),
    [
        pytest.param(lambda c: b"?" * len(c), [], False, id="no database"),
        pytest.param(lambda c: c[: c.index(RESULTS[60]) // PAGE * PAGE], range(60), True, id="cut short"),
        pytest.param(lambda c: overwrite_page_with(c, RESULTS[50]), {*range(100)} - {50}, True, id="a page"),
        pytest.param(lambda c: c.replace(b'"cleaning"', b'"cleaning?'), range(100), False, id="a value"),
        pytest.param(lambda c: c.replace(b"state{", b"stale{"), range(100), False, id="a name"),
        pytest.param(lambda c: c.replace(b'"id": 50', b'"id": 51'), {*range(100)} - {50}, True, id="a digit"),
    ],
)
def test_what_is_readable_is_saved_and_the_rest_kept(file, damage, saved, state):
    folder, damaged = file.parent, damage(file.read_bytes())
    file.write_bytes(damaged)
    with pytest.raises(sqlite3.DatabaseError) as raised, closing(Store(folder)) as store:
        store.get("state"), store.outbox(0, 1000)
    assert is_damage(raised.value)
    set_aside(folder, raised.value)
    with closing(Store(folder)) as store:
        assert [message.payload for message in store.outbox(0, 1000)] == [RESULTS[n] for n in sorted(saved)]
        assert store.get("state") == ({"mode": "cleaning"} if state else None)
    with read_transaction(folder) as db:
        assert [entry.kind for entry in audit_log(db)] == ["store damaged"]
    assert count_aside(folder) == 1
    assert next(folder.glob(f"damaged-*/{FILE}")).read_bytes() == damaged


def test_a_value_that_was_garbled_before_it_got_its_checksum_is_not_saved(file):
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("REPLACE INTO memory VALUES ('state', ?, ?)", [b"{?", checksum("state", b"{?")])
    with pytest.raises(sqlite3.DatabaseError) as raised, closing(Store(file.parent)) as store:
        store.get("state")
    assert is_damage(raised.value)
    set_aside(file.parent, raised.value)
    with closing(Store(file.parent)) as store:
        assert store.get("state") is None


def test_no_zeroed_sector_alters_a_result_or_stops_the_next_store(file):
    folder, whole, outcomes = file.parent, file.read_bytes(), set()
    for start in range(0, len(whole), 9 * 512):
        file.write_bytes(whole[:start] + bytes(512) + whole[start + 512 :])
        try:
            with closing(Store(folder)) as store:
                messages = store.outbox(0, 1000)
        except Exception as error:
            outcomes.add(is_damage(error) or fails_check(folder))
            set_aside(folder, error)
            with closing(Store(folder)) as store:
                messages = store.outbox(0, 1000)
        else:
            assert len(messages) == len(RESULTS)
        assert {message.payload for message in messages} <= set(RESULTS)
    assert outcomes == {True}


@pytest.mark.parametrize("cause", ["empty", "garbled"])
def test_an_emptied_file_or_a_garbled_log_is_damage_and_the_log_is_kept(file, cause):
    if cause == "empty":
        file.write_bytes(b"")
    Path(f"{file}-wal").write_bytes(b"results")
    with pytest.raises(sqlite3.DatabaseError, match=cause) as raised:
        Store(file.parent)
    set_aside(file.parent, raised.value)
    assert next(file.parent.glob(f"damaged-*/{FILE}-wal")).read_bytes() == b"results"


@pytest.mark.parametrize("renames", [1, 2, 3])
def test_a_crash_while_it_is_set_aside_strands_no_result(file, monkeypatch, renames):
    rename, allowed = Path.rename, iter(range(renames))
    with monkeypatch.context() as patch, suppress(StopIteration):
        patch.setattr(Path, "rename", lambda *paths: (next(allowed), rename(*paths)))
        set_aside(file.parent, ValueError())
        pytest.fail("it did not crash")
    finish_setting_aside(file.parent)
    with closing(Store(file.parent)) as store:
        assert (store.undelivered, store.restored) == (len(RESULTS), True)


@pytest.mark.parametrize(("failures", "left"), [(2, ["000000000256.f32"]), (4, [])])
def test_a_start_on_a_full_disk_takes_the_oldest_spectra_until_there_are_none(
    tmp_path, config, monkeypatch, failures, left
):
    with closing(Store(tmp_path)) as store:
        store.history.last = 256
        store.commit()
    Archive(tmp_path).append(StoredSpectrum(number, "uid", b"1234") for number in (1, 128, 256))
    touch = Mock(side_effect=[OSError(errno.ENOSPC, "No space")] * failures + [None])
    monkeypatch.setattr(Path, "touch", touch)
    monkeypatch.setattr(loop, "_serve", open_store)
    with nullcontext() if left else pytest.raises(InputError, match="No space"):
        loop.run(config, [])
    assert [path.name for path in (tmp_path / "spectra").iterdir()] == left


def test_a_failing_or_busy_disk_is_no_damage(file):
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as db:
        with pytest.raises(sqlite3.Error) as raised:
            db.execute("DELETE FROM outbox")
        assert not is_damage(raised.value)


@pytest.mark.parametrize("name", [FILE, f"{FILE}-wal", f"saved-{FILE}"])
def test_an_io_error_is_not_taken_for_a_missing_file(file, config, monkeypatch, name):
    Archive(file.parent).append([StoredSpectrum(1, "uid", b"1234")])
    whole = file.read_bytes()
    monkeypatch.setattr(loop, "_serve", open_store)
    with monkeypatch.context() as patch:
        fail(patch, "stat", name)
        with pytest.raises(InputError, match=r"state_dir.*Input/output error"):
            loop.run(config, [])
    assert file.read_bytes() == whole
    assert count_aside(file.parent) == 0


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(file, monkeypatch):
    fail(monkeypatch, "scandir", "spectra")
    with pytest.raises(sqlite3.Error, match="Input/output error") as raised:
        Store(file.parent)
    assert not is_damage(raised.value)
    fail(monkeypatch, "scandir", file.parent.name)
    assert math.isnan(count_aside(file.parent))


def test_a_count_of_starts_that_cannot_be_read_is_not_taken_for_none(file):
    (starts := file.with_name("starts")).unlink()
    starts.mkdir()
    with pytest.raises(sqlite3.Error, match="starts"):
        Store(file.parent)


@pytest.mark.parametrize(
    "error", [orjson.JSONDecodeError("no", "", 0), OSError(errno.EMFILE, "no"), OSError(errno.ENOSPC, "no")]
)
def test_an_error_from_elsewhere_is_not_blamed_on_the_store(file, config, monkeypatch, error):
    Archive(file.parent).append([StoredSpectrum(1, "uid", b"1234")])
    monkeypatch.setattr(loop, "_serve", Mock(side_effect=[error, None]))
    with pytest.raises(type(error)):
        loop.run(config, [])
    assert count_aside(file.parent) == 0
    assert list(file.with_name("spectra").iterdir())


@pytest.mark.parametrize("garbled", [b"{?", b"[]", 7])
@pytest.mark.parametrize("column", ["result", "scores", "lab"])
def test_the_history_hands_out_no_garbled_json(tmp_path, column, garbled):
    with closing(Store(tmp_path)) as store:
        store.history.add(record(1), np.ones(2))
        store.commit()
        store._db.execute(f"UPDATE readings SET {column} = ?", [garbled])
        for read in (
            lambda: store.history.find("a", uid="u1"),
            lambda: store.history.after(0, 1),
            lambda: list(read_spectra(store._db, tmp_path, "a", tested_only=False)),
        ):
            with pytest.raises(sqlite3.DatabaseError, match="reading 1") as raised:
                read()
            assert is_damage(raised.value)

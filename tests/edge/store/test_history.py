"""The history's limits, and the work that its queries take."""

import shutil
import time
from contextlib import closing, suppress

import numpy as np
import pytest

from milkwatch_edge.config import HistoryConfig
from milkwatch_edge.formats.times import DAY
from milkwatch_edge.store.archive import READINGS_PER_FILE
from milkwatch_edge.store.export import exported
from milkwatch_edge.store.history import LOG_ENTRIES, audit_log, read_spectra
from milkwatch_edge.store.schema import FILE, Unwritable, read_transaction
from milkwatch_edge.store.store import Store
from tests.rig.bench import record

LAB = {"fat": 4}


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store


def add(store, count, days_old=0, lab=None, channels=2):
    now = time.time()
    for number in range(store.history.last + 1, store.history.last + 1 + count):
        row = record(number, lab, id="same", time=number, received=now - days_old * DAY)
        store.history.add(row, np.ones(channels))
    store.commit()


def numbers(store):
    return [row.number for row in store.history.after(0, 10**6)]


def with_spectra(store, folder):
    return [row.number for row, _ in read_spectra(store._db, folder, "a", tested_only=False)]


def test_old_readings_go_and_those_with_lab_values_go_later(store, tmp_path):
    for days, lab in ((731, LAB), (729, LAB), (31, None), (29, None)):
        add(store, 1, days, lab)
    store.commit()
    assert numbers(store) == [2, 4] == with_spectra(store, tmp_path)


def test_the_file_stays_near_its_limit_and_keeps_the_newest_and_the_tested(store, tmp_path):
    store.history.limits = HistoryConfig(max_megabytes=1)
    add(store, 5, lab=LAB, channels=1060)
    for _ in range(40):
        add(store, 20, channels=1060)
    kept = numbers(store)
    assert kept[:5] == [1, 2, 3, 4, 5]
    assert kept[-100:] == list(range(706, 806))
    assert with_spectra(store, tmp_path) == kept
    store.close()
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 1.1e6 + READINGS_PER_FILE * 1060 * 4


def test_tested_readings_cannot_crowd_out_those_that_await_the_lab(store):
    store.history.limits = HistoryConfig(max_megabytes=1)
    for _ in range(20):
        add(store, 40, channels=1060)
        awaiting = store.history.after(store.history.last - 30, 30)
        assert len(awaiting) == 30
        for row in awaiting:
            store.history.add(row._replace(lab=LAB))
    store.commit()
    rows = store.history.after(0, 1000)
    assert len(rows) < 250
    assert store._db.execute("SELECT with_lab FROM tally").fetchone() == (sum(bool(r.lab) for r in rows),)


def test_untested_readings_keep_a_share_of_a_full_history(store):
    store.history.limits = HistoryConfig(max_megabytes=3)  # in less, one step of pruning is most of the share
    add(store, 20, channels=1060)
    for _ in range(40):
        add(store, 30, lab=LAB, channels=1060)
        add(store, 10, channels=1060)
        rows = store.history.after(0, 10**6)
        assert len([row for row in rows if not row.lab]) > 20
    assert len(rows) < 750


@pytest.mark.parametrize("size", [20, 600, 1030, 2100])
def test_a_long_outbox_does_not_push_the_history_out(store, size):
    store.history.limits = HistoryConfig(max_megabytes=1)
    for _ in range(4000):
        store.enqueue("topic", b" " * size)
    add(store, 40, lab=LAB)
    assert len(numbers(store)) == 40


def test_a_lowered_limit_is_reached_in_small_steps_with_no_new_reading(store):
    add(store, 500, days_old=10)
    store.history.limits = HistoryConfig(max_days=5)
    store.commit()
    assert 300 < len(numbers(store)) < 500
    for _ in range(3):
        assert store.history.overdue
        store.commit()
    assert (numbers(store), store.history.overdue) == ([], False)


@pytest.mark.parametrize("tested", [0, 1], ids=["no lab", "old lab results"])
def test_no_query_does_more_work_in_a_larger_history(store, tmp_path, tested):
    def work():
        steps = []
        store._db.set_progress_handler(lambda: steps.append(1), 10)
        last = store.history.last
        for names in [{"uid": f"u{last}"}, {"label": "same"}, {"label": "no"}, {"uid": "no"}]:
            store.history.find("a", **names)
        for instrument, label in (("a", None), ("a", "same"), ("b", None), ("b", "same")):
            store.history.find(instrument, label=label, span=(last - 0.5, last + 0.5))
        store.history.find("b", label="same")
        store.history.find("b", span=(0, last))
        store.history.after(last - 1, 1)
        store.history.set_axes("a", {"m": np.ones(2)})
        store.history.audit(None, "config", "")
        store.commit()
        next(read_spectra(store._db, tmp_path, "a", tested_only=False))
        store._db.set_progress_handler(None, 0)
        return len(steps)

    add(store, 300 * tested, lab=LAB)
    add(store, 300)
    small = work()
    with store._db:  # tested readings outlive the rest, so they are the oldest
        store._db.execute("DELETE FROM readings WHERE lab IS NULL")
    add(store, 4000 * tested, lab=LAB)
    add(store, 4000)
    assert work() < 1.2 * small


def test_starting_with_the_clock_ahead_erases_nothing_however_often(tmp_path, monkeypatch):
    for start, now in enumerate(time.time() + DAY * np.array([0, 1000, 1000, 1000]), 1):
        monkeypatch.setattr(time, "time", now.item)
        with closing(Store(tmp_path)) as store:
            add(store, 1)
            store.commit()
            assert len(numbers(store)) == start


def test_spectra_newer_than_the_database_take_no_room_from_it(tmp_path):
    with closing(Store(tmp_path)) as store:
        add(store, 5, lab=LAB)
    older = (tmp_path / FILE).read_bytes()
    with closing(Store(tmp_path)) as store:
        add(store, 1000, channels=1060)
    (tmp_path / FILE).write_bytes(older)
    with closing(Store(tmp_path, HistoryConfig(max_megabytes=1))) as store:
        add(store, 50, channels=1060)
        assert with_spectra(store, tmp_path) == list(range(1, 56))


def test_results_go_on_when_the_spectra_are_deleted(store, tmp_path):
    add(store, 2)
    shutil.rmtree(tmp_path / "spectra")
    add(store, 1)
    assert (numbers(store), with_spectra(store, tmp_path)) == ([1, 2, 3], [3])


def test_an_export_that_waits_on_its_reader_holds_up_no_checkpoint(store, tmp_path):
    store.history.set_axes("a", {"m": np.arange(2.0)})
    for number in range(1, 601):
        row = record(number)
        store.history.add(row, np.ones(2))
    store.commit()
    with read_transaction(tmp_path) as db:
        rows = exported(db, tmp_path, "a", product=None, tested_only=False).rows
        next(rows)
        add(store, 10)
        _, written, folded = store._db.execute("PRAGMA wal_checkpoint").fetchone()
        assert folded == written > 0
        assert len(list(rows)) == 599


def test_a_clock_that_leaps_ahead_erases_nothing_until_it_has_held_for_a_day(store, monkeypatch):
    add(store, 3, lab=LAB)
    now, running = time.time() + 1000 * DAY, time.monotonic()
    for days, left in ((0.9, [1, 2, 3]), (1.1, [])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY)
        monkeypatch.setattr(time, "monotonic", lambda days=days: running + days * DAY)
        store.commit()
        assert numbers(store) == left


def test_a_reading_stamped_in_the_future_keeps_no_other_from_ageing(store):
    for days in (-1000, 31, 29):
        add(store, 1, days)
    store.commit()
    assert numbers(store) == [1, 3]


def test_a_spectrum_that_a_power_cut_tore_is_left_out_and_hides_no_other(store, tmp_path):
    add(store, 3, channels=50)
    (file,) = (tmp_path / "spectra").iterdir()
    whole = file.read_bytes()
    for cut in range(2 * len(whole) // 3 + 1, len(whole) - 1, 3):
        for tail in (b"", bytes(len(whole) - cut)):
            file.write_bytes(whole[:cut] + tail)
            assert with_spectra(store, tmp_path) == [1, 2]
    add(store, 1, channels=50)
    assert with_spectra(store, tmp_path) == [1, 2, 4]


@pytest.mark.parametrize("owed", [False, True], ids=["", "needed by the slowest cursor"])
def test_a_full_database_gives_up_plain_history_for_results_and_then_refuses(store, tmp_path, owed):
    add(store, 5, lab=LAB)
    add(store, 2000)
    for name, position in {"fast": 1900, "slow": 1500}.items() if owed else ():
        store.cursor(name).advance(position)
    store._db.execute("PRAGMA max_page_count = 1")  # no more than it has
    with suppress(Unwritable):
        for _ in range(3000):
            store.enqueue("topic", b" " * 600)
            store.commit()
    assert store.uncommitted_messages == 1
    assert len(store.outbox(0, 3000)) == store.last_message > 100
    assert numbers(store) == [1, 2, 3, 4, 5, *range(1501, 2006 if owed else 0)]
    assert with_spectra(store, tmp_path) == [1, 2, 3, 4, 5]
    for message in store.outbox(0, 10):
        store.mark_delivered(message)
    store.commit()
    assert store.uncommitted_messages == 0


def test_the_file_has_room_for_all_that_is_in_its_log(store, tmp_path):
    add(store, 2000)
    before = (tmp_path / FILE).stat().st_blocks * 512
    store.close()
    assert before >= (tmp_path / FILE).stat().st_size > 200_000


def test_an_axis_is_kept_as_long_as_its_readings(store):
    def axes():
        return [model for (model,) in store._db.execute("SELECT model FROM axes ORDER BY model")]

    for model in "abc":
        store.history.set_axes("a", {model: np.ones(2)})
        add(store, 1, days_old=10)
    assert axes() == ["a", "b", "c"]
    store.history.limits = HistoryConfig(max_days=5)
    store.commit()
    store.history.set_axes("a", {"d": np.ones(2)})
    store.commit()
    assert axes() == ["d"]


def test_a_flood_of_refused_lab_results_erases_no_change_from_the_audit_log(store):
    store.history.audit(None, "model", "first")
    for _ in range(LOG_ENTRIES["lab_notes"] + 10):
        store.history.audit("a", "lab result unmatched", "", "lab_notes")
    store.history.audit(None, "config", "last")
    store.commit()
    first, *notes, last = audit_log(store._db)
    assert (first.detail, len(notes), last.detail) == ("first", LOG_ENTRIES["lab_notes"], "last")

"""The present value, for SCADA tags."""

import json
import math

import numpy as np
import pytest

from milkwatch_edge.model.verdict import Verdict
from milkwatch_edge.readings.current import Current, Pace, Smoothed, current
from milkwatch_edge.readings.state import State
from tests.rig.tiny_model import spectrum


def tags(bench, later=0):
    """That long after the latest message."""
    line = bench.line
    now, silent_seconds = line.heard_at + later, line.silent_seconds
    return current(
        line.average,
        line.state,
        line.instrument,
        alarms=line.alarms(),
        now=now,
        silent_seconds=silent_seconds,
    )


def shown(bench, later=0):
    """The quality, the reasons and the fat."""
    now = tags(bench, later)
    return now.quality, ";".join(now.reasons), now.values["fat"] and round(now.values["fat"], 6)


def test_it_smooths_good_readings_only(make_bench):
    bench = make_bench()
    assert shown(bench) == ("bad", "silent", None)
    for fat in (3, 9, 5):
        bench.read(fat)
    assert shown(bench) == ("good", "", 4)
    bench.elapsed += 30
    bench.read(5)
    assert shown(bench) == ("good", "", round(5 - 1 / math.e, 6))


def test_a_run_of_flagged_readings_is_uncertain_and_silence_is_bad(make_bench):
    bench = make_bench(silent_seconds=60)
    for fat in (4, 9, 9):
        bench.read(fat)
    assert shown(bench) == ("good", "", 4)
    bench.read(9)
    assert shown(bench, 59) == ("uncertain", "t2;range:fat", 4)
    assert shown(bench, 61) == ("bad", "silent", None)
    bench.elapsed += 3600
    bench.read(9)
    assert shown(bench) == ("bad", "t2;range:fat", None)
    bench.read(5)
    assert shown(bench) == ("good", "", 5)


def test_unusable_readings_do_not_keep_it_alive(make_bench):
    bench = make_bench()
    bench.read()
    for _ in range(7):
        bench.elapsed += 10
        bench.send(b"?")
    assert shown(bench) == ("bad", "malformed", None)


def test_a_frozen_instrument_is_not_good(make_bench):
    bench = make_bench()
    for _ in range(8):
        bench.send(spectrum())
    assert shown(bench) == ("uncertain", "frozen", 4)


@pytest.mark.parametrize(("waited", "age"), [(True, None), (True, 1), (False, 61)])
def test_a_backlog_never_looks_like_the_present(make_bench, waited, age):
    bench = make_bench()
    backlog = {"waited": waited, "time": age and bench.now - age}
    bench.read(5, **backlog)
    assert shown(bench) == ("bad", "late", None)
    bench.read(4)
    for _ in range(3):
        bench.read(5, **backlog)
    assert shown(bench) == ("uncertain", "late", 4)


def test_cleaning_resets_it_even_inside_a_backlog(make_bench):
    bench = make_bench(settle_seconds=0)
    bench.read(3)
    bench.state(mode="cleaning")
    assert shown(bench) == ("bad", "cleaning", None)
    bench.state(mode="production")
    bench.read(4, waited=True)
    assert shown(bench) == ("bad", "late", None)
    bench.read(5)
    assert shown(bench) == ("good", "", 5)


def test_a_change_of_product_resets_it(make_bench):
    bench = make_bench(products={"whole": {}, "skim": {}})
    bench.read(5, product="whole")
    bench.read(3, product="skim")
    bench.send(b"?")
    assert shown(bench) == ("good", "", 3)
    bench.read(product="cream")
    assert shown(bench) == ("bad", "product", None)
    bench.read(3, product="skim")
    bench.state(product="whole")
    assert shown(bench)[::2] == ("bad", None)


def test_a_new_model_starts_a_new_average_with_no_bad_moment(make_bench, make_model):
    bench = make_bench()
    bench.read(3)
    bench.reload(model=make_model("next"))
    assert shown(bench) == ("good", "", 3)
    bench.read(5)
    assert shown(bench) == ("good", "", 5)


def test_a_class_never_fills_the_tag_of_another_products_target(make_instrument):
    instrument = make_instrument()
    instrument.outputs = ("fat", "urea", "kind")
    average = Smoothed(values={"fat": 4}, labels={"kind": "cow"}, latest=Verdict("good"), readings=1)
    average = average._replace(good_at=0, usable_at=0, heard_at=0)
    now = current(average, State(), instrument, alarms=[], now=0, silent_seconds=60)
    assert now.values == {"fat": 4, "urea": None, "kind": "cow"}


def test_it_is_not_good_while_an_alarm_casts_doubt_on_it(make_bench):
    bench = make_bench()
    for fat in (4, 9) * 5 + (4,):
        bench.read(fat)
    assert shown(bench) == ("uncertain", "outliers", 4)
    assert tags(bench).alarms == ("outliers",)


def test_a_bias_or_an_unreadable_state_shows_before_the_next_reading(make_bench):
    bench = make_bench()
    for uid in [bench.read()["uid"] for _ in range(4)]:
        bench.lab(uid=uid, values={"fat": 3.5})
    bench.state(b"?")
    assert shown(bench) == ("uncertain", "state;bias:fat", 4)


def test_it_gives_the_alarms_product_age_and_interval_of_a_good_value(make_bench):
    bench = make_bench(products={"whole": {"specification": {"fat": [3, 3.5]}}})
    for fat in (4, 4, 4, 4, 5):
        bench.read(fat, product="whole")
    message = json.loads(tags(bench, later=2).encode(0, 0))
    assert (message["quality"], message["alarms"]) == ("good", "specification:fat")
    assert (message["product"], message["age"]) == ("whole", 2)
    assert [message[f"fat{part}"] for part in ("_low", "", "_high")] == pytest.approx([4.1, 4.2, 4.3])
    silent = json.loads(tags(bench, later=100).encode(0, 0))
    assert (silent.keys(), silent["fat_low"], silent["age"]) == (message.keys(), None, None)


@pytest.mark.parametrize(
    ("keys", "interval", "limit"),
    [({}, 0.1, 5), ({}, 1, 5), ({}, 600, 1500), ({"silent_seconds": 60}, 1, 60)],
)
def test_silence_is_judged_by_the_instruments_own_pace(make_bench, keys, interval, limit):
    bench = make_bench(**keys)
    for _ in range(10):
        bench.elapsed += interval
        bench.read()
    assert shown(bench, limit - 0.1) == ("good", "", 4)
    assert shown(bench, limit + 0.1) == ("bad", "silent", None)


def test_an_outage_is_not_taken_for_a_slow_pace():
    pace = Pace()
    for arrived in [*range(10), *range(3600, 3610)]:
        pace.add(arrived)
    assert pace.silent_seconds < 15


@pytest.mark.parametrize("scans", [1, 3], ids=["one for each cow", "three for each cow"])
def test_a_milking_robot_is_seldom_called_silent(scans):
    gaps = np.random.default_rng(0).lognormal(np.log(420), 0.7, 1000)
    pace, now, silences = Pace(), 0, 0
    for gap in gaps:
        silences += gap > pace.silent_seconds
        now += gap
        for scan in range(scans):
            pace.add(now + scan)
    assert silences < 20


def test_the_message_is_flat_and_no_target_hides_its_header():
    values = {"fat": 4, "quality": "A"}
    now = Current("uncertain", ("q", "t2"), values, {"fat": (3, 5)}, ("gaps", "outliers"), "skim", 0, 1.23)
    assert json.loads(now.encode(7, 60)) == {
        "fat": 4,
        "fat_low": 3,
        "fat_high": 5,
        "value_quality": "A",
        "time": "1970-01-01T00:00:00Z",
        "age": 1.2,
        "expires": "1970-01-01T00:01:10Z",
        "heartbeat": 7,
        "quality": "uncertain",
        "reasons": "q;t2",
        "alarms": "gaps;outliers",
        "product": "skim",
    }

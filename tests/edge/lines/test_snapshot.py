"""The present value, for SCADA tags."""

import json
import math
import time
from datetime import datetime

import numpy as np
import pytest

from milkwatch_edge.outputs.mqtt import current_message
from milkwatch_edge.readings.average import Pace
from tests.rig.tiny_model import spectrum


def tags(bench, later=0):
    """That long after the latest message."""
    return bench.line.current(bench.monotonic + later)


def published(bench, later=0):
    return json.loads(current_message(bench.line, now=bench.monotonic + later, heartbeat=7))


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


def test_a_target_that_the_product_lacks_is_null(make_bench, make_model):
    bench = make_bench(products={"whole": {}, "other": {"model": make_model("other", {"name": "urea"})}})
    bench.read(product="whole")
    assert tags(bench).values == {"fat": pytest.approx(4), "protein": pytest.approx(3), "urea": None}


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
    message = published(bench, later=2)
    assert (message["quality"], message["alarms"]) == ("good", "specification:fat")
    assert (message["product"], message["age"]) == ("whole", 2)
    assert [message[f"fat{part}"] for part in ("_low", "", "_high")] == pytest.approx([4.1, 4.2, 4.3])
    silent = published(bench, later=100)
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


@pytest.mark.parametrize("scans", [1, 3, 60], ids=lambda scans: f"{scans} for each cow")
def test_a_milking_robot_is_seldom_called_silent(scans):
    gaps = np.random.default_rng(0).lognormal(np.log(420), 0.7, 1000)
    pace, now, silences = Pace(), 0, 0
    for gap in gaps:
        silences += gap > pace.silent_seconds
        now += gap
        for scan in range(scans):
            pace.add(now + scan)
        now += scans - 1
    assert silences < (20 if scans < 50 else 200)


def test_the_message_is_flat_and_no_target_hides_its_header(make_bench, make_model):
    bench = make_bench(model=make_model("odd", {"name": "quality"}))
    result = bench.read(time=round(bench.now))
    message = published(bench, later=1.23)
    assert datetime.fromisoformat(message.pop("expires")).timestamp() == pytest.approx(
        time.time() + 10, abs=5
    )
    assert message == pytest.approx(
        {"value_quality": 4, "quality_low": 3.9, "quality_high": 4.1}
        | {"protein": 3, "protein_low": 2.9, "protein_high": 3.1}
        | {"time": result["time"], "age": 1.2, "heartbeat": 7}
        | {"quality": "good", "reasons": "", "alarms": "", "product": None}
    )


def test_a_snapshot_does_not_change_with_its_line(make_bench):
    bench = make_bench()
    bench.read(3)
    before = bench.line
    bench.check(0.5, 4)
    bench.state(mode="cleaning")
    assert (before.readings["good"], before.lab_results["matched"], len(before.recent)) == (1, 0, 1)
    assert before.current(before.heard_at).values["fat"] == pytest.approx(3)
    assert before.alarms(before.heard_at) == ()

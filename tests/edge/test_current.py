"""The present value, for SCADA tags."""

import json
import math

import pytest

from milkwatch_edge.current import Current, Smoothed, current
from tests.rig.tiny_model import spectrum


def shown(bench, later=0):
    """The quality, the reasons and the fat, that long after the latest message."""
    line = bench.line
    now = line.heard_at + later
    tags = current(line.average, line.state.mode, line.instrument.config, line.instrument.outputs, now)
    return tags.quality, ";".join(tags.reasons), tags.values["fat"] and round(tags.values["fat"], 6)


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
    bench = make_bench()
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


@pytest.mark.parametrize(("waited", "age"), [(True, None), (True, 1), (False, 61), (False, -61)])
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
    average = Smoothed(values={"fat": 4}, labels={"kind": "cow"}, readings=1, good_at=0, usable_at=0)
    tags = current(average, "production", make_instrument().config, ("fat", "urea", "kind"), 0)
    assert tags.values == {"fat": 4, "urea": None, "kind": "cow"}


def test_the_message_is_flat_and_no_target_hides_its_header():
    assert json.loads(Current("uncertain", ("q", "t2"), {"fat": 4, "quality": "A"}, 0).encode(7, 60)) == {
        "fat": 4,
        "value_quality": "A",
        "time": "1970-01-01T00:00:00Z",
        "expires": "1970-01-01T00:01:10Z",
        "heartbeat": 7,
        "quality": "uncertain",
        "reasons": "q;t2",
    }

"""Modes, products and alarms."""

import logging
import shutil

import pytest

from milkwatch_edge.daemon.service import _NoRepeats
from milkwatch_edge.errors import InputError
from milkwatch_edge.readings.judge import RECENT_SPECTRA
from tests.rig.tiny_model import spectrum

SPECIFIED = {"specification": {"fat": [3.5, 4.5]}}


def alarms(results, name):
    return "".join("X" if name in result.get("alarms", ()) else "." for result in results)


@pytest.mark.parametrize("mode", ["cleaning", "idle"])
def test_outside_production_there_are_no_values_and_no_alarms(make_bench, mode):
    bench = make_bench()
    assert [bench.read(9) for _ in range(5)][-1]["alarms"] == ["outliers"]
    bench.state(mode=f" {mode.title()}")
    bench.restart()
    results = [bench.read(9, seq=10 * n) for n in range(10)]
    assert all((r["quality"], r["reasons"], r["values"]) == ("bad", [mode], {}) for r in results)
    assert (bench.alarms(), any("alarms" in result for result in results)) == ([], False)


@pytest.mark.parametrize(
    ("modes", "reasons"),
    [
        ("idle", []),
        ("cleaning", ["settling"]),
        ("cleaning idle", ["settling"]),
        ("cleaning production idle", ["settling"]),
    ],
)
def test_production_settles_after_cleaning(make_bench, modes, reasons):
    bench = make_bench()
    for mode in [*modes.split(), "production"]:
        bench.state(mode=mode)
    bench.elapsed += 29
    bench.state(mode="production")
    assert bench.read()["reasons"] == reasons
    bench.elapsed += 2
    assert bench.read()["quality"] == "good"
    bench.state(mode="idle")
    bench.state(mode="production")
    assert bench.read()["quality"] == "good"


@pytest.mark.parametrize("leap", [3600, -3600])
def test_setting_the_clock_neither_ends_the_settling_nor_draws_it_out(make_bench, leap):
    bench = make_bench()
    bench.state(mode="cleaning")
    bench.state(mode="production")
    bench.leap += leap
    bench.elapsed += 29
    assert bench.read()["reasons"] == ["settling"]
    bench.elapsed += 2
    assert bench.read()["quality"] == "good"


@pytest.mark.parametrize("away", [0, 3600], ids=["cleaning in the backlog", "backlog after cleaning"])
def test_a_backlog_settles_by_the_instruments_clock(make_bench, away):
    bench = make_bench()
    bench.state(mode="cleaning")
    bench.state(mode="production")
    bench.elapsed += away
    results = [bench.read(waited=True, time=bench.now - 3600 + second) for second in (0, 29, 31)]
    assert [result["reasons"] for result in results] == [["settling"], ["settling"], []]


@pytest.mark.parametrize("mode", ["cleaning", "idle"])
def test_a_mode_that_lasts_too_long_raises_an_alarm_whatever_repeats_or_restarts(make_bench, mode):
    bench = make_bench(**{f"max_{mode}_seconds": 100})
    bench.elapsed = -101
    bench.state(mode=mode)
    bench.elapsed = 0
    bench.state(mode=mode, product="skim")
    bench.restart()
    assert bench.alarms() == [f"long_{mode}"]


def test_silence_is_an_alarm_until_the_next_reading(make_bench):
    bench = make_bench()
    bench.read()
    bench.elapsed += 61
    assert bench.alarms() == ["silent"]
    bench.read()
    assert bench.alarms() == []


def test_the_state_chooses_the_model_and_a_spectrums_own_product_wins(make_bench, make_model):
    bench = make_bench(products={"whole": {}, "7": {"model": make_model("seven")}})
    bench.state(product="whole")
    bench.state(mode="production")
    results = [bench.read(), bench.read(Product=7), bench.read()]
    assert [(r["product"], r["model"][:4]) for r in results] == [
        ("whole", "tiny"),
        ("7", "seve"),
        ("whole", "tiny"),
    ]


@pytest.mark.parametrize("product", ["cream", "", None])
def test_an_unknown_or_missing_product_is_bad(make_bench, product):
    bench = make_bench(products={"whole": {}})
    results = [bench.read()]
    bench.state(product="whole")
    results += [bench.read(product="cream"), bench.read(product=["whole"])]
    bench.state(mode="production", product=product)
    results.append(bench.read())
    assert all((r["quality"], r["reasons"], r["values"]) == ("bad", ["product"], {}) for r in results)


def test_products_may_not_give_a_target_in_different_units(make_bench, make_model):
    bench = make_bench()
    products = {name: {"model": make_model(name, {"unit": name})} for name in ("percent", "grams")}
    with pytest.raises(InputError, match="different units"):
        bench.reload(products=products)


@pytest.mark.parametrize(
    "payload",
    [
        b"cleaning",
        {"mode": "CIP"},
        {"product": True},
        {"mode": "production", "Mode": "cleaning"},
        *({name: "CIP", "product": "whole"} for name in ("mod", "mdoe", "modus", "line_mode", "cipMode")),
        *({"mode": "production", name: "skim"} for name in ("prodcut", "prod", "Produkt", "product_name")),
        {"step": "Cleaning", "product": "whole"},
        {"state": "CIP", "product": "whole"},
        {"cleaning": True, "product": "whole"},
        {"mode": None, "product": "whole"},
        {"line": {"Mode": "CIP"}, "product": "whole"},
    ],
    ids=str,
)
def test_after_an_unreadable_state_no_reading_is_good(make_bench, payload):
    bench = make_bench(products={"whole": {}})
    bench.state(product="whole")
    bench.state(payload)
    assert (bench.read()["reasons"], bench.line.unreadable_states) == (["state"], 1)
    bench.state(mode="production", product="whole")
    assert bench.read()["quality"] == "good"


@pytest.mark.parametrize(
    "payload",
    [{"mode": "production", "production_order": 7}, {"product": "whole", "node": "plc1", "code": 3}],
)
def test_a_plcs_other_keys_cast_no_doubt(make_bench, payload):
    bench = make_bench()
    bench.state(payload)
    assert (bench.read()["quality"], bench.line.unreadable_states) == ("good", 0)


def test_the_readable_field_of_a_doubtful_message_counts(make_bench):
    bench = make_bench(products={"whole": {}})
    bench.state(mode="cleaning", prodcut="whole")
    assert bench.read()["reasons"] == ["cleaning"]


def test_a_mode_that_was_in_doubt_for_long_may_have_been_cleaning(make_bench):
    bench = make_bench()
    bench.state(mode="CIP")
    bench.elapsed += 600
    bench.state(mode="production")
    assert bench.read()["reasons"] == ["settling"]
    bench.elapsed += 31
    assert bench.read()["quality"] == "good"


@pytest.mark.parametrize(
    "payload",
    [
        {"Mode": "cleaning", "product": "whole"},
        {"MODE ": "cleaning", "Product": "whole", "timestamp": 7},
        {"mode": "cleaning", "product": "whole", "model": "S7", "product_code": 7},
        b'{"mode": "cleaning", "product": "whole"}\0',
    ],
    ids=str,
)
def test_keys_match_in_any_case_and_others_are_ignored(make_bench, payload):
    bench = make_bench()
    bench.state(payload)
    assert {"reasons": ["cleaning"], "product": "whole"}.items() <= bench.read().items()


@pytest.mark.parametrize("cause", ["unreadable", "restore"])
@pytest.mark.parametrize("order", [("mode", "product"), ("product", "mode")])
def test_each_field_clears_only_its_own_doubt(make_bench, tmp_path_factory, cause, order):
    bench, state = make_bench(products={"whole": {}}), {"mode": "production", "product": "whole"}
    bench.state(state)
    if cause == "unreadable":
        bench.state(b"?")
        if order[0] == "mode":
            bench.state(mode="idle")  # a change of mode says nothing of the product either
    else:
        bench.restart()
        bench.folder = shutil.copytree(bench.folder, tmp_path_factory.mktemp("restored"), dirs_exist_ok=True)
        bench.restart()
    first, second = order
    bench.state({first: state[first]})
    bench.restart()
    result = bench.read()
    assert (result["reasons"], second in result["detail"], first in result["detail"]) == (
        ["state"],
        True,
        False,
    )
    assert bench.read(product="whole")["reasons"] == ([] if second == "product" else ["state"])
    bench.state({second: state[second]})
    assert bench.read()["quality"] == "good"


@pytest.mark.parametrize("different", [1, 2, RECENT_SPECTRA])
def test_a_repeat_of_a_recent_spectrum_is_uncertain_even_after_cleaning_and_a_restart(make_bench, different):
    bench = make_bench(settle_seconds=0)
    spectra = [spectrum(4 + number / 1000) for number in range(different)]
    assert {bench.send(each)["quality"] for each in spectra} == {"good"}
    bench.state(mode="cleaning")
    bench.state(mode="production")
    bench.restart()
    results = [bench.send(each) for each in (spectra * 200)[:200]]
    assert {(result["quality"], *result["reasons"]) for result in results} == {("uncertain", "frozen")}
    assert bench.alarms() == ["frozen"]
    assert bench.read(5)["quality"] == "good"


@pytest.mark.parametrize(
    "stamp", [lambda now: now + 61, lambda now: now + 3e8, lambda _: 0, lambda _: "1999-12-31T23:59Z"]
)
def test_an_impossible_stamp_is_a_doubt_and_is_not_passed_on(make_bench, stamp):
    bench = make_bench()
    result = bench.read(time=stamp(bench.now))
    assert (result["quality"], result["reasons"], result["time"]) == ("uncertain", ["time"], None)
    assert "clock" in result["detail"]
    assert bench.read(time=bench.now + 59)["quality"] == "good"


def test_an_old_stamp_keeps_its_verdict_and_tests_the_model_but_sets_no_gauge(make_bench):
    bench = make_bench()
    result = bench.read(time="2001-01-01T00:00Z")
    assert (result["quality"], bench.lab(uid=result["uid"], values={"fat": 4})) == ("good", "matched")
    assert (
        bench.line.average.good,
        bench.line.average.usable,
        bench.line.current(bench.monotonic).quality,
    ) == (None, None, "bad")


def test_the_log_ends_with_an_alarm_as_it_is(make_bench, caplog):
    caplog.set_level(logging.INFO)
    caplog.handler.addFilter(repeats := _NoRepeats())
    bench = make_bench(alarms={"readings": 1, "raise_at": 1, "clear_at": 0})
    for fat in (9, 4, 9, 4, 9):
        bench.read(fat)
    caplog.handler.removeFilter(repeats)
    assert [message.split()[-1] for message in caplog.messages] == ["on", "off", "on", "off", "on"]


def test_a_line_with_no_plc_has_no_state_to_doubt(make_bench, tmp_path_factory):
    bench = make_bench()
    bench.leap = 5
    bench.read()
    bench.restart()
    bench.folder = shutil.copytree(bench.folder, tmp_path_factory.mktemp("restored"), dirs_exist_ok=True)
    bench.restart()
    assert bench.read()["quality"] == "good"


def test_a_store_from_a_backup_doubts_its_state_until_the_next_comes(make_bench, tmp_path_factory):
    bench = make_bench()
    bench.state(mode="production")
    bench.restart()
    assert bench.read()["quality"] == "good"
    bench.folder = shutil.copytree(bench.folder, tmp_path_factory.mktemp("restored"), dirs_exist_ok=True)
    bench.restart()
    assert bench.read()["reasons"] == ["state"]
    bench.state(mode="production", product="since")
    assert {"product": "since", "quality": "good"}.items() <= bench.read().items()


@pytest.mark.parametrize(
    ("alarm", "fault"),
    [
        ("outliers", {"fat": 9}),
        ("specification:fat", {"fat": 5}),
        ("unusable", {"values": []}),
        ("frozen", {"values": spectrum()}),
        ("gaps", {}),
    ],
)
def test_an_alarm_needs_five_of_ten_and_clears_at_one(make_bench, alarm, fault):
    bench = make_bench(**SPECIFIED)
    bench.read(seq=0, values=spectrum())
    results = [bench.read(seq=2 * n if alarm == "gaps" else n, **fault) for n in range(1, 6)]
    bench.restart()
    results += [bench.read(4.1) for _ in range(10)]
    assert alarms(results, alarm) == "....XXXXXXXXX.."
    assert {name for result in results for name in result.get("alarms", ())} == {alarm}


def test_scattered_flags_and_a_counter_that_starts_again_raise_nothing(make_bench):
    bench = make_bench()
    results = [bench.read(9 if n % 3 == 0 else 4, seq=n % 2) for n in range(30)]
    assert (any("alarms" in result for result in results), bench.line.missed_readings) == (False, 0)


@pytest.mark.parametrize("change", ["state", "spectrum", "reload"])
def test_a_specification_alarm_ends_with_its_product_or_its_limits(make_bench, change):
    bench = make_bench(products={"whole": SPECIFIED, "skim": SPECIFIED})
    for _ in range(5):
        bench.read(5, product="whole")
    bench.send(b"?")  # it names no product, and is no change of product
    assert bench.alarms() == ["specification:fat"]
    if change == "state":
        bench.state(product="skim")
    elif change == "spectrum":
        bench.read(5, product="skim")
    else:
        bench.reload(products={"whole": {}, "skim": SPECIFIED})
    assert bench.alarms() == []

"""What lab results do to readings. The tiny model's held-out error is 0.05, and its half-width 0.1."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from milkwatch_edge.correction.feedback import KEPT_CHECKS, Check, Feedback
from milkwatch_edge.errors import InputError
from milkwatch_edge.lines.ledger import REPLACED_KEPT
from milkwatch_edge.model.card import Axis
from milkwatch_edge.outputs.prometheus import line_metrics
from milkwatch_edge.store.schema import FILE
from tests.rig.tiny_model import AXIS, spectrum

LIMIT = {"fat": 0.2}


def fat(bench, **fields):
    return bench.read(**fields)["values"]["fat"]


def series(bench, name, **labels):
    families = line_metrics(bench.lines.snapshots, bench.monotonic)
    samples = [each for family in families for each in family.samples if each.name == f"milkwatch_{name}"]
    return [each.value for each in samples if labels.items() <= each.labels.items()]


def test_without_a_limit_a_bias_is_tracked_and_widens_the_interval(make_bench):
    bench = make_bench()
    bench.check(0.07, 25)
    result = bench.read()
    assert (result["quality"], result["values"]["fat"]) == ("good", pytest.approx(4))
    assert result["intervals"]["fat"] == pytest.approx([3.83, 4.17], abs=0.01)
    assert result["intervals"]["protein"] == pytest.approx([2.9, 3.1])
    assert series(bench, "bias") == pytest.approx([0.07], abs=0.01)
    assert 0 < series(bench, "sep")[0] <= 0.05
    assert series(bench, "chart_rule", rule="nine_on_one_side") == [1]
    assert series(bench, "chart_rule", rule="beyond_action") == [0]


@pytest.mark.parametrize("limit", [{}, {"fat": 0.05}])
def test_a_large_bias_that_is_left_turns_readings_uncertain_until_it_is_gone(make_bench, limit):
    bench = make_bench(max_correction=limit)
    bench.check(0.5, 4)
    result = bench.read()
    assert (result["quality"], result["reasons"]) == ("uncertain", ["bias:fat"])
    assert result["intervals"]["fat"][0] < 3.5
    assert series(bench, "alarm", alarm="bias", target="fat") == [1]
    bench.check(0, 6)
    assert (bench.read()["quality"], bench.alarms()) == ("good", [])


def test_a_correction_moves_in_steps_to_its_limit_with_its_interval(make_bench):
    bench, values = make_bench(max_correction=LIMIT), [4]
    for _ in range(10):
        bench.check(0.22)
        values.append(fat(bench))
    assert np.abs(np.diff(values)).max() <= 0.05 + 1e-9
    assert min(values) == pytest.approx(3.8) == values[-1]
    result = bench.read()
    assert (result["quality"], result["raw_values"]) == ("good", pytest.approx({"fat": 4, "protein": 3}))
    assert np.mean(result["intervals"]["fat"]) == pytest.approx(3.8)
    assert len(bench.audit("correction")) == np.count_nonzero(np.abs(np.diff(values)) > 1e-7)


@pytest.mark.parametrize("before", [0, 2, 10])
@pytest.mark.parametrize("wrong", [0.6, -5, 3])
def test_one_wrong_lab_value_barely_moves_anything(make_bench, before, wrong):
    bench = make_bench(max_correction=LIMIT)
    for error in [0] * before + [wrong] + [0] * 5:
        bench.check(error)
        result = bench.read()
        assert result["quality"] == "good"
        assert result["intervals"]["fat"] == pytest.approx([3.9, 4.1], abs=0.025)


def test_the_estimate_is_the_same_whenever_results_come_and_however_they_are_corrected(model):
    lab = np.random.default_rng(1).normal(3.9, 0.05, 12)
    checks = [Check(n, n * 9e4, {"fat": 4.0}, {"fat": value}) for n, value in enumerate(lab)]
    late = Feedback(model, {}, {})
    for check in [checks[3]._replace(lab={"fat": 39.0}), *checks[::-1]]:
        late = late.after_lab_result([*late.checks, check])
    assert late.biases == Feedback(model, {}, {}).with_checks(checks, {}).biases


def test_a_target_that_is_often_tested_does_not_push_out_one_that_seldom_is(model):
    raw = {"fat": 4.0, "protein": 3.0}
    checks = [Check(n, n, raw, {"fat": 4.0} if n else {"protein": 2.9}) for n in range(2 * KEPT_CHECKS)]
    feedback = Feedback(model, {}, {"protein": 0.2}).with_checks(checks, {"protein": -0.1})
    assert (feedback.corrections, len(feedback.checks)) == ({"protein": -0.1}, KEPT_CHECKS + 1)


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_a_correction_survives_but_never_outlives_its_limit(make_bench, how):
    bench = make_bench(max_correction=LIMIT)
    bench.check(0.25, 10)
    for limit, value in [(LIMIT, 3.8), ({"fat": 0.1}, 3.9), ({}, 4), (LIMIT, 4)]:
        getattr(bench, how)(max_correction=limit)
        assert fat(bench) == pytest.approx(value)
    assert [entry.split(": ")[1] for entry in bench.audit("correction")[-2:]] == [
        "-0.2 to -0.1",
        "-0.1 to +0",
    ]


def test_the_fixed_line_applies_first(make_bench):
    bench = make_bench(adjust={"fat": {"slope": 2, "bias": -3.9}}, max_correction=LIMIT)
    result = bench.read()
    assert result["intervals"]["fat"] == pytest.approx([3.9, 4.3])
    assert result["raw_values"]["fat"] == pytest.approx(4)
    bench.check(0, 25)
    assert fat(bench) == pytest.approx(4, abs=0.03)


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_a_bias_written_into_the_config_is_not_corrected_twice(make_bench, how):
    bench = make_bench(max_correction=LIMIT)
    bench.check(0.1, 20)
    getattr(bench, how)(adjust={"fat": {"bias": -0.1}})
    assert fat(bench) == pytest.approx(3.9)


def test_feedback_belongs_to_one_model_and_follows_it_while_it_is_away(make_bench, make_model, model_file):
    bench = make_bench(max_correction=LIMIT)
    uids = bench.check(0.1, 5)
    corrected = fat(bench)
    bench.restart(model=make_model("other"))
    assert bench.lab(uid=uids[0], values={"fat": None}) == "corrected"
    assert (fat(bench), series(bench, "bias")) == (pytest.approx(4), [])
    bench.reload(model=model_file)
    assert fat(bench) == pytest.approx(corrected) != 4
    assert series(bench, "lab_results") == [4]


@pytest.mark.parametrize("years", [10, -20])
@pytest.mark.parametrize("wrong_first", [True, False])
def test_no_stamp_lets_earlier_results_outvote_later_ones(make_bench, years, wrong_first):
    bench = make_bench(max_correction={"fat": 0.5})
    wrong = {"time": bench.now + years * 3.2e7}
    bench.check(0, 3, **wrong if wrong_first else {})
    bench.check(-0.3, 30, **{} if wrong_first else wrong)
    assert fat(bench) == pytest.approx(4.3, abs=0.01)


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_a_correction_outlives_adding_renaming_and_removing_products(make_bench, how):
    bench = make_bench(max_correction={"fat": 0.5})
    bench.check(-0.3, 10)
    corrected = fat(bench)
    assert corrected == pytest.approx(4.3, abs=0.01)
    for name in ("whole", "full cream", None):
        getattr(bench, how)(products={name: {}} if name else {})
        result = bench.read(product=name)
        assert (result["quality"], result["values"]["fat"]) == ("good", pytest.approx(corrected))
    assert "for whole: +0 to +0.29" in bench.audit("correction")[-2]


def test_a_late_result_for_a_product_that_has_left_the_config_still_counts(make_bench):
    bench = make_bench()
    uids = [bench.read()["uid"] for _ in range(4)]
    bench.reload(products={"whole": {}})
    for uid in uids:
        bench.lab(uid=uid, values={"fat": 3.5})
    bench.restart()
    assert bench.read(product="whole")["reasons"] == ["bias:fat"]


@pytest.mark.parametrize("tested_before", [0, 1, 10])
@pytest.mark.parametrize("limit", [{}, {"fat": 0.5}])
def test_a_bias_found_on_one_product_leaves_no_other_wrong_and_good(make_bench, tested_before, limit):
    bench = make_bench(max_correction=limit, products={"whole": {}, "skim": {}})
    bench.check(0, tested_before, product="skim")
    bench.check(0.3, 10, product="whole")
    bench.restart()
    result = bench.read(product="skim")
    if limit and tested_before < 3:
        assert (result["quality"], result["values"]["fat"]) == ("good", pytest.approx(3.7, abs=0.01))
    else:
        assert result["reasons"] == ["bias:fat"]
        assert result["intervals"]["fat"][0] < 3.7


def test_products_that_the_lab_shows_to_differ_keep_their_own_corrections(make_bench, make_model):
    products = {"whole": {}, "skim": {}, "cream": {"model": make_model("cream")}}
    bench = make_bench(max_correction={"fat": 0.5}, products=products)
    for _ in range(2):
        bench.check(0.3, 10, product="whole")
        bench.check(0, 10, product="skim")
    results = [bench.read(product=name) for name in products]
    assert [result["values"]["fat"] for result in results] == pytest.approx([3.7, 4, 4], abs=0.01)
    assert {result["quality"] for result in results} == {"good"}


@pytest.mark.parametrize(("errors", "reason"), [([0.5] * 3, "bias:fat"), ([0.5, -0.5] * 5, "scatter:fat")])
def test_a_doubt_from_another_product_lasts_until_three_own_results_clear_it(make_bench, errors, reason):
    bench = make_bench(products={"whole": {}, "skim": {}})
    bench.check(0, 3, product="skim")
    for error in errors:
        bench.check(error, product="whole")
    for error in (0.5, 0):
        bench.check(error, product="skim")
        assert reason in bench.read(product="skim")["reasons"]
    bench.check(0, 2, product="skim")
    assert bench.read(product="skim")["quality"] == "good"


def test_another_products_results_do_not_clear_a_bias(make_bench):
    bench = make_bench(products={"whole": {}, "skim": {}})
    bench.check(0.3, 5, product="whole")
    bench.check(0, 10, product="skim")
    assert [bench.read(product=name)["reasons"] for name in ("whole", "skim")] == [["bias:fat"], []]


@pytest.mark.parametrize("calm", [0, 150])
@pytest.mark.parametrize(
    "seed", [None, 0, 1, 2], ids=lambda seed: f"seed {seed}" if seed is not None else "in turn"
)
def test_a_lab_that_disagrees_wildly_makes_readings_uncertain_until_it_agrees(make_bench, calm, seed):
    bench = make_bench()
    bench.check(0, calm)
    for error in [0.5, -0.5] * 10 if seed is None else np.random.default_rng(seed).normal(0, 0.5, 20):
        bench.check(error)
    result = bench.read()
    assert (result["quality"], "scatter:fat" in result["reasons"]) == ("uncertain", True)
    assert np.ptp(result["intervals"]["fat"]) > 0.8
    assert series(bench, "alarm", alarm="scatter", target="fat") == [1]
    bench.check(0, 20)
    assert (bench.read()["quality"], bench.alarms()) == ("good", [])


def test_twice_the_models_error_with_a_few_mix_ups_is_seldom_wild(model):
    rng, wild = np.random.default_rng(0), 0
    for _ in range(200):
        lab = rng.normal(4, 0.1, 40) + (rng.random(40) < 0.05)
        checks = [Check(n, n * 9e4, {"fat": 4.0}, {"fat": value}) for n, value in enumerate(lab)]
        wild += Feedback(model, {}, {}).with_checks(checks, {}).biases["fat"].is_scattered
    assert wild <= 10


def test_replaced_models_leave_a_bounded_trace(make_bench, make_model):
    bench = make_bench()
    for number in range(2 * REPLACED_KEPT + 4):
        bench.reload(model=make_model(f"m{number}"))
        bench.check(0.1, number < REPLACED_KEPT + 3)
    bench.store.commit()
    with closing(sqlite3.connect(bench.folder / FILE)) as db:
        names = db.execute("SELECT name FROM memory WHERE name LIKE 'feedback/line1/%'").fetchall()
    assert len(names) == REPLACED_KEPT + 1


def test_a_shadow_is_scored_but_never_published_and_keeps_its_score_when_promoted(
    make_bench, make_model, model
):
    bench = make_bench(shadow=make_model("next"), adjust={"fat": {"bias": -0.1}})
    bench.check(0.1, 20)
    assert (bench.read()["model"], fat(bench)) == (model.id, pytest.approx(3.9))
    assert series(bench, "bias", role="active") == pytest.approx([0])
    assert series(bench, "bias", role="shadow") == pytest.approx([0.1], abs=0.01)
    bench.reload(model=bench.keys["shadow"], shadow=None)
    assert series(bench, "lab_results") == [20]


def test_a_shadow_may_have_other_targets_and_another_axis(make_bench, make_model):
    shadow = make_model("next", {"name": "Urea N"}, axis=Axis(values=AXIS[::-1].tolist()))
    bench = make_bench(shadow=shadow)
    bench.read(id="a", values=spectrum(5)[::-1])  # the right way round for the shadow alone
    assert bench.lab(id="a", values={"urea_n": 5, "fat": 5}) == "matched"
    assert series(bench, "bias", role="shadow", target="Urea N") == pytest.approx([0])
    assert series(bench, "bias", role="active") == []
    with pytest.raises(InputError, match=r"shadow: .* does not cover"):
        bench.reload(shadow=make_model("wide", axis=Axis(values=(AXIS * 2).tolist())))

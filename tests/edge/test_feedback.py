"""What lab results do to readings. The tiny model's held-out error is 0.05, and its half-width 0.1."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from milkwatch_edge.card import Axis
from milkwatch_edge.errors import InputError
from milkwatch_edge.feedback import KEPT_CHECKS, Check, Feedback
from milkwatch_edge.ledger import REPLACED_KEPT
from milkwatch_edge.line_metrics import LineMetrics
from milkwatch_edge.schema import FILE
from tests.rig.tiny_model import AXIS, spectrum

LIMIT = {"fat": 0.2}


def fat(bench, **fields):
    return bench.read(**fields)["values"]["fat"]


def series(bench, name, **labels):
    families = LineMetrics(lambda: [bench.line]).collect()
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
    assert (bench.read()["quality"], bench.line.alarms()) == ("good", [])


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
@pytest.mark.parametrize("wrong", [0.6, -36, 9e29])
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
        late = late.checked(check)
    assert late.standings == Feedback(model, {}, {}).having(checks, {}).standings


def test_a_target_that_is_often_tested_does_not_push_out_one_that_seldom_is(model):
    raw = {"fat": 4.0, "protein": 3.0}
    checks = [Check(n, n, raw, {"fat": 4.0} if n else {"protein": 2.9}) for n in range(2 * KEPT_CHECKS)]
    feedback = Feedback(model, {}, {"protein": 0.2}).having(checks, {"protein": -0.1})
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


def test_each_product_has_its_own_correction(make_bench):
    bench = make_bench(max_correction=LIMIT, products={"whole": {}, "skim": {}})
    bench.check(0.25, 10, product="whole")
    assert [fat(bench, product=name) for name in ("whole", "skim")] == pytest.approx([3.8, 4])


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

"""A line whose simulated instrument drifts, with no lab."""

from dataclasses import replace

import numpy as np
import pytest

from milkwatch.simulate import simulate_milk
from milkwatch.train import train
from milkwatch_edge.cli import main
from milkwatch_edge.lines.snapshot import Snapshot
from milkwatch_edge.model.card import Disturbance, Disturbances
from milkwatch_edge.model.verdict import Verdict
from milkwatch_edge.outputs.prometheus import line_metrics
from milkwatch_edge.readings.drift import Drift
from milkwatch_edge.web.page import render
from tests.rig.disturbances import warped
from tests.rig.milk import QUICK

MILK = simulate_milk(90, replicates=1, seed=1)
ALERT_SDS = 4  # of MilkwatchDrift


@pytest.fixture(scope="module")
def trained_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "milk.onnx"
    path.write_bytes(train(simulate_milk(100, replicates=1), ["fat"], name="milk", recipe=QUICK)[0])
    return path


def drift_after(bench, spectra):
    for values in spectra:
        bench.send({"values": values.tolist()})
    (family,) = (each for each in line_metrics(bench.lines.snapshots, 0) if each.name == "milkwatch_drift")
    return {sample.labels["disturbance"]: sample.value for sample in family.samples}


def test_a_lasting_shift_shows_and_one_bubble_does_not(make_bench, trained_file):
    bench = make_bench(model=trained_file)
    bubble = MILK.values[0] + 0.05 * np.sin(MILK.axis / 20)
    assert max(map(abs, drift_after(bench, [*MILK.values, bubble]).values())) < 1
    assert abs(drift_after(bench, warped(MILK.values, MILK.axis, 0.3))["shift"]) > ALERT_SDS


def test_a_change_to_rich_milk_is_no_drift(make_bench, trained_file):
    richest = np.argsort(np.array(MILK.columns["fat"], dtype=float))[-10:]
    drift = drift_after(make_bench(model=trained_file), np.tile(MILK.values[richest], (9, 1)))
    assert max(map(abs, drift.values())) < ALERT_SDS / 2


def test_a_result_names_its_cause_beside_the_line_s_doubts(make_bench, trained_file):
    bench = make_bench(model=trained_file)
    diluted = {"values": (0.7 * MILK.values[0]).tolist()}
    bench.send(diluted)
    result = bench.send(diluted)
    assert result["cause"] == "gain"
    assert "added water" in result["detail"]
    assert "this spectrum before" in result["detail"]


def test_a_mean_error_widens_the_interval_of_a_reading_that_hides_it():
    kinds = (Disturbance(name="shift", sd=1),)
    drift = Drift.none(Disturbances(kinds=kinds, error_sds=(0.1,) * 8, axis=(0,)))
    intervals = {"fat": (3.7, 4.3), "protein": (2.7, 3.3)}
    hiding = Verdict("good", intervals=intervals, disturbances=[0], errors=[0] * 8)
    showing = replace(hiding, errors=[0, 0, 0, 0.17**0.5, 0, 0, 0, 0])
    assert drift.widened(hiding) == hiding
    assert drift.after(replace(showing, cause="gain")) == drift
    for _ in range(500):
        drift = drift.after(showing)
    assert drift.widened(showing) == showing
    assert drift.widened(hiding).intervals == {"fat": (3.7, 4.3), "protein": pytest.approx((2.5, 3.5))}


def test_check_asks_to_train_again_only_a_model_without_the_estimates(
    make_daemon, trained_file, model_file, capsys
):
    for path, asks in ((trained_file, False), (model_file, True)):
        assert main(["check", str(make_daemon("mqtt://127.0.0.1:1", path).config)]) == 0
        assert ("train it again" in capsys.readouterr().out) == asks


def test_the_page_gives_the_cause_with_advice(make_bench, trained_file):
    bench = make_bench(model=trained_file)
    bench.send({"values": (0.7 * MILK.values[0]).tolist()})
    bench.store.commit()
    page = render(Snapshot(bench.lines.snapshots, bench.monotonic), "line1", bench.folder)
    assert "added water or a shorter path. Check the milk for water" in page
    assert "train it again" not in page

"""Intervals and limits, against their simulated coverage."""

import numpy as np
import pytest

from milkwatch.data.folds import folds
from milkwatch.monitor.intervals import Intervals
from milkwatch.monitor.limits import Monitoring, limit
from tests.rig.milk import milk


@pytest.mark.parametrize("samples", [12, 40, 200])
@pytest.mark.parametrize("errors", ["normal", "laplace"])
def test_intervals_cover_95_percent(samples, errors):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        distance = rng.exponential(0.5, samples + 200)
        e = getattr(rng, errors)(size=(len(distance), 1)) * np.sqrt(1 + 2 * distance[:, None])
        intervals = Intervals.of(e[:samples], distance[:samples], [samples])
        covered.append(np.abs(e[samples:]) <= intervals.half_widths(distance[samples:]))
    assert 0.92 <= np.mean(covered) <= 0.97
    assert (np.diff(intervals.half_widths(np.arange(5.0)), axis=0) > 0).all()


@pytest.mark.parametrize("samples", [30, 300])
@pytest.mark.parametrize("confidence", [0.95, 0.99])
def test_a_limit_is_passed_by_about_its_share_of_new_values(samples, confidence):
    values = np.random.default_rng(0).chisquare(5, (300, samples + 300))
    over = np.mean([row[samples:] > limit(row[:samples], samples, confidence) for row in values])
    assert 0.2 <= over / (1 - confidence) <= 1.3


@pytest.mark.parametrize("kind", ["pca", "pls"])
def test_the_monitor_passes_new_milk_and_flags_a_spike_in_its_band(kind):
    data, new = milk(100), milk(500, seed=1).x
    monitor = Monitoring(kind=kind).fit(data, folds(data, 5))
    seen = monitor.statistics(new)
    assert (np.column_stack([seen["t2"], seen["q"]]) > monitor.limits).any(axis=1).mean() <= 0.04
    new[:, 20] += 0.02
    seen = monitor.statistics(new)
    assert (seen["q"] > monitor.limits[1]).all()
    band = monitor.statistics.bands[seen["q_bands"].mean(axis=0).argmax()]
    assert band.start <= 20 < band.stop

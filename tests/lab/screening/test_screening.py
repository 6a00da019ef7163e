from dataclasses import replace

import numpy as np
import pytest

from milkwatch.screening import Screening
from milkwatch.simulate import AXIS, SOLIDS, simulate_milk
from milkwatch.train import dataset

pytestmark = pytest.mark.filterwarnings("error")

CHANNELS = slice(None, None, 4)


@pytest.fixture
def data():
    whole = dataset(simulate_milk(60, replicates=1, seed=2), ["fat", "protein", "lactose"])[0]
    return replace(whole, axis=AXIS[CHANNELS], x=whole.x[:, CHANNELS].copy())


def screened(data):
    return {(exclusion.row, exclusion.target) for exclusion in Screening().run(data)}


def test_sound_data_is_left_alone(data):
    assert screened(data) == set()


@pytest.mark.parametrize("factor", [0.1, 10])
def test_a_slipped_decimal_is_found_with_both_values(data, factor):
    data.y[7, 1] *= factor
    (found,) = Screening().run(data)
    assert (found.row, found.target) == (7, "protein")
    assert f"is {data.y[7, 1]:.4g}, but the spectrum says" in found.reason


def test_a_slipped_decimal_is_found_where_the_spectra_are_weak_but_a_long_tail_is_kept(data):
    rng = np.random.default_rng(0)
    data.y[:, 1], data.y[:, 2] = rng.lognormal(4, 1.5, 60), rng.normal(4.7, 0.15, 60)
    data.y[7, 2] = 47
    assert screened(data) == {(7, "lactose")}


def test_swapped_samples_are_found_in_a_small_set(data):
    data = data.take(np.arange(30))
    rows = np.argsort(data.y[:, 0])[[3, -4]]
    data.y[rows] = data.y[rows[::-1]]
    found = screened(data)
    assert {row for row, target in found if target == "fat"} == {row for row, _ in found} == set(rows)


def test_swapped_targets_are_both_found(data):
    row = np.argsort(data.y[:, 0] - data.y[:, 1])[-5]
    data.y[row, :2] = data.y[row, [1, 0]]
    assert screened(data) == {(row, "fat"), (row, "protein")}


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("fault", ["spike", "noise", "half signal"])
def test_broken_spectra_are_found_even_in_the_leanest_milk(data, fault, count):
    rows = [data.y[:, 0].argmin(), 1, 5, 9, 17, 21][:count]
    if fault == "spike":
        data.x[rows, 30] += 0.2
    elif fault == "noise":
        data.x[rows] += np.random.default_rng(0).normal(0, 0.03, data.x[rows].shape)
    else:
        data.x[rows] /= 2
    assert screened(data) == {(row, None) for row in rows}


@pytest.mark.parametrize("count", [1, 3, 10])
@pytest.mark.parametrize("bend", [0, 0.1], ids=["linear", "saturating"])
@pytest.mark.parametrize("fat", [0.08, 35], ids=["skim", "cream"])
def test_skim_milk_and_cream_are_kept(data, fat, bend, count):
    change = data.y[:count] * ((100 - fat) / (100 - data.y[:count, :1]) - 1)
    change[:, 0] = fat * np.linspace(0.9, 1.1, count) - data.y[:count, 0]
    data.y[:count] += change
    data.x[:count] += change @ SOLIDS[:3, CHANNELS]
    data = replace(data, x=data.x / (1 + bend * np.abs(data.x)))
    assert screened(data) == screened(data.only([1])) == set()


def test_diluted_standards_are_kept(data):
    data.x[:2] /= 2
    data.y[:2] /= 2
    assert screened(data) == set()

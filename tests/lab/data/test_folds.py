from dataclasses import replace

import numpy as np
import pytest

from milkwatch.data.dataset import Dataset
from milkwatch.data.folds import folds, with_duplicates_joined
from milkwatch.simulate import simulate_milk
from milkwatch.train import dataset
from milkwatch_edge.errors import InputError
from tests.rig.milk import milk, table


def assert_together(data, labels):
    splits = np.array(folds(with_duplicates_joined(data), 5))
    assert len(splits) >= 3
    assert (splits.sum(axis=0) == 1).all()
    assert splits.any(axis=1).all()
    assert len(set(zip(labels, splits.argmax(axis=0), strict=True))) == len(set(labels))


def test_replicates_stay_together():
    assert_together(milk(20, replicates=3), np.arange(60) // 3)


def test_duplicates_stay_together_even_with_other_references():
    data = milk(20)
    assert_together(Dataset.of(np.vstack([data.x] * 2), np.vstack([data.y, data.y + 1])), [*range(20)] * 2)


@pytest.mark.parametrize("replicates", [2, 3, 6])
@pytest.mark.parametrize("targets", [[0], [0, 1]])
def test_replicates_that_no_label_declares_stay_together(replicates, targets):
    data = milk(30, replicates)
    assert_together(Dataset.of(data.x, data.y[:, targets]), data.samples)


def test_samples_that_merely_share_a_rounded_reference_stay_apart():
    data = milk(100)
    for y in (data.y[:, 0].round(1), data.y[:, 0] > 5.5):
        assert len(set(with_duplicates_joined(Dataset.of(data.x, y)).samples)) >= 70


def test_days_stay_together():
    spectra = simulate_milk(60)
    data, by = dataset(spectra, ["fat"])
    assert by == "day"
    assert_together(data, [time[:10] for time in spectra.columns["time"]])


def test_one_day_is_split_by_sample():
    assert dataset(simulate_milk(9), ["fat"])[1] == "sample"


def test_groups_stay_together_and_so_does_a_sample_that_spans_two():
    spectra, farms = table(30, replicates=2), [f"farm {row // 5}" for row in range(60)]
    data, _ = dataset(replace(spectra, columns={**spectra.columns, "farm": farms}), ["fat"], "Farm")
    assert_together(data, farms)
    assert_together(data, spectra.columns["sample"])


def test_a_blank_group_is_refused_by_its_line():
    spectra = table(3)
    with pytest.raises(InputError, match=r"line 3.*blank"):
        dataset(replace(spectra, columns={**spectra.columns, "farm": ["a", " ", "b"]}), ["fat"], "farm")


def test_a_sparse_target_is_spread_over_the_folds():
    data = milk(60)
    data.y[10:, 1] = np.nan
    assert [held[:10].sum() for held in folds(data, 5)] == [2] * 5


def test_references_that_are_equal_by_chance_merge_no_days():
    data = milk(300)
    days = np.arange(300) // 30
    rounded = replace(data.only([0]), y=data.y[:, :1].round(1), groups=days)
    np.testing.assert_array_equal(with_duplicates_joined(rounded).groups, days)

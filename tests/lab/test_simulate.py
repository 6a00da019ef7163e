import numpy as np
import pytest

from milkwatch import columns
from milkwatch.simulate import TARGETS, simulate_milk, with_faults


@pytest.fixture(scope="module")
def milk():
    return simulate_milk(2000, replicates=1)


def test_the_composition_has_the_published_statistics(milk):
    values = np.array([columns.numbers(milk, name) for name in TARGETS])
    np.testing.assert_allclose(values.mean(axis=1), [5.568, 4.764, 4.561, 16.149], rtol=0.015)  # 4.5 SE
    np.testing.assert_allclose(values.std(axis=1), [0.818, 0.507, 0.115, 1.144], rtol=0.06)
    correlations = np.corrcoef(values)[[0, 1, 0, 1], [1, 2, 3, 3]]
    np.testing.assert_allclose(correlations, [0.38, -0.58, 0.88, 0.76], atol=0.06)


@pytest.mark.parametrize(
    ("name", "band"), [("fat", 2922), ("fat", 1743), ("protein", 1548), ("lactose", 1077)]
)
def test_a_constituent_absorbs_most_at_its_band(milk, name, band):
    solids = np.column_stack([np.ones(len(milk)), *(columns.numbers(milk, t) for t in TARGETS[:3])])
    pure = np.linalg.lstsq(solids, milk.values)[0][1 + TARGETS.index(name)]
    near = np.abs(milk.axis - band) < 25
    assert milk.axis[near][pure[near].argmax()] == pytest.approx(band, abs=8)


def test_replicates_share_references_and_differ_most_where_water_absorbs():
    milk = simulate_milk(50, replicates=2)
    assert (milk.values.shape, milk.axis[0], milk.axis[-1]) == ((100, 1060), 4999.99, 925.07)
    assert milk.simulated
    assert all(cells[::2] == cells[1::2] for cells in milk.columns.values())
    noise = np.diff(milk.values[::2] - milk.values[1::2]).std(axis=0)
    water, clear = (noise[np.abs(milk.axis - position).argmin()] for position in (1643, 2600))
    assert water > 10 * clear > 0


def test_the_seed_decides_the_milk():
    first, again, other = (simulate_milk(3, seed=seed).values for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


def test_faults_change_only_their_rows_and_fouling_grows():
    clean = simulate_milk(5, replicates=1)
    faulty = with_faults(clean, {0: "air bubble", 2: "added water", 3: "fouling", 4: "fouling"})
    change = np.abs(faulty.values - clean.values).max(axis=1)
    assert (change > 0).tolist() == [True, False, True, True, True]
    assert change[4] > change[3]
    assert faulty.columns["fault"] == ["air bubble", "", "added water", "fouling", "fouling"]

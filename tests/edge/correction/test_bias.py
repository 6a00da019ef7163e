"""The bias estimate, on simulated lab results: one a day, with noise of SD 1."""

import numpy as np
import pytest

from milkwatch_edge.correction.bias import estimate
from milkwatch_edge.formats.times import DAY

DAYS = 40
TIMES = (np.arange(DAYS) * DAY).tolist()
DRIFTS = {
    "none": lambda rng: np.zeros(DAYS),
    "offset": lambda rng: np.full(DAYS, 1.5),
    "ramp": lambda rng: np.linspace(0, 3, DAYS),
    "wander": lambda rng: np.cumsum(rng.normal(0, 0.3, DAYS)),
}


def corrected_error(drift, wrong=0.0, runs=40):
    """The RMSE of readings that are each corrected from the results before them."""
    rng, squares = np.random.default_rng(0), []
    for _ in range(runs):
        bias = DRIFTS[drift](rng)
        errors = (
            bias
            + rng.normal(size=DAYS)
            + (rng.random(DAYS) < wrong) * rng.choice([-1, 1], DAYS) * rng.uniform(8, 30, DAYS)
        )
        squares += [
            (bias[n] - estimate(TIMES[:n], errors[:n].tolist(), 1).likely) ** 2 for n in range(1, DAYS, 3)
        ]
    return np.sqrt(1 + np.mean(squares))


@pytest.mark.parametrize(
    ("drift", "most"), [("none", 1.02), ("offset", 1.2), ("ramp", 1.25), ("wander", 1.25)]
)
def test_correcting_removes_most_of_a_drift_and_adds_little_noise(drift, most):
    assert corrected_error(drift) < most  # uncorrected, each of the drifts gives 1.7 or more


def test_a_tenth_of_grossly_wrong_results_costs_little():
    assert corrected_error("ramp", wrong=0.1) < 1.1 * corrected_error("ramp")


@pytest.mark.parametrize("count", [0, 1, 20])
@pytest.mark.parametrize("wrong", [3.0, 10.0, -1e25])
def test_one_wrong_result_barely_moves_it(count, wrong):
    errors = np.random.default_rng(1).normal(size=count).tolist()
    before = estimate(TIMES[:count], errors, 1).value if count else 0
    assert abs(estimate(TIMES[: count + 1], [*errors, wrong], 1).value - before) < (1 if wrong == 3 else 0.2)


def test_a_jump_is_believed_once_three_results_agree():
    errors = np.random.default_rng(2).normal(size=23) + np.repeat([0, 20], [20, 3])
    assert abs(estimate(TIMES[:22], errors[:22].tolist(), 1).value) < 1
    assert estimate(TIMES[:23], errors.tolist(), 1).value == pytest.approx(20, abs=2)


def test_the_scatter_is_learned_where_the_lab_is_noisier_than_the_card_says():
    errors = np.random.default_rng(3).normal(0.2, 0.1, 200)
    bias = estimate((np.arange(200) * DAY).tolist(), errors.tolist(), 0.02)
    assert bias.sep == pytest.approx(0.1, rel=0.2)
    assert abs(bias.value - 0.2) < 3 * bias.sd

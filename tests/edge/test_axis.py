import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milkwatch_edge.axis import AxisError, alignment, checked, runs

MODEL = np.arange(100.0, 140.0)
GAPPED = np.r_[100.0:115, 125:140]


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(0.2, 2), st.floats(0, 5), st.sampled_from([1, -1]), st.sampled_from([1, -1]))
def test_a_cubic_survives_any_covering_grid_in_either_direction(step, lead, source_way, target_way):
    cubic = np.polynomial.Polynomial([1, -2, 3, 1], domain=[100, 140])
    source, target = np.arange(100 - lead, 145, step)[::source_way], MODEL[::target_way]
    # Points within a hundredth of a step are picked rather than interpolated.
    exact = np.abs(source[:, None] - target).min(axis=0).max() > 0.011
    assert alignment(source, target)(cubic(source)) == pytest.approx(
        cubic(target), abs=1e-9 if exact else 0.01
    )


def test_no_value_is_drawn_from_across_a_gap():
    source = np.r_[99.5:115, 124.5:140]
    assert runs(GAPPED) == [slice(0, 15), slice(15, 30)]
    assert alignment(source, GAPPED)((source > 120) * 1.0) == pytest.approx((GAPPED > 120) * 1.0)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [(MODEL[1:], "cover"), (MODEL[:-1], "cover"), (GAPPED, "cover"), (np.arange(98.5, 145, 3), "coarse")],
)
def test_an_axis_that_would_need_guessing_is_refused(source, complaint):
    with pytest.raises(AxisError, match=complaint):
        alignment(source, MODEL)


@pytest.mark.parametrize("axis", [[], [1], [1, 1], [1, 3, 2], [1, np.nan], [1, np.inf], [[1, 2]]])
def test_an_axis_must_be_finite_and_monotonic(axis):
    with pytest.raises(AxisError):
        checked(axis)

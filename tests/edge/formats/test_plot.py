import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from milkwatch_edge.formats.plot import BLUE, Area, Dots, Line, Rule, Scale, Spans, chart


def points(svg):
    """The pixels of each stretch of the first blue path."""
    path = next(p for p in ElementTree.fromstring(svg).iter("path") if p.get("stroke") == BLUE).get("d")
    return [np.array(part.removesuffix("h0").split(), float).reshape(-1, 2) for part in path.split("M")[1:]]


def ticks(svg):
    return {
        text.text: (float(text.get("x")), float(text.get("y")))
        for text in ElementTree.fromstring(svg).iter("text")
    }


@pytest.mark.parametrize("scale", [Scale(), Scale(reverse=True), Scale(kind="log")])
def test_a_point_lies_at_its_ticks(scale):
    svg = chart("", scale, Scale(), [Line([1, 1000, 2000], [0.1, 0.4, 0.5])])
    first, middle, _ = points(svg)[0]
    assert middle == pytest.approx([ticks(svg)["1000"][0], ticks(svg)["0.4"][1] - 4], abs=0.6)
    assert (first[0] > middle[0]) == scale.reverse
    assert first[1] > middle[1]


def test_a_long_line_is_thinned_but_keeps_its_spikes_and_gaps():
    y = np.random.default_rng(0).normal(size=100_000)
    y[12_345], y[23_456], y[50_000] = 100, -100, np.nan
    svg = chart("", Scale(), Scale(), [Line(np.arange(len(y)), y)])
    before, _ = points(svg)
    assert len(svg) < 15_000
    assert [before[:, 1].min(), before[:, 1].max()] == pytest.approx(
        [ticks(svg)[t][1] - 4 for t in ("100", "-100")], abs=0.6
    )


def test_times_are_utc():
    assert "02 Jan 12:00" in ticks(chart("", Scale(kind="time"), Scale(), [Line([86400, 2 * 86400], [0, 1])]))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.floats(), st.floats()), max_size=5),
    st.sampled_from(["linear", "whole", "log", "time"]),
)
@example([(0.0, 5.76e17)], "time")
@example([(-9e99, 2.0**60)], "time")
@example([(0.0, 1e-298)], "log")
@example([(1.0, 1.0), (1 - 2**-53, 1 + 2**-52)], "log")
def test_any_numbers_give_a_valid_chart(pairs, kind):
    x, y = np.reshape(pairs, (-1, 2)).T
    layers = [Line(x, y), Dots(x, y), Area(x, y, y), Spans(y, x, x), Rule(*x[:2])]
    svg = chart("", Scale(kind=kind), Scale(kind=kind), layers)
    ElementTree.fromstring(svg)
    assert not re.search("nan|inf", svg)


def test_labels_stay_text():
    text = '"><b>&amp;</b>'
    root = ElementTree.fromstring(chart(text, Scale(text), Scale(text, names=[text]), [Line([0], [0], text)]))
    assert root.get("aria-label") == text
    assert [element.text for element in root.iter("text")].count(text) == 4

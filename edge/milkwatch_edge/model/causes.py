"""Naming what is behind a flagged spectrum, with its size. Results, `predict`, reports and the page all use it."""

from typing import NamedTuple

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.model.card import Card, Disturbance

SIGNIFICANT = 3.0  # SDs of an estimated size
ORDINARY_RESIDUAL = 0.5  # of Q's limit; a larger one must be explained by the cause that is named
EXPLAINED = 0.4  # of the residual's sum of squares
SPIKE = 2.5  # a spike stands out from its neighbours this many times as far as any other channel does
ROUGH = 0.5  # noise correlates less than this from one channel to the next, and a band more

# By cause: its words, and what to do about it.
CAUSES = {
    "shift": (
        "wavelength shift of about {sign}{size}",
        "Check the wavelength calibration and the temperature.",
    ),
    "blur": (
        "resolution {way}, as by a blur of {size}",
        "Check the slit, the fibres and the scan's settings.",
    ),
    "gain": (
        "signal {size} {level}: {why}",
        "Check the milk for water, then the cell and the white reference.",
    ),
    "tilt": (
        "response tilted by {sign}{size} at each end",
        "Check the lamp, and take a new white reference.",
    ),
    "baseline": ("baseline {size} of the signal {level}", "Clean the cell, and take a new dark reference."),
    "diluent": ("diluted by about {size}", "Check the milk for water, and the line for rinse water."),
    "contaminant": ("{name} of about {size}", "Hold the milk, and send a sample to the lab."),
    "spike": ("spike at {position}", "If it repeats, check the detector and its cable."),
    "noise": ("noisy spectrum", "Check the lamp and the detector, and the flow for bubbles."),
    "substance": ("unknown substance near {position}", "Check for fouling or detergent, and test a sample."),
    "extreme": ("milk beyond the calibration", "Check the product. If it is right, train on samples of it."),
}
RETRAIN = "has no checks for a disturbed instrument; train it again"


class Cause(NamedTuple):
    """The likeliest cause of a flag: its key in CAUSES, and that in words."""

    name: str
    words: str


def size_text(card: Card, name: str, size: float) -> str:
    """A disturbance's size with its unit, and without its sign."""
    if name in ("shift", "blur"):
        return _on_axis(card, f"{abs(size) ** 0.5 if name == 'blur' else abs(size):.2g}")
    if name in CAUSES:
        return f"{float(f'{100 * abs(size):.2g}'):g}%"
    return f"{abs(size):.2g} times its signature"


def describe(card: Card, kind: Disturbance, size: float) -> Cause:
    """A disturbance of that size, in words."""
    why = "added water or a shorter path" if size < 0 else "richer milk or a longer path"
    if card.axis.signal in ("transmittance", "reflectance"):
        why = "fouling or a weaker lamp" if size < 0 else "added water or a stronger lamp"
    cause = "contaminant" if kind.contaminant else kind.name
    words = CAUSES[cause][0].format(
        name=kind.name,
        size=size_text(card, kind.name, size),
        sign="-" if size < 0 else "",
        level="low" if size < 0 else "high",
        way="gained" if size < 0 else "lost",
        why=why,
    )
    return Cause(cause, words)


def likeliest_cause(card: Card, sizes: Floats, matches: Floats, residuals: Floats) -> Cause:
    """From a flagged spectrum's row of the outputs `disturbances`, `matches` and `residuals`.

    The words go on to any other contaminant that is beyond its limit, since a larger fault must not hide one.
    """
    assert card.disturbances
    cause = _best_explanation(card, sizes, matches, residuals)
    others = [
        f"perhaps also {found.words}"
        for kind, size in zip(card.disturbances.kinds, sizes.tolist(), strict=True)
        if kind.contaminant
        and kind.limit
        and size > kind.limit
        and (found := describe(card, kind, size)) != cause
    ]
    return Cause(cause.name, "; ".join([cause.words, *others]))


def _best_explanation(card: Card, sizes: Floats, matches: Floats, residuals: Floats) -> Cause:
    assert card.disturbances
    kinds = card.disturbances.kinds
    scores = np.where([kind.is_added for kind in kinds], sizes, np.abs(sizes)) / [kind.sd for kind in kinds]
    total = float(residuals @ residuals)
    explains = matches**2 > EXPLAINED * total
    peak, is_spike = _sharpest(residuals)
    ordinary = total < ORDINARY_RESIDUAL * card.limits.q and not is_spike
    if not ordinary:  # anything large throws every estimate off, so a cause must also look like the residual
        scores *= explains
    if scores.max() > SIGNIFICANT:
        best = int(scores.argmax())
        return describe(card, kinds[best], float(sizes[best]))
    if ordinary:
        cause = "extreme"
    elif is_spike:
        cause = "spike"
    elif residuals[1:] @ residuals[:-1] < ROUGH * total:
        cause = "noise"
    else:
        cause = "substance"
        peak = int(np.abs(residuals).argmax())
    position = _on_axis(card, f"{card.disturbances.axis[peak]:.5g}")
    return Cause(cause, CAUSES[cause][0].format(position=position))


def _sharpest(residuals: Floats) -> tuple[int, bool]:
    """The channel that stands out most from both its neighbours, and whether it is alone in that."""
    steps = np.diff(residuals, prepend=0, append=0)
    heights = np.sqrt(np.maximum(-steps[:-1] * steps[1:], 0))
    peak = int(heights.argmax())
    others = np.concatenate([heights[: max(peak - 1, 0)], heights[peak + 2 :]])
    return peak, bool(others.size and heights[peak] > SPIKE * others.max())


def _on_axis(card: Card, number: str) -> str:
    return f"{number} {card.axis.unit}" if card.axis.unit else number

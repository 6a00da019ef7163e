"""Moving a model to a second instrument, from samples measured on both."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from milkwatch.data.spectra import Spectra
from milkwatch.numerics.affine import Affine
from milkwatch.transfer.fitting import fit
from milkwatch.transfer.pairs import paired
from milkwatch.transfer.parent import Parent
from milkwatch.transfer.wrapping import model_file
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisError, alignment
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model

__all__ = ["transfer"]


def transfer(content: bytes, primary: Spectra, secondary: Spectra, *, name: str) -> bytes:
    """From a model file for the primary instrument, one that takes the secondary's raw spectra."""
    parent, pairs = Parent(content), paired(primary, secondary)
    with threadpool_limits(1):  # for the same bytes on any number of cores
        scans = replace(pairs.primary, x=_onto(parent, primary)(pairs.primary.x))
        _check_primary(parent, scans.x, _source(primary))
        fitted = fit(parent, replace(pairs, primary=scans), _onto(parent, secondary))
        secondary = replace(secondary, unit=secondary.unit or parent.card.axis.unit)
        return model_file(parent, fitted, secondary, name)


def _source(spectra: Spectra) -> str:
    return spectra.places[0].rsplit(", line ", 1)[0]


def _check_primary(model: Model, x: Floats, source: str) -> None:
    """The primary's predictions are the reference. With the files swapped, the new model would be wrong and sure."""
    unknown = sum(verdict.quality == "bad" or "q" in verdict.reasons for verdict in model.assess(x))
    if unknown > len(x) / 2:
        raise InputError(
            f"{source}: the model flags {unknown} of these {len(x)} spectra as unlike its own, so its predictions "
            "of them are no reference; give as --primary the instrument, in the state, that the model is for"
        )


def _onto(model: Model, spectra: Spectra) -> Affine:
    """The map from these spectra's axis to the model's. It also refuses a unit or signal that is not the model's."""
    source, known = _source(spectra), model.card.axis
    for have, want in ((spectra.unit, known.unit), (spectra.signal, known.signal)):
        if have and want and have != want:
            raise InputError(
                f"{source}: its spectra are in {have}, and the model's in {want}; export them in {want}"
            )
    try:
        align = alignment(spectra.axis, model.axis)
    except AxisError as error:
        raise InputError(
            f"{source}: {error}; export the spectra over the model's whole range and nearer its step, "
            "or train the model on what both instruments measure"
        ) from None
    channels, taps = align.columns.shape
    entries = align.weights.ravel(), (align.columns.ravel(), np.repeat(np.arange(channels), taps))
    return Affine.banded(sparse.csc_array(entries, shape=(align.points, channels)))

"""The spectra of known contaminants and of the diluent, as a recipe gives them."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, ValidationInfo, model_validator

from milkwatch.io import read_spectra
from milkwatch.section import Section
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisError, AxisUnit, Signal, alignment
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.card import Name
from milkwatch_edge.model.causes import CAUSES

DILUENT = "diluent"
LEAST_SEEN = 0.01  # of a signature's largest value, on the channels that the model uses


def _unreserved(name: str) -> str:
    if name != DILUENT and name in CAUSES:
        raise ValueError("the monitor has a cause of this name; give the substance another")
    return name


SubstanceName = Annotated[Name, AfterValidator(_unreserved)]


class Signature(Section):
    """A known substance's spectrum. A recipe may name a file in its place, and then gets the mean of its spectra."""

    axis: tuple[float, ...]
    values: tuple[float, ...]
    unit: AxisUnit | None = None
    signal: Signal | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, given: Any, validate: Callable[[Any], Self], info: ValidationInfo) -> Self:
        if isinstance(given, str | Path):
            spectra = read_spectra([Path(info.context or "", given)])
            if not np.isfinite(spectra.values).all():
                raise ValueError(f"{given}: a channel is blank, or no number")
            given = {
                "axis": spectra.axis.tolist(),
                "values": spectra.values.mean(axis=0).tolist(),
                "unit": spectra.unit,
                "signal": spectra.signal,
            }
        return validate(given)

    def check_units(self, unit: AxisUnit | None, signal: Signal | None, name: str) -> None:
        """Refuse it for spectra that are known to be in another unit or signal."""
        for have, want in ((self.unit, unit), (self.signal, signal)):
            if have and want and have != want:
                raise InputError(f"monitor.signatures.{name}: it is in {have}, and the spectra are in {want}")

    def on(self, axis: Floats, name: str) -> Floats:
        """Its values on the model's axis."""
        try:
            values = alignment(self.axis, axis)(np.array(self.values))
        except AxisError as error:
            raise InputError(f"monitor.signatures.{name}: {error}") from None
        if name != DILUENT and np.abs(values).max() <= LEAST_SEEN * np.abs(self.values).max():
            raise InputError(
                f"monitor.signatures.{name}: it is next to zero on the channels that the model uses"
            )
        return values

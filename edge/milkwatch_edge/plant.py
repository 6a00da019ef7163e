"""A config with everything it names loaded and checked: what `check` proves and `run` runs."""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from milkwatch_edge.axis import Alignment, AxisError, Floats, alignment
from milkwatch_edge.config import Config, InstrumentConfig, load_config
from milkwatch_edge.credentials import Credentials, load_credentials
from milkwatch_edge.errors import InputError
from milkwatch_edge.model import Model


class Instrument:
    """A spectrometer and its model."""

    def __init__(self, config: InstrumentConfig, model: Model) -> None:
        self.name, self.config, self.model = config.name, config, model
        self.topics = config.topics.of(config.name)
        self._declared = None if config.axis is None else alignment(config.axis, model.axis)

        @lru_cache(maxsize=2)  # an instrument sends the same axis every time
        def alignment_from(axis: bytes) -> Alignment:
            return alignment(np.frombuffer(axis), model.axis)

        self._alignment_from = alignment_from

    def align(self, values: Floats, axis: Floats | None) -> Floats:
        """The spectrum on the model's axis. Its own axis wins over the one in the config."""
        aligned = self._declared if axis is None else self._alignment_from(axis.tobytes())
        if aligned:
            return aligned(values)
        if values.size != self.model.axis.size:
            raise AxisError(f"{values.size} values came with no axis; the model takes {self.model.axis.size}")
        return values


@dataclass(frozen=True)
class Plant:
    config: Config
    credentials: Credentials
    instruments: tuple[Instrument, ...]

    def inputs(self) -> dict[str, Instrument]:
        """The topics to subscribe to, each with its instrument."""
        return {
            topic: each
            for each in self.instruments
            for topic in (each.topics.spectrum, each.topics.spectrum_f32)
        }


def load_plant(path: Path) -> Plant:
    config = load_config(path)
    load_model = cache(Model.load)  # instruments that share a file share its memory, and its batches
    instruments = []
    for number, each in enumerate(config.instruments, 1):
        try:
            instruments.append(Instrument(each, load_model(each.model.resolve())))
        except InputError as error:
            key = "axis" if isinstance(error, AxisError) else "model"
            raise InputError(f"{path}: instruments[{number}].{key}: {error}") from None
    try:
        return Plant(config, load_credentials(config.mqtt), tuple(instruments))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

"""A config with everything that it names loaded and checked: what `check` proves and `run` runs."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from milkwatch_edge.config import Config, load_config
from milkwatch_edge.model.runner import Model
from milkwatch_edge.mqtt.credentials import Credentials, load_credentials
from milkwatch_edge.readings.instrument import Instrument, under_key


@dataclass(frozen=True)
class Plant:
    """The config, the broker's credentials, and the instruments with their models, by name."""

    config: Config
    credentials: Credentials
    instruments: dict[str, Instrument]

    def models(self) -> dict[str, str]:
        """The id of each model, by its place: the instrument, then any product, then `shadow` for a shadow."""
        return {
            "/".join(filter(None, (instrument.name, product.name, role))): model.id
            for instrument in self.instruments.values()
            for product in instrument.products.values()
            for role, model in (("", product.model), ("shadow", product.shadow))
            if model
        }


def load_plant(path: Path) -> Plant:
    """Read a config file and all that it names. Raises InputError, with the key at fault."""
    config = load_config(path)
    load = cache(Model.load)  # instruments that share a file share its memory, and its batches
    instruments = {}
    for number, each in enumerate(config.instruments, 1):
        with under_key(f"{path}: instruments[{number}]."):
            instruments[each.name] = Instrument(each, load)
    with under_key(f"{path}: "):
        return Plant(config, load_credentials(config.mqtt), instruments)

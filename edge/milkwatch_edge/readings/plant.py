"""A config with everything it names loaded and checked: what `check` proves and `run` runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import Alignment, AxisError, alignment
from milkwatch_edge.config import Config, InstrumentConfig, ProductConfig, load_config
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model
from milkwatch_edge.mqtt.credentials import Credentials, load_credentials

Loader = Callable[[Path], Model]


class Product:
    """What is in the line, and how it is measured. `name` is None for an instrument that has no products."""

    def __init__(
        self, name: str | None, config: ProductConfig, axis: tuple[float, ...] | None, load: Loader
    ) -> None:
        """Raises InputError, which starts with the key at fault."""
        self.name, self.adjust, self.specification = name, config.adjust, config.specification
        self.max_correction, key = config.max_correction, "model"
        try:
            assert config.model
            self.model = load(config.model.resolve())
            key = "axis"
            self._declared = None if axis is None else alignment(axis, self.model.axis)
            key = "shadow"
            self.shadow = load(config.shadow.resolve()) if config.shadow else None
            self.to_shadow = alignment(self.model.axis, (self.shadow or self.model).axis)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        self.units = {target.name: target.unit for target in self.model.card.targets}
        for key in ("max_correction", "adjust", "specification"):
            for target in getattr(config, key).keys() - self.units.keys():
                raise InputError(
                    f"{key}: {self.model.id} has no target {target!r}, only {', '.join(self.units)}"
                )
        self._latest: tuple[bytes, Alignment] | None = None  # an instrument sends the same axis every time

    def align(self, values: Floats, axis: Floats | None) -> Floats:
        """The spectrum on the model's axis. Its own axis wins over the one in the config."""
        if axis is not None:
            if not self._latest or self._latest[0] != axis.tobytes():
                self._latest = axis.tobytes(), alignment(axis, self.model.axis)
            return self._latest[1](values)
        if self._declared:
            return self._declared(values)
        if values.size != self.model.axis.size:
            raise AxisError(f"{values.size} values came with no axis; the model takes {self.model.axis.size}")
        return values


class Instrument:
    """A spectrometer and its products. `outputs` names every target and class column that any of them has,
    `targets` the targets alone, and `units` has those whose unit is known."""

    def __init__(self, config: InstrumentConfig, load: Loader) -> None:
        self.name, self.config, self.topics = config.name, config, config.topics.of(config.name)
        self.products: dict[str | None, Product] = {}
        for name, settings in config.by_product().items():
            try:
                self.products[name] = Product(name, settings, config.axis, load)
            except InputError as error:
                raise InputError(f"products.{name}.{error}" if name else str(error)) from None
        cards = [product.model.card for product in self.products.values()]
        self.outputs = tuple(
            {each.name: 0 for card in cards for each in (*card.targets, card.classes) if each}
        )
        self.targets = tuple({target.name: 0 for card in cards for target in card.targets})
        units = {
            (name, unit) for product in self.products.values() for name, unit in product.units.items() if unit
        }
        self.units = dict(units)
        if len(self.units) < len(units):
            raise InputError("products: their models give a target in different units")

    def product(self, name: str | None) -> Product | None:
        return self.products.get(name if self.config.products else None)


@dataclass(frozen=True)
class Plant:
    config: Config
    credentials: Credentials
    instruments: tuple[Instrument, ...]

    def inputs(self) -> dict[str, list[str]]:
        """The topics to subscribe to, each with its instruments' names: one PLC's state may serve several."""
        inputs: dict[str, list[str]] = {}
        for each in self.instruments:
            for topic in each.topics.inputs():
                inputs.setdefault(topic, []).append(each.name)
        return inputs

    def models(self) -> Mapping[str, str]:
        """The id of each model, by its place: the instrument, then any product, then `shadow` for a shadow."""
        return {
            "/".join(filter(None, (instrument.name, product.name, role))): model.id
            for instrument in self.instruments
            for product in instrument.products.values()
            for role, model in (("", product.model), ("shadow", product.shadow))
            if model
        }


def load_plant(path: Path) -> Plant:
    config = load_config(path)
    load = cache(Model.load)  # instruments that share a file share its memory, and its batches
    instruments = []
    for number, each in enumerate(config.instruments, 1):
        try:
            instruments.append(Instrument(each, load))
        except InputError as error:
            raise InputError(f"{path}: instruments[{number}].{error}") from None
    try:
        return Plant(config, load_credentials(config.mqtt), tuple(instruments))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

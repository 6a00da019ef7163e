"""An instrument's config with its models loaded: what measures each product, and on which axis."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import Alignment, AxisError, alignment
from milkwatch_edge.config import InstrumentConfig, ProductConfig
from milkwatch_edge.errors import InputError
from milkwatch_edge.model.runner import Model

type Loader = Callable[[Path], Model]


@contextmanager
def under_key(prefix: str) -> Iterator[None]:
    """Start the message of any InputError with the config key at fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None


class Product:
    """What is in the line, and the model that measures it. `name` is None where no products are configured."""

    def __init__(
        self, name: str | None, config: ProductConfig, axis: tuple[float, ...] | None, load: Loader
    ) -> None:
        self.name = name
        self.config = config
        assert config.model
        with under_key("model: "):
            self.model = load(config.model.resolve())
        with under_key("axis: "):
            self._from_config = None if axis is None else alignment(axis, self.model.axis)
        with under_key("shadow: "):
            self.shadow = load(config.shadow.resolve()) if config.shadow else None
            self.to_shadow = alignment(self.model.axis, (self.shadow or self.model).axis)
        self.targets = {target.name: target for target in self.model.card.targets}
        for key in ("max_correction", "adjust", "specification"):
            if unknown := getattr(config, key).keys() - self.targets.keys():
                raise InputError(
                    f"{key}: {self.model.id} has no target {min(unknown)!r}, only {', '.join(self.targets)}"
                )
        self._latest: tuple[bytes, Alignment] | None = None  # an instrument sends the same axis every time

    def align(self, values: Floats, axis: Floats | None) -> Floats:
        """The spectrum on the model's axis. Its own axis wins over the one in the config."""
        if axis is not None:
            if not self._latest or self._latest[0] != axis.tobytes():
                self._latest = axis.tobytes(), alignment(axis, self.model.axis)
            return self._latest[1](values)
        if self._from_config:
            return self._from_config(values)
        if values.size != self.model.axis.size:
            raise AxisError(f"{values.size} values came with no axis; the model takes {self.model.axis.size}")
        return values


class Instrument:
    """A spectrometer and its products.

    `columns` names every target and class column that any product's model has. `targets` has the targets alone, and
    `units` those whose unit is known.
    """

    def __init__(self, config: InstrumentConfig, load: Loader) -> None:
        self.name = config.name
        self.config = config
        self.topics = config.topics.of(config.name)
        self.products: dict[str | None, Product] = {}
        for name, settings in config.by_product().items():
            with under_key(f"products.{name}." if name else ""):
                self.products[name] = Product(name, settings, config.axis, load)
        cards = [product.model.card for product in self.products.values()]
        columns = (each.name for card in cards for each in (*card.targets, card.classes) if each)
        self.columns = tuple(dict.fromkeys(columns))
        self.targets = {target.name: target for card in cards for target in card.targets}
        units = {(target.name, target.unit) for card in cards for target in card.targets if target.unit}
        self.units = dict(units)
        self.simulated = any(card.training.simulated for card in cards)
        if len(self.units) < len(units):
            raise InputError("products: their models give a target in different units")

    def product(self, name: str | None) -> Product | None:
        """The product of that name; or the only one, whatever the name, where none are configured."""
        return self.products.get(name if self.config.products else None)

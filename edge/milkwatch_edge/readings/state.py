"""What a line remembers from one event to the next: its mode and product, its recent spectra and its alarms."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from milkwatch_edge.config import AlarmRule
from milkwatch_edge.readings.events import Mode, StateChange
from milkwatch_edge.readings.instrument import Product

SHORTEST_CLEANING_SECONDS = 60.0
MOST_REFUSALS = 2  # of lab values in a row, after which the model is in doubt and not the lab


class State(NamedTuple):
    """A line's state. It is stored as JSON by field name, in the same commit as the results that led to it."""

    seq: int | None = None  # the instrument's latest
    mode: Mode = "production"
    product: str | None = None  # as the PLC gave it
    has_plc: bool = False  # whether any state message has come
    in_doubt: tuple[str, ...] = ()  # those of `mode` and `product` that may have changed unseen
    doubted_at: float | None = None  # when the mode came into doubt through a message
    since: float = 0.0  # when the mode began, or 0 if it never changed
    cleaned: bool = False  # whether the line has yet to settle after cleaning
    resumed: float | None = None  # the instrument's time of its first reading after cleaning
    judged_as: str | None = None  # the product of the latest reading
    checksums: tuple[int, ...] = ()  # of the recent spectra, oldest first
    recent: Mapping[str, int] = {}  # for each alarm, a bit for each of the last readings
    alarms: tuple[str, ...] = ()  # those that are raised
    refusals: Mapping[str, int] = {}  # by target: the lab values in a row that were refused, but looked real

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Other names are left out: a row saved from a damaged store has missed any migration."""
        fields: dict[str, Any] = {name: value for name, value in stored.items() if name in cls._fields}
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return cls(**fields)

    @property
    def present_product(self) -> str | None:
        """What is in the line, by the latest reading or state message that said so."""
        return self.judged_as or self.product

    def after_change(self, change: StateChange) -> State:
        """The state after a message from the PLC. A change of mode clears every alarm."""
        state = self
        now = change.arrival.time
        if change.mode and change.mode != self.mode:
            state = State(
                seq=self.seq,
                mode=change.mode,
                product=self.product,
                since=now,
                cleaned=self.cleaned or change.mode == "cleaning",
                checksums=self.checksums,
                refusals=self.refusals,
            )
        if change.mode and self.doubted_at and now - self.doubted_at >= SHORTEST_CLEANING_SECONDS:
            state = state._replace(cleaned=True, since=now, resumed=None)  # it may have been cleaned unseen
        if change.product is not None and (product := change.product or None) != self.product:
            state = state.specified_by(None)._replace(product=product, judged_as=product)
        in_doubt = {field for field in self.in_doubt if getattr(change, field) is None}.union(change.in_doubt)
        doubted_at = (self.doubted_at or now) if "mode" in in_doubt else None
        return state._replace(has_plc=True, in_doubt=tuple(sorted(in_doubt)), doubted_at=doubted_at)

    def after_lab_result(self, contradicts: Mapping[str, bool]) -> State:
        refusals = {name: self.refusals.get(name, 0) + 1 for name, refused in contradicts.items() if refused}
        untested = {name: count for name, count in self.refusals.items() if name not in contradicts}
        return self._replace(refusals=untested | refusals)

    @property
    def contradicted(self) -> list[str]:
        """A reason, which is an alarm too, for each target whose lab values keep being refused."""
        return [f"scatter:{name}" for name, count in self.refusals.items() if count > MOST_REFUSALS]

    def specified_by(self, product: Product | None) -> State:
        """The state without the alarms of any specification that this product does not have."""
        specified = product.config.specification if product else {}
        stale = {alarm for alarm in self.recent if alarm.startswith("specification:")}
        stale -= {f"specification:{name}" for name in specified}
        recent = {alarm: bits for alarm, bits in self.recent.items() if alarm not in stale}
        return self._replace(recent=recent, alarms=tuple(alarm for alarm in self.alarms if alarm in recent))

    def counting(self, signs: Mapping[str, bool], rule: AlarmRule) -> State:
        """The state with one more reading counted for or against each of these alarms."""
        if not (self.recent or any(signs.values())):
            return self
        window = (1 << rule.readings) - 1
        counted = {alarm: (self.recent.get(alarm, 0) << 1 | sign) & window for alarm, sign in signs.items()}
        recent = {alarm: bits for alarm, bits in {**self.recent, **counted}.items() if bits}
        alarms = tuple(
            alarm
            for alarm, bits in recent.items()
            if bits.bit_count() >= (rule.clear_at + 1 if alarm in self.alarms else rule.raise_at)
        )
        return self._replace(recent=recent, alarms=alarms)

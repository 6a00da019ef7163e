"""One instrument's lab feedback, kept in the store by product and model, with each correction audited."""

from collections.abc import Mapping
from typing import NamedTuple

import orjson

from milkwatch_edge.cells import key
from milkwatch_edge.config import Adjustment
from milkwatch_edge.feedback import Check, Feedback, kept
from milkwatch_edge.history import Row
from milkwatch_edge.plant import Instrument
from milkwatch_edge.store import Store

REPLACED_KEPT = 8  # models that can be brought back with their feedback
Place = tuple[str | None, str]  # a product and a model's id


class Account(NamedTuple):
    """What is stored for one place. `adjust` is what the corrections were worked out under."""

    checks: tuple[Check, ...]
    corrections: Mapping[str, float]
    adjust: Mapping[str, Adjustment]


class Ledger:
    """`feedback` has the models that run, the shadows too, and is replaced whole."""

    def __init__(self, name: str, store: Store) -> None:
        self._name, self._store = name, store
        self._places: list[Place] = [tuple(each) for each in store.recall(f"feedback/{name}") or ()]
        self.feedback: dict[Place, Feedback] = {}

    def take(self, instrument: Instrument) -> None:
        fresh: dict[Place, Feedback] = {}
        for name, product in instrument.products.items():
            if product.shadow:
                fresh[name, product.shadow.id] = Feedback(product.shadow, {}, {}, shadow=True)
            fresh[name, product.model.id] = Feedback(product.model, product.adjust, product.max_correction)
        for place, each in fresh.items():
            account = self._read(place)
            fresh[place] = each.having(account.checks, account.corrections).readjusted(account.adjust)
            self._note(place, account.corrections, fresh[place])
        # A model that the lab never tested has nothing to keep, and must not push out one that has.
        replaced = [place for place in self._places if place not in fresh]
        worth_keeping = [place for place in replaced if self._read(place).checks][-REPLACED_KEPT:]
        for place in set(replaced) - set(worth_keeping):
            self._store.forget(self._key(place))
        self._places, self.feedback = [*worth_keeping, *fresh], fresh
        self._store.remember(f"feedback/{self._name}", self._places)

    def enter(self, row: Row) -> None:
        """A reading's lab values, for each model that was scored on it, whether it still runs or not."""
        lab = row.lab_values()
        for model, raw in orjson.loads(row.scores).items():
            place = row.product, model
            check = Check(
                row.number, row.time, raw, {name: lab[key(name)] for name in raw if key(name) in lab}
            )
            if before := self.feedback.get(place):
                self.feedback = self.feedback | {place: before.checked(check)}
                self._note(place, before.corrections, self.feedback[place])
            elif place in self._places:
                account = self._read(place)
                self._write(place, account._replace(checks=kept([*account.checks, check])))

    def _note(self, place: Place, before: Mapping[str, float], feedback: Feedback) -> None:
        (product, model), after = place, feedback.corrections
        self._write(place, Account(feedback.checks, after, feedback.adjust))
        for name in sorted({*before, *after}):
            if (old := before.get(name, 0)) != (new := after.get(name, 0)):
                detail = f"{name} of {model}{f' for {product}' * bool(product)}: {old:+.4g} to {new:+.4g}"
                self._store.history.audit(self._name, "correction", detail)

    def _read(self, place: Place) -> Account:
        checks, corrections, adjust = self._store.recall(self._key(place)) or ([], {}, {})
        lines = {name: Adjustment(**line) for name, line in adjust.items()}
        return Account(tuple(Check(*check) for check in checks), corrections, lines)

    def _write(self, place: Place, account: Account) -> None:
        lines = {name: line.model_dump() for name, line in account.adjust.items()}
        self._store.remember(self._key(place), ([*map(tuple, account.checks)], account.corrections, lines))

    def _key(self, place: Place) -> str:
        return f"feedback/{self._name}/{place[0] or ''}/{place[1]}"

"""One instrument's lab feedback, kept in the store by product and model, with each correction audited."""

from collections.abc import Mapping
from typing import NamedTuple

import orjson

from milkwatch_edge.config import Adjustment
from milkwatch_edge.correction.feedback import Check, Feedback, OtherProduct, kept
from milkwatch_edge.formats.cells import key
from milkwatch_edge.readings.plant import Instrument
from milkwatch_edge.store.history import Row
from milkwatch_edge.store.store import Store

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
        accounts = {place: self._read(place) for place in (*self._places, *fresh)}
        for place, blank in fresh.items():
            own = accounts[place]
            start = own if own.checks or own.corrections else _latest_tested(accounts, place[1])
            feedback = blank.having(own.checks, start.corrections, _others(place, accounts, fresh))
            fresh[place] = feedback.readjusted(start.adjust)
            self._note(place, own.corrections, fresh[place])

        # A model that the lab never tested has nothing to keep, and must not push out one that has.
        replaced = [place for place in self._places if place not in fresh]
        tested = [place for place in replaced if accounts[place].checks]
        running = {model for _, model in fresh}
        retired = list(dict.fromkeys(model for _, model in tested if model not in running))
        worth_keeping = [place for place in tested if place[1] not in retired[:-REPLACED_KEPT]]
        for place in set(replaced) - set(worth_keeping):
            self._store.forget(self._key(place))
        self._places, self.feedback = [*worth_keeping, *fresh], fresh
        self._store.remember(f"feedback/{self._name}", self._places)

    def enter(self, row: Row) -> None:
        """A reading's lab values, for each model that was scored on it, whether it still runs or not."""
        lab = row.lab_values()
        for model, raw in orjson.loads(row.scores).items():
            tested = row.product, model
            if tested not in self._places:
                if not any(place[1] == model for place in self._places):
                    continue
                self._places.insert(0, tested)  # its product has left the config since the reading
                self._store.remember(f"feedback/{self._name}", self._places)
            values = {name: lab[key(name)] for name in raw if key(name) in lab}
            accounts = {place: self._read(place) for place in self._places if place[1] == model}
            checks = kept([*accounts[tested].checks, Check(row.number, row.time, raw, values)])
            accounts[tested] = accounts[tested]._replace(checks=checks)
            self._write(tested, accounts[tested])
            for place in accounts.keys() & self.feedback.keys():
                before = self.feedback[place]
                after = before.checked(accounts[place].checks, _others(place, accounts, self.feedback))
                self.feedback = self.feedback | {place: after}
                if after.corrections != before.corrections:
                    self._note(place, before.corrections, after)

    def _note(self, place: Place, before: Mapping[str, float], feedback: Feedback) -> None:
        """Store the feedback, and audit each correction that is not as it was."""
        product, model = place
        after = feedback.corrections
        self._write(place, Account(feedback.checks, after, feedback.adjust))
        where = f"{model} for {product}" if product else model
        for name in sorted({*before, *after}):
            if (old := before.get(name, 0)) != (new := after.get(name, 0)):
                self._store.history.audit(
                    self._name, "correction", f"{name} of {where}: {old:+.4g} to {new:+.4g}"
                )

    def _read(self, place: Place) -> Account:
        checks, corrections, adjust = self._store.recall(self._key(place)) or ([], {}, {})
        lines = {name: Adjustment(**line) for name, line in adjust.items()}
        return Account(tuple(Check(*check) for check in checks), corrections, lines)

    def _write(self, place: Place, account: Account) -> None:
        lines = {name: line.model_dump() for name, line in account.adjust.items()}
        self._store.remember(self._key(place), ([*map(tuple, account.checks)], account.corrections, lines))

    def _key(self, place: Place) -> str:
        return f"feedback/{self._name}/{place[0] or ''}/{place[1]}"


def _others(
    place: Place, accounts: Mapping[Place, Account], running: Mapping[Place, Feedback]
) -> list[OtherProduct]:
    """The other products on that place's model, those that have left the config too."""
    return [
        OtherProduct(account.checks, running[other].adjust if other in running else None)
        for other, account in accounts.items()
        if other != place and other[1] == place[1] and account.checks
    ]


def _latest_tested(accounts: Mapping[Place, Account], model: str) -> Account:
    """The account whose corrections an untested product on that model starts with."""
    tested = [account for place, account in accounts.items() if place[1] == model and account.checks]
    return max(tested, key=lambda account: account.checks[-1].number, default=Account((), {}, {}))

"""One instrument's lab feedback, kept in the store by product and model, with each correction audited."""

from collections.abc import Mapping
from typing import NamedTuple

from milkwatch_edge.config import Adjustment
from milkwatch_edge.correction.feedback import Check, Feedback, OtherProduct, kept
from milkwatch_edge.formats.cells import key
from milkwatch_edge.readings.instrument import Instrument
from milkwatch_edge.store.history import Record
from milkwatch_edge.store.store import Store

REPLACED_KEPT = 8  # models that can be brought back with their feedback
type ProductModel = tuple[str | None, str]  # a product's name and a model's id


class Account(NamedTuple):
    """What is stored for one product and model. `adjust` is what the corrections were worked out under."""

    checks: tuple[Check, ...]
    corrections: Mapping[str, float]
    adjust: Mapping[str, Adjustment]


class Ledger:
    """One instrument's accounts. `feedback` has the models that run, the shadows too, and is replaced whole."""

    def __init__(self, name: str, store: Store) -> None:
        self._name = name
        self._store = store
        self._pairs: list[ProductModel] = list(map(tuple, store.get(f"feedback/{name}") or ()))
        self.feedback: dict[ProductModel, Feedback] = {}

    def reconfigure(self, instrument: Instrument) -> None:
        """Load the feedback of the models that run from now on, and forget that of the longest replaced."""
        fresh: dict[ProductModel, Feedback] = {}
        for name, product in instrument.products.items():
            if product.shadow:
                fresh[name, product.shadow.id] = Feedback(product.shadow, {}, {}, shadow=True)
            fresh[name, product.model.id] = Feedback(
                product.model, product.config.adjust, product.config.max_correction
            )
        accounts = {pair: self._read(pair) for pair in (*self._pairs, *fresh)}
        for pair, blank in fresh.items():
            own = accounts[pair]
            start = own if own.checks or own.corrections else _latest_tested(accounts, pair[1])
            feedback = blank.with_checks(own.checks, start.corrections, _others(pair, accounts, fresh))
            fresh[pair] = feedback.readjusted(start.adjust)
            self._save(pair, own.corrections, fresh[pair])

        # A model that the lab never tested has nothing to keep, and must not push out one that has.
        replaced = [pair for pair in self._pairs if pair not in fresh]
        tested = [pair for pair in replaced if accounts[pair].checks]
        running = {model for _, model in fresh}
        retired = list(dict.fromkeys(model for _, model in tested if model not in running))
        worth_keeping = [pair for pair in tested if pair[1] not in retired[:-REPLACED_KEPT]]
        for pair in set(replaced) - set(worth_keeping):
            self._store.delete(self._key(pair))
        self.feedback = fresh
        self._pairs = [*worth_keeping, *fresh]
        self._store.put(f"feedback/{self._name}", self._pairs)

    def add(self, record: Record) -> None:
        """Enter a reading's lab values for each model that was scored on it, whether it still runs or not."""
        lab = record.lab_by_key()
        for model, raw in record.scores.items():
            tested = record.product, model
            if tested not in self._pairs:
                if not any(pair[1] == model for pair in self._pairs):
                    continue
                self._pairs.insert(0, tested)  # its product has left the config since the reading
                self._store.put(f"feedback/{self._name}", self._pairs)
            values = {name: lab[key(name)] for name in raw if key(name) in lab}
            accounts = {pair: self._read(pair) for pair in self._pairs if pair[1] == model}
            check = Check(record.number, record.result.measured, raw, values)
            accounts[tested] = accounts[tested]._replace(checks=kept([*accounts[tested].checks, check]))
            self._write(tested, accounts[tested])
            for pair in accounts.keys() & self.feedback.keys():
                before = self.feedback[pair]
                after = before.after_lab_result(accounts[pair].checks, _others(pair, accounts, self.feedback))
                self.feedback = self.feedback | {pair: after}
                if after.corrections != before.corrections:
                    self._save(pair, before.corrections, after)

    def _save(self, pair: ProductModel, before: Mapping[str, float], feedback: Feedback) -> None:
        """Store the feedback, and audit each correction that is not as it was."""
        product, model = pair
        after = feedback.corrections
        self._write(pair, Account(feedback.checks, after, feedback.adjust))
        where = f"{model} for {product}" if product else model
        for name in sorted({*before, *after}):
            if (old := before.get(name, 0)) != (new := after.get(name, 0)):
                detail = f"{name} of {where}: {old:+.4g} to {new:+.4g}"
                self._store.history.audit(self._name, "correction", detail)

    def _read(self, pair: ProductModel) -> Account:
        checks, corrections, adjust = self._store.get(self._key(pair)) or ([], {}, {})
        adjustments = {name: Adjustment(**each) for name, each in adjust.items()}
        return Account(tuple(Check(*check) for check in checks), corrections, adjustments)

    def _write(self, pair: ProductModel, account: Account) -> None:
        adjustments = {name: each.model_dump() for name, each in account.adjust.items()}
        self._store.put(self._key(pair), ([*map(tuple, account.checks)], account.corrections, adjustments))

    def _key(self, pair: ProductModel) -> str:
        return f"feedback/{self._name}/{pair[0] or ''}/{pair[1]}"


def _others(
    pair: ProductModel, accounts: Mapping[ProductModel, Account], running: Mapping[ProductModel, Feedback]
) -> list[OtherProduct]:
    """The other products on that pair's model, those that have left the config too."""
    return [
        OtherProduct(account.checks, running[other].adjust if other in running else None)
        for other, account in accounts.items()
        if other != pair and other[1] == pair[1] and account.checks
    ]


def _latest_tested(accounts: Mapping[ProductModel, Account], model: str) -> Account:
    """The account whose corrections an untested product on that model starts with."""
    tested = [account for pair, account in accounts.items() if pair[1] == model and account.checks]
    return max(tested, key=lambda account: account.checks[-1].number, default=Account((), {}, {}))

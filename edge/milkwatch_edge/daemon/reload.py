"""Taking a new config and models while the daemon runs, and recording every such change."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import orjson

from milkwatch_edge.config import Config, Table
from milkwatch_edge.errors import InputError
from milkwatch_edge.interfaces import Context
from milkwatch_edge.plant import Plant, load_plant
from milkwatch_edge.readings.instrument import Instrument
from milkwatch_edge.store.store import Store

log = logging.getLogger(__name__)

RELOADABLE = ("history", "instruments")  # a change to any other key takes a restart


class Reloader:
    """Loads a new plant on a thread, since a loop that stalled would lose its connection, and then calls `switch`."""

    def __init__(self, path: Path, context: Context, switch: Callable[[Plant], None]) -> None:
        self._path = path
        self._context = context
        self._switch = switch
        self._pool = ThreadPoolExecutor(1, "reload")
        self._loading: Future[Plant] | None = None
        self._requested = self._refused = False
        self._reloads = context.metrics.counter("reloads", "Reloads of the config and models.", "outcome")
        context.metrics.gauge("reload_refused", "1 if the latest reload was refused.", lambda: self._refused)
        for outcome in ("taken", "refused"):
            self._reloads.labels(outcome)

    def request(self) -> None:
        """Have the files read after this call, even if a load is under way."""
        self._requested = True

    def poll(self) -> None:
        """Start a load that is requested, or finish one that is ready."""
        if self._loading and self._loading.done():
            self._finish(self._loading)
            self._loading = None
        elif self._requested and not self._loading:
            self._requested = False
            self._loading = self._pool.submit(load_plant, self._path)

    def _finish(self, loading: Future[Plant]) -> None:
        try:
            plant = loading.result()
            check_successor(self._context.plant, plant)
        except Exception as error:  # whatever the files hold, the daemon goes on as it was
            log.error("the reload is refused, and the daemon goes on as it was: %s", error)
            self._context.store.history.audit(None, "reload refused", str(error)[:1000])
            self._refused = True
        else:
            self._switch(plant)
            self._refused = False
        self._reloads.labels("refused" if self._refused else "taken").inc()


def check_successor(old: Plant, new: Plant) -> None:
    """Raise InputError unless the new plant can take over: whatever reads a target must go on getting it."""
    for key in Config.model_fields:
        if key not in RELOADABLE and getattr(old.config, key) != getattr(new.config, key):
            raise InputError(f"`{key}` has changed, which takes a restart")
    for name, before in old.instruments.items():
        if name in new.instruments and (loss := _loss(before, new.instruments[name])):
            raise InputError(f"{loss}; restart the daemon if that is meant")


def _loss(before: Instrument, after: Instrument) -> str | None:
    """The first target that would go or change its unit, in words."""
    if lost := set(before.columns) - set(after.columns):
        return f"{before.name} would lose its target {min(lost)!r}"
    for name, unit in before.units.items():
        if after.units.get(name) != unit:
            return f"{before.name} would no longer give {name!r} in {unit}"
    for product in after.products.values():
        if not (earlier := before.product(product.name)):
            continue
        for name, target in earlier.targets.items():
            if name not in product.targets or (target.unit and product.targets[name].unit != target.unit):
                in_unit = f" in {target.unit}" if target.unit else ""
                return f"{before.name}: {product.model.id} does not give {name!r}{in_unit}"
    return None


def audit_changes(plant: Plant, store: Store) -> None:
    """Audit each model and key that differs from the plant that the store last saw, in this run or an earlier one."""
    old = store.get("settings") or {}
    new = _settings(plant)
    store.put("settings", new)
    for key in old | new:
        kind, place = key.split(" ", 1)
        if old.get(key) != new.get(key) and (old or kind == "model"):  # a first start notes only its models
            change = f"{old.get(key, 'none')[:200]} to {new.get(key, 'none')[:200]}"
            store.history.audit(None, kind, f"{place}: {change}")


def _settings(plant: Plant) -> dict[str, str]:
    """Every model and key as text. The config holds no password, only where to find one."""
    config = plant.config
    tables = {name: table for name, table in config if isinstance(table, Table)}
    tables |= {f"instruments.{each.name}": each for each in config.instruments}
    settings = {f"model {place}": model for place, model in plant.models().items()}
    for name, table in tables.items():
        settings |= _flat(f"config {name}", table.model_dump(warnings=False))
    return settings


def _flat(place: str, value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        return {} if value is None else {place: orjson.dumps(value, default=str).decode()}
    return {key: text for name, part in value.items() for key, text in _flat(f"{place}.{name}", part).items()}

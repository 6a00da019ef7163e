"""Taking a new config and models while the daemon runs, and recording every such change."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import orjson

from milkwatch_edge.errors import InputError
from milkwatch_edge.readings.plant import Plant, load_plant
from milkwatch_edge.store.store import Store

AT_START_ONLY = ("state_dir", "node", "mqtt", "metrics", "sparkplug")


class Reloader:
    """Loads on a thread of its own, since a loop that stalled would lose its connection."""

    def __init__(self, path: Path) -> None:
        self._path, self._pool = path, ThreadPoolExecutor(1, "reload")
        self._loading: Future[Plant] | None = None
        self._asked = False

    def ask(self) -> None:
        """The files are read after this call, even if a load is under way."""
        self._asked = True

    def poll(self, running: Plant) -> Plant | None:
        """The new plant, once it is ready. Raises InputError if it is refused."""
        if self._loading and self._loading.done():
            loading, self._loading = self._loading, None
            try:
                plant = loading.result()
            except Exception as error:  # whatever the files hold, the daemon goes on as it was
                raise InputError(str(error)) from None
            check_successor(running, plant)
            return plant
        if self._asked and not self._loading:
            self._asked, self._loading = False, self._pool.submit(load_plant, self._path)
        return None


def check_successor(old: Plant, new: Plant) -> None:
    """What consumes a target must go on getting it, in the same unit."""
    for key in AT_START_ONLY:
        if getattr(old.config, key) != getattr(new.config, key):
            raise InputError(f"`{key}` has changed, which takes a restart")
    successors = {instrument.name: instrument for instrument in new.instruments}
    for before in (instrument for instrument in old.instruments if instrument.name in successors):
        after = successors[before.name]
        for name in set(before.outputs) - set(after.outputs):
            raise InputError(
                f"{before.name} would lose its target {name!r}; restart the daemon if that is meant"
            )
        for name, lost in before.units.items() - after.units.items():
            raise InputError(
                f"{before.name} would no longer give {name!r} in {lost}; restart the daemon if that is meant"
            )
        for product in after.products.values():
            for name, unit in (was.units if (was := before.product(product.name)) else {}).items():
                if name not in product.units or (unit and product.units[name] != unit):
                    raise InputError(
                        f"{before.name}: {product.model.id} does not give {name!r}{f' in {unit}' * bool(unit)}; "
                        "restart the daemon if that is meant"
                    )


def audit_changes(plant: Plant, store: Store) -> None:
    """Against the plant that the store last saw, in this run or an earlier one."""
    old = store.recall("settings") or {}
    store.remember("settings", new := _settings(plant))
    for key in (old | new) if old else [key for key in new if key.startswith("model ")]:
        if old.get(key) != new.get(key):
            kind, place = key.split(" ", 1)
            store.history.audit(
                None, kind, f"{place}: {str(old.get(key, 'none'))[:200]} to {str(new.get(key, 'none'))[:200]}"
            )


def _settings(plant: Plant) -> dict[str, str]:
    """Every model and key as text. The config holds no password, only where to find one."""
    config = plant.config
    tables = {name: getattr(config, name) for name in ("mqtt", "metrics", "history", "sparkplug")}
    tables |= {f"instruments.{each.name}": each for each in config.instruments}
    settings = {f"model {place}": model for place, model in plant.models().items()}
    for name, table in tables.items():
        settings |= _flat(f"config {name}", table.model_dump(warnings=False) if table else {})
    return settings


def _flat(place: str, value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        return {} if value is None else {place: orjson.dumps(value, default=str).decode()}
    return {key: text for name, part in value.items() for key, text in _flat(f"{place}.{name}", part).items()}

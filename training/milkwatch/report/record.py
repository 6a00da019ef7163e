"""What ties a report to its model and data: the recipe, hashes and versions."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from milkwatch.data.spectra import Spectra
from milkwatch.report.page import Listing, Section, Table
from milkwatch.report.spectra import UNITS
from milkwatch_edge.model.card import Card


def axis_text(card: Card) -> str:
    values, unit = card.axis.values, UNITS.get(card.axis.unit or "", "")
    return f"{len(values):,} channels, {values[0]:g} to {values[-1]:g} {unit}".rstrip()


def simulation_warnings(card: Card, spectra: Spectra) -> list[str]:
    if card.training.simulated:
        return ["The model was trained on simulated spectra, so it is not for real milk."]
    return ["These spectra are simulated."] if spectra.simulated else []


def recipe_listing(title: str, recipe: Mapping[str, Any]) -> Listing:
    return Listing(title, tomli_w.dumps(recipe, indent=1).replace("\n\n", "\n"))


def identity(hashes: Mapping[str, str], versions: Mapping[str, str]) -> Table:
    libraries = ", ".join(f"{library} {version}" for library, version in versions.items())
    return Table("", ("Item", "Value"), [*hashes.items(), ("Versions", libraries)])


def record(card: Card, hashes: Mapping[str, str] | None = None) -> Section:
    table = identity({**(hashes or {}), "Training data SHA256": card.training.sha256}, card.versions)
    return Section("Record", [table, recipe_listing("The recipe that the search ended on", card.recipe)])

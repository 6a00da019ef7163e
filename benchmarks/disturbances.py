"""Simulated disturbances of real spectra: `python -m benchmarks.disturbances [sweep] [screening]`."""

from collections import Counter
from pathlib import Path

from benchmarks.cohort import COHORT, references, split
from benchmarks.parts import run_parts
from milkwatch.calibration.recipe import Recipe, read_recipe
from milkwatch.train import train
from milkwatch_edge.model.runner import Model
from tests.rig.disturbances import CAUSES, KINDS, SIZES, band, wrongly_good

PLS = Path(__file__).parents[1] / "models/pls.toml"
TARGETS = ("fat", "protein", "lactose")


def sweep() -> None:
    """For each kind, the largest share of wrongly good readings over its sizes; and the causes that are named."""
    for name, label, recipe in (
        ("milk_nir", "default", Recipe()),
        ("milk_nir", "pls", read_recipe(PLS)),
        ("milk_mir", "default", Recipe()),
    ):
        parts = split(name)
        model = Model(train(parts.train, TARGETS, name=name, recipe=recipe)[0])
        x, y = parts.test.values[::3], references(parts.test, TARGETS)[::3]
        undisturbed = model.assess(x)
        usual = [verdict.quality == "good" for verdict in undisturbed]
        named = Counter[bool]()
        print(f"{name}, {label}")
        for kind, disturb in KINDS.items():
            shares, causes = [], Counter[str]()
            for size in SIZES:
                verdicts = model.assess(disturb(x, model.axis, size))
                shares.append(wrongly_good(verdicts, undisturbed, y).mean())
                causes.update(
                    each.cause for each, good in zip(verdicts, usual, strict=True) if good and each.cause
                )
            if kind in CAUSES:
                named.update({True: causes[CAUSES[kind]], False: causes.total() - causes[CAUSES[kind]]})
            top = ", ".join(f"{cause} {count / causes.total():.0%}" for cause, count in causes.most_common(3))
            print(f"  {kind:14}wrongly good {max(shares):4.0%}   named: {top}")
        print(f"  named rightly: {named[True] / named.total():.0%}")


def screening() -> None:
    """On `milk_mir`: added water, as a scale of 0.8, and a known band of 0.003 absorbance."""
    parts = split("milk_mir")
    axis, x = parts.train.axis, parts.test.values
    shape = band(axis, centre=1465, width=15)
    signature = {"axis": axis.tolist(), "values": shape.tolist()}
    recipe = Recipe.model_validate({"monitor": {"signatures": {"band": signature}}})
    model = Model(train(parts.train, COHORT["milk_mir"], name="mir", recipe=recipe)[0])
    for label, spectra in (("as they are", x), ("20% added water", 0.8 * x), ("the band", x + 0.003 * shape)):
        causes = Counter(verdict.cause for verdict in model.assess(spectra) if verdict.cause)
        print(f"{label:18}flagged {causes.total() / len(x):4.0%}  {dict(causes)}")


if __name__ == "__main__":
    run_parts(sweep, screening)

"""What reports cost: `python -m benchmarks.report [cpu_time] [size]`, or both."""

import time
from dataclasses import replace

from benchmarks.cohort import COHORT, split
from benchmarks.parts import run_parts
from milkwatch.calibration.recipe import Recipe
from milkwatch.simulate import TARGETS, simulate_milk
from milkwatch.train import train
from milkwatch.validation.assessing import assess
from milkwatch.validation.validate import validate
from milkwatch_edge.model.runner import Model

SPECTRA = 10_000
RIDGE = {
    "folds": 2,
    "screening": {"spectra": False, "references": False},
    "search": {"name": "fixed", "pipelines": [{"steps": ["snv", "savgol"], "regressor": "ridge"}]},
}


def cpu_time() -> None:
    """The first report of a process, with its imports, as `train` pays for it."""
    spectra = split("milk_nir").train
    content, calibration = train(spectra, COHORT["milk_nir"], name="milk_nir")
    card = Model(content).card
    start = time.process_time()
    from milkwatch.report.training import training_report

    size = len(training_report(calibration, card, spectra))
    print(f"milk_nir: the report adds {time.process_time() - start:.2f} s of CPU, and is {size / 1e6:.2f} MB")


def size() -> None:
    """Simulated milk with its four targets, and with five copies of each on fewer channels."""
    from milkwatch.report.prediction import prediction_report
    from milkwatch.report.training import training_report
    from milkwatch.report.validation import validation_report

    milk = simulate_milk(SPECTRA, replicates=1)
    for copies, stride in ((1, 1), (5, 16)):
        targets = {f"{name} {copy}": milk.columns[name] for name in TARGETS for copy in range(copies)}
        spectra = replace(
            milk,
            axis=milk.axis[::stride],
            values=milk.values[:, ::stride].copy(),
            columns={**milk.columns, **targets},
        )
        content, calibration = train(spectra, [*targets], name="milk", recipe=Recipe.model_validate(RIDGE))
        model = Model(content)
        verdicts = assess(model, spectra)
        reports = {
            "train": training_report(calibration, model.card, spectra),
            "predict": prediction_report(model, spectra, verdicts),
            "validate": validation_report(model, spectra, verdicts, validate(model, spectra, verdicts)),
        }
        sizes = ", ".join(f"{command} {len(report) / 1e6:.2f} MB" for command, report in reports.items())
        print(f"{SPECTRA} simulated spectra of {len(spectra.axis)} channels, {len(targets)} targets: {sizes}")


if __name__ == "__main__":
    run_parts(cpu_time, size)

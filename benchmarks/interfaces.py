"""CPU seconds and peak memory of the lab's commands and Python API, on simulated milk of 1,060 channels.

Run as `python -m benchmarks.interfaces [WORD]...`, for the rows whose names hold one of the words. A command's cost
includes its imports. A call's is what it adds to a process that has them. Run `python -m compileall` on the packages
first, where Python may not write its bytecode.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from joblib import parallel_config
from sklearn.pipeline import make_pipeline

from benchmarks.cost import Cost, call_cost, milkwatch, train_command
from milkwatch import Calibrator, Model, read_spectra
from milkwatch.columns import numbers, samples
from milkwatch.data.spectra import Spectra
from milkwatch.io.table import save_table
from milkwatch.regressors import PLS
from milkwatch.simulate import TARGETS, simulate_milk
from milkwatch.steps import SNV, SavitzkyGolay
from tests.rig.broker import Mosquitto

USUAL = 1000
SIZES = (1, USUAL, 10 * USUAL)
PAIRS = 1 / 50  # samples measured on both instruments, for each row of the other tables
QUICK = """folds = 3
search = {{ name = "fixed", pipelines = [{{ steps = ["{}"], regressor = "ridge" }}] }}
classification = {{ steps = [["snv"]], classifiers = ["plsda"] }}
"""

Cases = dict[str, Callable[[], Cost]]


def milk(rows: int) -> Spectra:
    """With a class and the columns of an accuracy profile, and six decimals as instruments write them."""
    spectra = simulate_milk(rows, replicates=1, seed=rows)
    fat = numbers(spectra, "fat")
    days = [str(row % 5) for row in range(rows)]
    kind = ["rich" if value > 5.6 else "lean" for value in fat]
    return replace(
        spectra, values=spectra.values.round(6), columns={**spectra.columns, "kind": kind, "day": days}
    )


def only(spectra: Spectra, *names: str) -> Spectra:
    return replace(spectra, columns={name: spectra.columns[name] for name in names})


def commands(spectra: Spectra, folder: Path, model: Path, broker: str) -> Cases:
    table = save_table(spectra, folder / "milk.csv")
    bare = save_table(only(spectra, "sample", "time"), folder / "x.csv")
    results = replace(only(spectra, "sample", "time", "fat"), axis=np.empty(0), values=spectra.values[:, :0])
    lab = save_table(results, folder / "lab.csv")
    report = f"--report={folder}/report.html"
    (scans := folder / "scans").mkdir()
    for name, values in zip(samples(spectra), spectra.values, strict=True):
        (scans / f"{name}.csv").write_text("".join(map("{},{}\n".format, spectra.axis, values, strict=True)))
    cases: dict[str, list[str | Path]] = {
        "predict": [model, table],
        "predict --report": [model, table, report],
        "predict on x,y files": [model, scans],
        "validate": [model, table],
        "validate --json": [model, table, "--json"],
        "validate --report": [model, table, report],
        "convert": [table, f"--out={folder}/out.csv"],
        "convert --reference, by time": [bare, "--reference", lab, "--window=5", f"--out={folder}/out.csv"],
        "replay": [table, "--broker", broker, "--instrument=line1", "--rate=1e9"],
    }
    if len(spectra) == 1:
        cases = {"--help": [], "inspect": [model], **cases}
    else:
        pairs = spectra.take(np.arange(int(PAIRS * len(spectra))))
        primary = save_table(pairs, folder / "primary.csv")
        secondary = save_table(replace(pairs, values=1.02 * pairs.values + 0.01), folder / "secondary.csv")
        quick = f"--recipe={model.parent}/snv.toml"
        out = f"--out={folder}/out.onnx"
        cases |= {
            "validate --level": [model, table, report, "--level=kind", "--series=day"],
            "transfer, a fiftieth as many": [model, "--primary", primary, "--secondary", secondary, out],
            "compare, quick": [table, "--target=fat", quick, f"--recipe={model.parent}/msc.toml", report],
            "train --classify, quick": [table, "--classify=kind", quick, out],
            "train --reference, quick": [bare, "--reference", lab, "--target=fat", quick, out],
        }
    return {name: partial(milkwatch, name.split()[0].rstrip(","), *rest) for name, rest in cases.items()}


def calls(spectra: Spectra, folder: Path, path: Path) -> Cases:
    calibrator = Calibrator(path.with_name("snv.toml"), axis=spectra.axis, targets=["fat"])
    pipeline = make_pipeline(SNV(), SavitzkyGolay(window=11, order=2, derivative=1), PLS(components=6))
    few = milk(100)
    x = spectra.values
    fat = numbers(spectra, "fat")
    for estimator in (calibrator, pipeline):
        estimator.fit(few.values, numbers(few, "fat"))
    cases: dict[str, Callable[[], object]] = {
        "read_spectra": partial(read_spectra, folder / "milk.csv"),
        "Model.assess": partial(Model.load(path).assess, x),
        "Calibrator.predict": partial(calibrator.predict, x),
        "pipeline.predict": partial(pipeline.predict, x),
    }
    if len(spectra) == 1:
        cases["Model.load"] = partial(Model.load, path)
        cases["Calibrator.export"] = partial(calibrator.export, folder / "out.onnx")
    else:
        cases["Calibrator.fit, quick"] = partial(calibrator.fit, x, fat, samples(spectra))
        cases["pipeline.fit"] = partial(pipeline.fit, x, fat, savitzkygolay__axis=spectra.axis)
    return {name: partial(call_cost, call) for name, call in cases.items()}


def measure(scratch: Path, broker: str, words: list[str], model: Path | None) -> dict[str, dict[int, Cost]]:
    costs: dict[str, dict[int, Cost]] = {}
    for step in ("snv", "msc"):
        (scratch / f"{step}.toml").write_text(QUICK.format(step))
    path = scratch / "milk.onnx"
    if model:
        path.write_bytes(model.read_bytes())
    else:
        costs["train"] = {USUAL: train_command(simulate_milk(USUAL // 2), TARGETS, path)}
    for size in SIZES:
        (folder := scratch / str(size)).mkdir()
        spectra = milk(size)
        for name, case in (commands(spectra, folder, path, broker) | calls(spectra, folder, path)).items():
            if any(word in name for word in words or [""]):
                costs.setdefault(name, {})[size] = case()
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--model", type=Path, help="a model of simulated milk, in place of training one")
    args = parser.parse_args()
    # A call's work stays in its own process, where it is counted.
    with TemporaryDirectory() as scratch, parallel_config(backend="sequential"):
        broker = Mosquitto(Path(scratch, "broker")).start()
        try:
            costs = measure(Path(scratch), broker.url, args.words, args.model)
        finally:
            broker.kill()
    print("| Spectra", *(f"{size:,}" for size in SIZES), sep=" | ", end=" |\n")
    print("|---" * (len(SIZES) + 1) + "|")
    for name, row in costs.items():
        cells = (
            f"{c.cpu_seconds:.3g} s, {c.megabytes:.0f} MB" if (c := row.get(size)) else "" for size in SIZES
        )
        print(f"| {name}", *cells, sep=" | ", end=" |\n")


if __name__ == "__main__":
    main()

"""Real milk spectra, from `milkwatch train` through Mosquitto and the daemon."""

import csv
import subprocess
import sys

import numpy as np
import pytest

TARGETS = ("fat", "protein", "lactose")


def milkwatch(*arguments):
    command = [sys.executable, "-m", "milkwatch", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_daemon_gives_what_predict_gives_on_later_weeks_of_milk(
    shared_data, tmp_path, mosquitto, collector, make_daemon
):
    with (shared_data / "regression/milk_nir.csv").open(newline="") as file:
        table = list(csv.DictReader(file))
    for split in ("train", "test"):
        with (tmp_path / f"{split}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, table[0])
            writer.writeheader()
            writer.writerows(row for row in table if row["split"] == split)
    model = tmp_path / "milk.onnx"
    milkwatch("train", tmp_path / "train.csv", *(f"--target={name}" for name in TARGETS), "--out", model)
    predicted = list(csv.DictReader(milkwatch("predict", model, tmp_path / "test.csv").splitlines()))

    later = [row for row in table if row["split"] == "test"]
    spectra = np.array([[float(cell) for name, cell in row.items() if name[0].isdigit()] for row in later])
    absorbance = -np.log10(spectra.clip(min=1e-6))
    make_daemon(mosquitto.url, model).start()
    for number, values in enumerate(np.vstack([spectra, spectra[:, ::-1], absorbance])):
        collector.send({"id": number, "values": values.tolist()})
    results = collector.results(3 * 857)

    assert [int(result["id"]) for result in results] == list(range(3 * 857))
    for result, row in zip(results[:857], predicted, strict=True):
        assert result["quality"] == row["quality"]
        for name in TARGETS:
            expected = [float(row[name + suffix]) for suffix in ("", "_low", "_high")]
            assert [result["values"][name], *result["intervals"][name]] == pytest.approx(expected, abs=1e-5)
    errors = [r["values"]["fat"] - float(row["fat"]) for r, row in zip(results[:857], later, strict=True)]
    rmsep = np.sqrt(np.mean(np.square(errors)))
    print(f"fat RMSEP {rmsep:.4f}; {sum(r['quality'] == 'good' for r in results)} of 857 good")
    assert rmsep <= 0.095
    assert all(result["quality"] != "good" for result in results[857:])

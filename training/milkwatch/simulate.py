"""Simulated mid-infrared milk, for the demo and the tests. It is no substitute for a calibration.

Spectra are absorbance against a water background, as a milk analyser reports them. The axis, the
composition statistics and the main bands (fat 2922, 2852 and 1743, protein 1635 and 1548, lactose
1077 cm-1) are those given for a cheese plant's milk in "Automated Spectral Preprocessing via Bayesian
Optimization for Chemometric Analysis of Milk Constituents". Heights, widths, minor bands and the
sizes of the disturbances are plausible choices, not measurements.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Literal

import numpy as np

from milkwatch.data.spectra import Location, Spectra
from milkwatch_edge.arrays import Floats

Fault = Literal["air bubble", "added water", "fouling", "cleaning", "worn cell"]

AXIS: Floats = np.linspace(4999.99, 925.07, 1060).round(2)
TARGETS = ("fat", "protein", "lactose", "total_solids")
FIRST_SAMPLE = datetime(2026, 1, 5, 6, tzinfo=UTC)
BETWEEN_SAMPLES = timedelta(hours=2)

# Percent by mass of fat, protein, lactose and the other solids, which are mostly minerals.
MEAN = np.array([5.568, 4.764, 4.561, 1.256])
SD = np.array([0.818, 0.507, 0.115, 0.10])
CORRELATION = np.array(
    [
        [1.00, 0.38, -0.15, 0.30],
        [0.38, 1.00, -0.58, 0.60],
        [-0.15, -0.58, 1.00, -0.30],
        [0.30, 0.60, -0.30, 1.00],
    ]
)
REFERENCE_ERROR = np.array([0.04, 0.03, 0.02, 0.07])  # the lab's SD on each of TARGETS


def _bands(*bands: tuple[float, float, float]) -> Floats:
    """A sum of pseudo-Voigt peaks, each (centre, width at half height, height)."""
    centre, width, height = np.array(bands).T
    distance = (2 * (AXIS[:, None] - centre) / width) ** 2
    peaks: Floats = (0.7 * 0.5**distance + 0.3 / (1 + distance)) @ height
    return peaks


WATER = _bands((3420, 300, 2.6), (3250, 220, 1.6), (2125, 260, 0.12), (1643, 90, 1.5), (750, 400, 1.0))

# Absorbance per percent of each solid.
FAT = _bands(
    (2958, 28, 0.018), (2922, 34, 0.075), (2852, 24, 0.045), (1743, 24, 0.055),
    (1464, 30, 0.013), (1378, 24, 0.005), (1240, 45, 0.010), (1165, 55, 0.024), (1105, 35, 0.010),
)  # fmt: skip
PROTEIN = _bands(
    (3290, 160, 0.030), (2945, 80, 0.009), (1635, 52, 0.075), (1548, 52, 0.058),
    (1452, 40, 0.013), (1400, 40, 0.014), (1315, 50, 0.007), (1248, 60, 0.014), (1085, 60, 0.005),
)  # fmt: skip
LACTOSE = _bands(
    (3330, 260, 0.020), (2900, 110, 0.008), (1420, 110, 0.009), (1255, 60, 0.005),
    (1157, 30, 0.018), (1117, 30, 0.020), (1077, 38, 0.056), (1040, 40, 0.050), (995, 30, 0.014),
)  # fmt: skip
MINERALS = _bands((1575, 60, 0.016), (1395, 50, 0.014), (1095, 80, 0.028), (985, 45, 0.010))
SOLIDS = np.array([FAT, PROTEIN, LACTOSE, MINERALS]) - 0.009 * WATER  # solids displace water

UNSATURATION = _bands((3007, 24, 0.003), (2922, 34, -0.003), (2852, 24, -0.002), (1743, 24, 0.001))
WARMING = np.gradient(WATER, AXIS) * np.where(AXIS > 2500, -1.0, 0.15)  # water's bands shift, per K
GLOBULES = (AXIS / 3000) ** 1.6  # scatter by fat globules rises with the wavenumber
CARBON_DIOXIDE = _bands((2361, 22, 1.0), (2338, 26, 0.8))
FILM = _bands((3280, 150, 0.02), (1622, 26, 0.07), (1525, 40, 0.04), (1025, 70, 0.05)) + 0.02 * GLOBULES
WEAR = 0.035  # how much longer a worn cell's path is
NOISE = 3e-4 * 10 ** np.minimum(WATER, 2.2)  # little light gets through water's bands


def simulate_milk(samples: int, *, replicates: int = 2, seed: int = 0) -> Spectra:
    """Simulate `samples` x `replicates` spectra in time order. Replicates share their sample's reference values."""
    rng = np.random.default_rng(seed)
    skewed = (6 - rng.gamma(6, size=(samples, 4))) / np.sqrt(6)  # most vats are rich, a few are lean
    solids = np.maximum(MEAN + SD * (skewed @ np.linalg.cholesky(CORRELATION).T), 0.1)
    truth = np.column_stack([solids[:, :3], solids.sum(axis=1)])
    references = truth + REFERENCE_ERROR * rng.standard_normal(truth.shape)

    fat = solids[:, :1]
    milk = solids @ SOLIDS + fat * rng.normal(0, 0.5, fat.shape) * UNSATURATION
    milk += fat * rng.lognormal(np.log(0.006), 0.25, fat.shape) * GLOBULES
    sample_of_row = np.repeat(np.arange(samples), replicates)
    values = _measured(milk[sample_of_row], rng)

    rows = sample_of_row.tolist()
    columns = {
        "sample": [f"sim{sample + 1:04d}" for sample in rows],
        "time": [f"{FIRST_SAMPLE + sample * BETWEEN_SAMPLES:%Y-%m-%dT%H:%M:%SZ}" for sample in rows],
    }
    for name, column in zip(TARGETS, references.T, strict=True):
        columns[name] = [f"{column[sample]:.3f}" for sample in rows]
    places = [Location("simulated milk", line=row + 2) for row in range(len(rows))]
    return Spectra(AXIS.copy(), values, places, columns, unit="cm-1", signal="absorbance", simulated=True)


def _measured(milk: Floats, rng: np.random.Generator) -> Floats:
    """What the instrument adds to each scan of [rows, channels]."""

    def per_scan(sd: float) -> Floats:
        return rng.normal(0, sd, (len(milk), 1))

    path = per_scan(0.004)  # relative to the path at which the water background was taken
    values = milk * (1 + path) + 0.25 * path * WATER
    values += per_scan(0.5) * WARMING + per_scan(0.002) * CARBON_DIOXIDE
    values += per_scan(0.003) + per_scan(0.002) * (AXIS - AXIS.mean()) / np.ptp(AXIS)
    values += NOISE * rng.standard_normal(milk.shape)
    return values


def with_faults(spectra: Spectra, faults: Mapping[int, Fault]) -> Spectra:
    """Simulated milk with a fault in the given rows, named in a `fault` column.

    The reference values stay those of the milk before the fault. Fouling thickens row by row. A worn cell has a
    longer path, so its spectra look like those of richer milk: only the lab can tell.
    """
    values = spectra.values.copy()
    film = 0.0
    for row, fault in sorted(faults.items()):
        if fault == "air bubble":
            values[row] = _through_bubble(values[row], share=0.04)
        elif fault == "added water":
            values[row] *= 0.75  # against a water background, dilution scales the spectrum
        elif fault == "cleaning":
            values[row] *= 0.01  # little but water is left
        elif fault == "worn cell":
            values[row] += WEAR * MEAN @ SOLIDS  # the milk's bands grow, and the noise does not
        else:
            film = film + 0.5 if faults.get(row - 1) == "fouling" else 0.5
            values[row] += film * FILM
    names = [faults.get(row, "") for row in range(len(spectra))]
    return replace(spectra, values=values, columns={**spectra.columns, "fault": names})


def _through_bubble(absorbance: Floats, share: float) -> Floats:
    """`share` of the beam meets air, which absorbs nothing and makes fringes between the windows."""
    air = 10**WATER * (1 + 0.1 * np.cos(2 * np.pi * 2 * 37e-4 * AXIS))  # a 37 um cell
    mixed: Floats = -np.log10((1 - share) * 10**-absorbance + share * air)
    return mixed

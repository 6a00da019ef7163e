"""Preprocessing steps. A new one is a class and a line in `STEPS`, which gives it the contract test."""

from milkwatch.steps.base import AffineStep, Step
from milkwatch.steps.filters import Bin, Detrend, SavitzkyGolay
from milkwatch.steps.ranges import DropOpaque
from milkwatch.steps.scaling import Autoscale
from milkwatch.steps.scatter import EMSC, MSC, SNV, Absorbance

__all__ = [
    "EMSC", "MSC", "SNV", "STEPS", "Absorbance", "AffineStep", "Autoscale", "Bin", "Detrend", "DropOpaque",
    "SavitzkyGolay", "Step",
]  # fmt: skip

STEPS: dict[str, type[Step]] = {
    step.name: step
    for step in (Absorbance, Autoscale, Bin, Detrend, DropOpaque, EMSC, MSC, SavitzkyGolay, SNV)
}

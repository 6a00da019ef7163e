"""Preprocessing steps. A new one is a class and a line in `STEPS`, which gives it the contract test."""

from milkwatch.steps import selectors
from milkwatch.steps.base import AffineStep, Step
from milkwatch.steps.baseline import ALS
from milkwatch.steps.channels import DropOpaque, PeakSparse, Ranges
from milkwatch.steps.filters import Bin, Detrend, Difference, SavitzkyGolay
from milkwatch.steps.reduction import ICA, LLE, PCA, KernelPCA
from milkwatch.steps.scaling import Autoscale, Centre, GlobalScale, MinMaxScale, Power, Quantile, RobustScale
from milkwatch.steps.scatter import EMSC, LSNV, MSC, RNV, SNV, Absorbance, Normalise

__all__ = [
    "ALS", "EMSC", "ICA", "LLE", "LSNV", "MSC", "PCA", "RNV", "SNV", "STEPS", "Absorbance", "AffineStep",
    "Autoscale", "Bin", "Centre", "Detrend", "Difference", "DropOpaque", "GlobalScale", "KernelPCA",
    "MinMaxScale", "Normalise", "PeakSparse", "Power", "Quantile", "Ranges", "RobustScale", "SavitzkyGolay",
    "Step",
]  # fmt: skip

STEPS: dict[str, type[Step]] = {
    step.name: step
    for step in (
        *(Absorbance, EMSC, LSNV, MSC, Normalise, RNV, SNV),
        *(ALS, Bin, Detrend, Difference, SavitzkyGolay),
        *(Autoscale, Centre, GlobalScale, MinMaxScale, Power, Quantile, RobustScale),
        *(ICA, KernelPCA, LLE, PCA),
        *(DropOpaque, PeakSparse, Ranges),
        *(selectors.IntervalPLS, selectors.BackwardIntervalPLS, selectors.SynergyIntervalPLS),
        *(selectors.PLSRanking, selectors.Annealing, selectors.Genetic, selectors.ForestImportance),
    )
}

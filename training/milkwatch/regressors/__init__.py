"""Regressors of one target. A new one is a class and a line in `REGRESSORS`, which gives it the contract test."""

from milkwatch.regressors.bands import BandKernel, BandRidge
from milkwatch.regressors.base import Regressor
from milkwatch.regressors.linear import PLS, Ridge

__all__ = ["PLS", "REGRESSORS", "BandKernel", "BandRidge", "Regressor", "Ridge"]

REGRESSORS: dict[str, type[Regressor]] = {
    regressor.name: regressor for regressor in (BandKernel, BandRidge, PLS, Ridge)
}

"""Regressors of one target. A new one is a class and a line in `REGRESSORS`, which gives it the contract test."""

from milkwatch.regressors.bands import BandKernel, BandRidge
from milkwatch.regressors.base import Regressor
from milkwatch.regressors.kernels import SVR
from milkwatch.regressors.linear import PCR, PLS, ElasticNet, LassoLars, LeastSquares, Ridge
from milkwatch.regressors.network import Network
from milkwatch.regressors.trees import Boosting, Forest

__all__ = [
    "PCR", "PLS", "REGRESSORS", "SVR", "BandKernel", "BandRidge", "Boosting", "ElasticNet", "Forest", "LassoLars",
    "LeastSquares", "Network", "Regressor", "Ridge",
]  # fmt: skip

REGRESSORS: dict[str, type[Regressor]] = {
    regressor.name: regressor
    for regressor in (
        BandKernel, BandRidge, Boosting, ElasticNet, Forest, LassoLars, LeastSquares, Network, PCR, PLS, Ridge, SVR,
    )
}  # fmt: skip

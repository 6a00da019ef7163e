"""What a search returns for a target: fitted pipelines, and the weight of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from milkwatch.pipelines.views import Chain, describe, split, through
from milkwatch.regressors import Regressor
from milkwatch.steps import Step
from milkwatch.steps.base import Scales
from milkwatch_edge.arrays import Floats

LEAST_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class Member:
    """One pipeline of a blend: fitted steps, a fitted regressor and its weight."""

    steps: Chain
    regressor: Regressor
    weight: float = 1.0

    @property
    def linear(self) -> bool:
        """Whether the whole pipeline is an affine map."""
        return self.regressor.linear and not split(self.steps)[0]

    def predict(self, x: Floats, scales: Scales | None = None) -> Floats:
        return self.regressor.apply(through(self.steps, x, scales))


Blend = tuple[Member, ...]


def predict(blends: Sequence[Blend], x: Floats, scales: Scales | None = None) -> Floats:
    """The blends' predictions [N, targets] for spectra [N, channels]. `scales` collects what the steps divide by."""
    return np.column_stack(
        [sum(member.weight * member.predict(x, scales) for member in blend) for blend in blends]
    )


def with_shared_steps(blends: Sequence[Blend]) -> list[Blend]:
    """The blends of one data set, with equal steps that were fitted separately made one object, which compiles once."""
    known: dict[str, Step] = {}

    def shared(steps: Chain) -> Iterator[Step]:
        key = ""
        for step in steps:
            key += f"{id(step) if step.supervised else step.spec()}"
            yield known.setdefault(key, step)

    return [tuple(replace(member, steps=tuple(shared(member.steps))) for member in blend) for blend in blends]


def summary(blend: Blend) -> str:
    """One line that names the blend's largest member."""
    largest = max(blend, key=lambda member: member.weight)
    if len(blend) == 1:
        return f"{describe(largest.steps)} > {largest.regressor}"
    return f"blend of {len(blend)}, {largest.weight:.0%} {describe(largest.steps)} > {largest.regressor.name}"


def blended(members: Sequence[Member], residuals: Floats, shares: Floats, shrinkage: float) -> Blend:
    """Weight members by their held-out residuals [n, members]: non-negative, summing to one (Breiman, 1996).

    `shrinkage` acts like that many more samples on which the members' errors are independent. It spreads the
    weight over members of about equal merit, the more so the smaller the set. `shares` [n] weights the rows.
    """
    rows = residuals * np.sqrt(shares / shares.sum())[:, None]
    sizes = np.linalg.norm(rows, axis=0) + 1e-150
    system = np.vstack([rows, np.diag(sizes * np.sqrt(shrinkage / shares.sum()))]) / sizes.min()
    # Minimising |system @ w|² + (sum(w) - 1)² gives the constrained solution times a constant.
    weights = nnls(np.vstack([system, np.ones(len(members))]), np.append(np.zeros(len(system)), 1))[0]
    weights[weights < min(LEAST_WEIGHT * weights.sum(), weights.max())] = 0
    weights /= weights.sum()
    return tuple(replace(m, weight=w) for m, w in zip(members, weights.tolist(), strict=True) if w)

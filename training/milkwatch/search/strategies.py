"""Ways to explore a space of pipelines: all of them, or those that a model of the errors so far finds promising."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy.special import ndtr, ndtri

from milkwatch.part import Count, Natural
from milkwatch.pipelines.views import Chain
from milkwatch.regressors.standard import capped
from milkwatch.search.scoring import Model, Scorer
from milkwatch.search.specs import Draw
from milkwatch.section import Section
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError

Space = Callable[[Draw], tuple[Chain, Model]]
LARGEST_GRID = 100_000
POOL = 2000  # the distinct pipelines among which expected improvement chooses
WEIGHED = 600  # how many of them it looks at for each trial
PATIENCE = 20  # trials after which a space with nothing but hopeless ones is left


class Grid(Section):
    """Every combination."""

    name: Literal["grid"] = "grid"

    def explore(self, space: Space, score: Scorer, seed: int) -> None:
        odometer, pipelines = _Odometer([], []), list[tuple[Chain, Model]]()
        while not pipelines or odometer.advance():
            pipelines.append(space(odometer))
            if len(pipelines) > LARGEST_GRID:
                raise InputError(
                    f"the recipe's grid has over {LARGEST_GRID} pipelines; use the strategy gp or tpe"
                )
        for pipeline in pipelines:
            score(*pipeline)


@dataclass
class _Odometer:
    """Draws that count through every combination, though a decision may change which ones follow it."""

    digits: list[int]
    bases: list[int]

    def __call__(self, name: str, options: int) -> float:
        if not options:
            raise InputError(f"a grid cannot cover the range of {name}; list its values with `any`")
        self.bases.append(options)
        self.digits += [0] * (len(self.bases) - len(self.digits))
        return self.digits[len(self.bases) - 1]

    def advance(self) -> bool:
        while self.digits and self.digits[-1] + 1 == self.bases[len(self.digits) - 1]:
            self.digits.pop()
        self.bases = []
        if self.digits:
            self.digits[-1] += 1
        return bool(self.digits)


def _is_hopeless(errors: list[float], score: Scorer) -> bool:
    return len(errors) >= PATIENCE and min(errors) > score.hopeless


class GaussianProcess(Section):
    """`initial` random trials, then `guided` ones of the greatest expected improvement (Jones et al., 1998).

    The process models the errors' ranks, so that a few absurd ones do not flatten it. A choice is one-hot to it.
    """

    name: Literal["gp"] = "gp"
    initial: Count = 50
    guided: Natural = 200

    def explore(self, space: Space, score: Scorer, seed: int) -> None:
        rng = np.random.default_rng(seed)
        pipelines, points = _pool(space, max(POOL, 2 * (self.initial + self.guided)), rng)
        tried, errors, process = list[int](), list[float](), None
        while len(tried) < min(self.initial + self.guided, len(pipelines)) and not _is_hopeless(
            errors, score
        ):
            choice = len(tried)
            if len(tried) >= self.initial:
                ranks = ndtri((np.argsort(np.argsort(errors)) + 0.5) / len(errors))
                process = _process(points[tried], ranks, process, retune=len(tried) % 25 == 0)
                rest = rng.permutation(np.setdiff1d(np.arange(len(points)), tried))[:WEIGHED]
                mean, sd = process.predict(points[rest], return_std=True)
                z = (ranks.min() - mean) / sd
                choice = int(rest[np.argmax(sd * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))])
            tried.append(choice)
            errors.append(score(*pipelines[choice]))


def _pool(space: Space, size: int, rng: np.random.Generator) -> tuple[list[tuple[Chain, Model]], Floats]:
    """Distinct random pipelines, and their coordinates [pipelines, decisions]."""
    found: dict[str, tuple[tuple[Chain, Model], dict[str, float]]] = {}
    point: dict[str, float] = {}

    def draw(name: str, options: int) -> float:
        value = int(rng.random() * options) if options else rng.random()
        point.update({f"{name}={value}": 1.0} if options else {name: 3 * value - 1.5})
        return value

    for _ in range(3 * size):
        point.clear()
        steps, regressor = space(draw)
        found.setdefault(
            f"{[vars(part) for part in (*steps, regressor)]}{[*map(type, steps)]}",
            ((steps, regressor), dict(point)),
        )
        if len(found) == size:
            break
    names = sorted({name for _, place in found.values() for name in place})
    points = np.array([[0.0, *(place.get(name, 0.0) for name in names)] for _, place in found.values()])
    return [pipeline for pipeline, _ in found.values()], points


def _process(points: Floats, values: Floats, last: Any, retune: bool) -> Any:
    """A fitted Gaussian process. Its length scale and noise are the last one's, unless they are tuned again."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = last.kernel_ if last else kernels.RBF(2.0, (0.5, 20)) + kernels.WhiteKernel(0.1, (1e-3, 1))
    with capped():
        return GaussianProcessRegressor(kernel, optimizer="fmin_l_bfgs_b" if retune else None).fit(
            points, values
        )


class TPE(Section):
    """Optuna's tree-structured Parzen estimator, for `trials` trials."""

    name: Literal["tpe"] = "tpe"
    trials: Count = 100

    def explore(self, space: Space, score: Scorer, seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study, errors = (
            optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32)),
            list[float](),
        )

        def draw(name: str, options: int) -> float:
            return (
                trial.suggest_categorical(name, range(options))
                if options
                else trial.suggest_float(name, 0, 1)
            )

        while len(errors) < self.trials and not _is_hopeless(errors, score):
            trial = study.ask()
            errors.append(score(*space(draw)))
            study.tell(trial, errors[-1])


Strategy = Annotated[Grid | GaussianProcess | TPE, Field(discriminator="name")]

"""Ways to explore a space of pipelines: all of them, or those that a model of the errors so far finds promising."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy.stats import norm

from milkwatch.part import Count, Natural
from milkwatch.pipelines.views import Chain
from milkwatch.regressors.base import ignoring_convergence_warnings
from milkwatch.search.scoring import Estimator, Scorer
from milkwatch.search.specs import Draw
from milkwatch.section import Section
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError

Candidate = tuple[Chain, Estimator]
Space = Callable[[Draw], Candidate]
LARGEST_GRID = 100_000
POOL_SIZE = 2000  # the distinct pipelines among which expected improvement chooses
CANDIDATES_PER_TRIAL = 600  # how many of them it looks at for each trial
PATIENCE = 20  # a strategy stops if this many trials, or more, are all past the scorer's `give_up_error`


class Grid(Section):
    """Every combination."""

    name: Literal["grid"] = "grid"

    def explore(self, space: Space, score: Scorer, seed: int) -> None:
        pipelines = list(islice(_combinations(space), LARGEST_GRID + 1))
        if len(pipelines) > LARGEST_GRID:
            raise InputError(
                f"the recipe's grid has over {LARGEST_GRID} pipelines; use the strategy gp or tpe"
            )
        for pipeline in pipelines:
            score(*pipeline)


def _combinations(space: Space) -> Iterator[Candidate]:
    """Every pipeline, depth first, since one decision may change which decisions follow it."""
    pending: list[list[int]] = [[]]  # the first choices of the pipelines still to visit

    def draw(name: str, options: int | None) -> float:
        if options is None:
            raise InputError(f"a grid cannot cover the range of {name}; list its values with `any`")
        depth = next(depths)
        if depth == len(choices):
            pending.extend([*choices, other] for other in reversed(range(1, options)))
            choices.append(0)
        return choices[depth]

    while pending:
        choices = pending.pop()
        depths = count()
        yield space(draw)


def _should_stop(errors: list[float], score: Scorer) -> bool:
    return len(errors) >= PATIENCE and min(errors) > score.give_up_error


class GaussianProcess(Section):
    """`initial` random trials, then `guided` ones of the greatest expected improvement (Jones et al., 1998).

    The process models the errors' ranks, so that a few huge errors do not flatten it. Options are one-hot encoded.
    """

    name: Literal["gp"] = "gp"
    initial: Count = 50
    guided: Natural = 200

    def explore(self, space: Space, score: Scorer, seed: int) -> None:
        rng = np.random.default_rng(seed)
        pipelines, points = _pool(space, max(POOL_SIZE, 2 * (self.initial + self.guided)), rng)
        trials = min(self.initial + self.guided, len(pipelines))
        tried: list[int] = []
        errors: list[float] = []
        process = None
        while len(tried) < trials and not _should_stop(errors, score):
            choice = len(tried)
            if len(tried) >= self.initial:
                ranks = norm.ppf((np.argsort(np.argsort(errors)) + 0.5) / len(errors))
                process = _process(points[tried], ranks, process, retune=len(tried) % 25 == 0)
                rest = rng.permutation(np.setdiff1d(np.arange(len(points)), tried))[:CANDIDATES_PER_TRIAL]
                mean, sd = process.predict(points[rest], return_std=True)
                z = (ranks.min() - mean) / sd
                expected_improvement = sd * (z * norm.cdf(z) + norm.pdf(z))
                choice = int(rest[expected_improvement.argmax()])
            tried.append(choice)
            errors.append(score(*pipelines[choice]))


def _pool(space: Space, size: int, rng: np.random.Generator) -> tuple[list[Candidate], Floats]:
    """Distinct random pipelines, and their coordinates [pipelines, decisions]."""
    found: dict[str, tuple[Candidate, dict[str, float]]] = {}

    def draw(name: str, options: int | None) -> float:
        value = int(rng.random() * options) if options else rng.random()
        point.update({f"{name}={value}": 1.0} if options else {name: 3 * value - 1.5})
        return value

    for _ in range(3 * size):
        point: dict[str, float] = {}
        steps, regressor = space(draw)
        key = repr([(part.name, vars(part)) for part in (*steps, regressor)])
        found.setdefault(key, ((steps, regressor), point))
        if len(found) == size:
            break
    names = sorted({name for _, point in found.values() for name in point})
    points = np.array([[0.0, *(point.get(name, 0.0) for name in names)] for _, point in found.values()])
    return [pipeline for pipeline, _ in found.values()], points


def _process(points: Floats, values: Floats, last: Any, retune: bool) -> Any:
    """A fitted Gaussian process. Its length scale and noise are the last one's, unless they are tuned again."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = last.kernel_ if last else kernels.RBF(2.0, (0.5, 20)) + kernels.WhiteKernel(0.1, (1e-3, 1))
    process = GaussianProcessRegressor(kernel, optimizer="fmin_l_bfgs_b" if retune else None)
    with ignoring_convergence_warnings():
        return process.fit(points, values)


class TPE(Section):
    """Optuna's tree-structured Parzen estimator, for `trials` trials."""

    name: Literal["tpe"] = "tpe"
    trials: Count = 100

    def explore(self, space: Space, score: Scorer, seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
        errors: list[float] = []

        def draw(name: str, options: int | None) -> float:
            if options is None:
                return trial.suggest_float(name, 0, 1)
            return trial.suggest_categorical(name, range(options))

        while len(errors) < self.trials and not _should_stop(errors, score):
            trial = study.ask()
            errors.append(score(*space(draw)))
            study.tell(trial, errors[-1])


Strategy = Annotated[Grid | GaussianProcess | TPE, Field(discriminator="name")]

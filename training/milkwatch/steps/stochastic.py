"""Random searches for the set of bins with the least error. `Errors` scores masks [sets, bins] as [sets]."""

from collections.abc import Callable

import numpy as np

from milkwatch_edge.arrays import Floats, Mask

Errors = Callable[[Mask], Floats]

HOT, COLD = 0.02, 0.0005  # the relative rise in error that annealing accepts one time in e, first and last
ELITE = 0.05  # the share of a generation that lives on unchanged


def mutated(masks: Mask, rng: np.random.Generator) -> Mask:
    """Each set loses one bin and gains one, on average, so that chance alone does not change its size."""
    size = masks.sum(axis=1, keepdims=True)
    alike = np.where(masks, size, masks.shape[1] - size)
    changed: Mask = masks ^ (rng.random(masks.shape) * np.maximum(alike, 2) < 1)
    return changed


def anneal(errors: Errors, chains: Mask, iterations: int, rng: np.random.Generator) -> Mask:
    """The best set [bins] that any of the chains [chains, bins] visits (Kirkpatrick et al., 1983)."""
    current = errors(chains)
    best, least = chains[current.argmin()], current.min()
    for temperature in np.geomspace(HOT, COLD, iterations):
        proposals = mutated(chains, rng)
        proposed = errors(proposals)
        accepted = proposed <= current * (1 + temperature * rng.exponential(size=len(chains)))
        chains, current = (
            np.where(accepted[:, None], proposals, chains),
            np.where(accepted, proposed, current),
        )
        if current.min() < least:
            best, least = chains[current.argmin()], current.min()
    return np.array(best)


def evolve(errors: Errors, population: Mask, generations: int, rng: np.random.Generator) -> Floats:
    """How often each bin [bins] was in use, over all generations that descend from `population` [sets, bins].

    Each parent is the better of two drawn at random, and a child takes each bin from either parent.
    """
    size, uses = len(population), np.zeros(population.shape[1])
    elite = int(np.ceil(ELITE * size))
    for _ in range(generations):
        ranked = population[np.argsort(errors(population), kind="stable")]
        mothers, fathers = ranked[rng.integers(size, size=(2, 2, size - elite)).min(axis=0)]
        children = mutated(np.where(rng.random(mothers.shape) < 0.5, mothers, fathers), rng)
        population = np.vstack([ranked[:elite], children])
        uses += population.mean(axis=0)
    return uses / generations

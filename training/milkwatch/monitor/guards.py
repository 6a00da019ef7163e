"""What the monitor adds to Q for a model that is not linear.

T² and Q of the raw spectrum bound how far it can move a linear model. They bound no other: a step that divides by a
small scale, or bends, or clips, can turn a difference that they pass into any number. Two guards see that. `Floors`
watch what the steps divide by, and `Departure` watches the prediction, whatever made it. Both give ratios to limits.
"""

from collections.abc import Mapping

from milkwatch.numerics.arrays import Array, namespace

GUARDS = "guards"  # the output that holds the ratios [N, k], for a transfer to judge them anew


def charges(ratios: Array) -> Array:
    """What ratios [N, k] add to Q, in Q limits: nothing up to 1, and beyond that their squares."""
    xp, squares = namespace(ratios), ratios * ratios
    return squares * xp.astype(squares > 1.0, xp.float64)


def charged(outputs: Mapping[str, Array], ratios: list[Array], q_limit: float) -> dict[str, Array]:
    """The outputs with the `ratios`, and their charges in Q. Those belong to no band, so all share them evenly."""
    if not ratios:
        return dict(outputs)
    xp, bands = namespace(ratios[0]), outputs["q_bands"].shape[1]
    joined = xp.concat(ratios, axis=1)
    owed = xp.sum(charges(joined), axis=1, keepdims=True)
    q_bands = outputs["q_bands"] + owed * (q_limit / bands)
    return {**outputs, "q": xp.sum(q_bands, axis=1), "q_bands": q_bands, GUARDS: joined}

"""A model small enough to work out by hand.

A spectrum is a slope plus `fat` times one peak and `protein` times another, and the model gives those two
back. T2 is their squared distance from (4, 3), and Q is what the two peaks leave unexplained.
"""

import itertools
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from milkwatch_edge.model import card
from milkwatch_edge.model.runner import INPUT, open_session

AXIS = np.linspace(1000.0, 1310.0, 32)
T2_LIMIT = 9.0
Q_LIMIT = 1e-4
HALF_WIDTH = 0.1
# Give this as `disturbances` for a model that has those outputs too. Its estimates are all zero.
DISTURBANCES = card.Disturbances(
    kinds=[card.Disturbance(name="shift", sd=1)], error_sds=[1] * 8, axis=AXIS.tolist()
)
_SCANS = itertools.count(1)


def spectrum(fat=4.0, protein=3.0, axis=AXIS):
    peaks = [np.exp(-(((axis - centre) / 50) ** 2)) / 10 for centre in (1080, 1200)]
    return (axis / 2000 + fat * peaks[0] + protein * peaks[1]).tolist()


def scan(fat=4.0):
    """A spectrum that differs a little from all before it, as a live instrument's does."""
    return spectrum(fat, 3 + next(_SCANS) * 1e-12)


def write_model(path: Path, **card_changes) -> Path:
    base = np.array(spectrum(0, 0))
    peaks = np.array([spectrum(1, 0), spectrum(0, 1)]) - base
    constants = {
        "base": base,
        "peaks": peaks,
        "unmix": np.linalg.pinv(peaks),
        "half": np.array(HALF_WIDTH),
        "centre": np.array([4.0, 3.0]),
        "halves": np.repeat(np.eye(2), AXIS.size // 2, axis=0),
        "ones": np.ones(2),
    }
    steps = [
        ("centred", "Sub", INPUT, "base"),
        ("values", "MatMul", "centred", "unmix"),
        ("low", "Sub", "values", "half"),
        ("high", "Add", "values", "half"),
        ("scores", "Sub", "values", "centre"),
        ("t2_bands", "Mul", "scores", "scores"),
        ("t2", "MatMul", "t2_bands", "ones"),
        ("explained", "MatMul", "values", "peaks"),
        ("residual", "Sub", "centred", "explained"),
        ("squares", "Mul", "residual", "residual"),
        ("q_bands", "MatMul", "squares", "halves"),
        ("q", "MatMul", "q_bands", "ones"),
    ]
    outputs = ["values", "low", "high", "t2", "q", "q_bands", "t2_bands"]
    if "disturbances" in card_changes:
        for name, columns in {"disturbances": 1, "matches": 1, "errors": 8, "residuals": AXIS.size}.items():
            constants[f"to_{name}"] = np.zeros((2, columns))
            steps.append((name, "MatMul", "values", f"to_{name}"))
            outputs.append(name)
    graph = helper.make_graph(
        [helper.make_node(operator, inputs, [output]) for output, operator, *inputs in steps],
        name="tiny",
        inputs=[helper.make_tensor_value_info(INPUT, TensorProto.DOUBLE, ["N", AXIS.size])],
        outputs=[helper.make_tensor_value_info(name, TensorProto.DOUBLE, None) for name in outputs],
        initializer=[numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    probe = spectrum(4.5, 3.5)[::-1]
    answers = open_session(model.SerializeToString()).run(outputs, {INPUT: np.array([probe])})
    errors = card.Errors(rows=10, rmse=0.05, bias=0, median_absolute=0.03, r2=0.99)
    ranges = {"minimum": 2, "maximum": 6, "validation": errors, "validation_with_screened": errors}
    description = card.Card(
        name="tiny",
        axis=card.Axis(values=AXIS.tolist()),
        targets=[card.Target(name=name, **ranges) for name in ("fat", "protein")],
        limits=card.Limits(
            t2=T2_LIMIT,
            q=Q_LIMIT,
            confidence=0.99,
            monitor="pca",
            components=2,
            bands=[(1000, 1150), (1160, 1310)],
        ),
        training=card.Training(sha256="", rows=10, samples=10, folds="none", simulated=True),
        recipe={},
        versions={},
        probe=card.Probe(
            spectrum=probe,
            outputs={name: a.ravel().tolist() for name, a in zip(outputs, answers, strict=True)},
        ),
    )
    helper.set_model_props(
        model, {card.METADATA_KEY: description.model_copy(update=card_changes).model_dump_json()}
    )
    path.write_bytes(model.SerializeToString())
    return path

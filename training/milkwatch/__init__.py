"""The lab side of milkwatch: spectra and reference values in, one ONNX model file out.

`Calibrator` is the scikit-learn estimator, `Model` runs a model file, and `milkwatch.steps` holds the transformers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Importing milkwatch_edge turns onnxruntime's telemetry off, before anything here can import that.
from milkwatch_edge.errors import InputError

if TYPE_CHECKING:
    from milkwatch.calibration.recipe import Recipe
    from milkwatch.estimator import Calibrator
    from milkwatch.io import read_spectra
    from milkwatch_edge.model.runner import Model

__all__ = ["Calibrator", "InputError", "Model", "Recipe", "read_spectra"]

# Loaded on first use: scikit-learn takes a second to import, and most commands do without it.
_HOMES = {
    "Calibrator": "milkwatch.estimator",
    "Model": "milkwatch_edge.model.runner",
    "Recipe": "milkwatch.calibration.recipe",
    "read_spectra": "milkwatch.io",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'milkwatch' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

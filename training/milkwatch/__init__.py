"""The lab side of milkwatch: spectra and reference values in, one ONNX model file out."""

import milkwatch_edge  # noqa: F401  (turns onnxruntime's telemetry off before anything can import it)

"""Arithmetic that knows nothing of milk: arrays for NumPy and ONNX, affine maps, Gram matrices and parallel tasks."""

"""A calibration as a model file: one ONNX graph and its card, proven against the Python pipeline."""

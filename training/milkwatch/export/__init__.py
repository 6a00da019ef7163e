"""A calibration as a model file: one ONNX graph and its card, checked against the Python pipeline."""

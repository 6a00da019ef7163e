"""The line side of milkwatch: the model file's runner, and the daemon around it."""

import os

# onnxruntime reads this once, as it is imported; its Python switch comes too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

"""ONNX models for Unity, and the checks that they act as the trained policy does."""

import os

# ONNX Runtime would otherwise report its use to its maker. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

"""ONNX Runtime with its telemetry off. Import it from here, and from nowhere else."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when the library starts.
import onnxruntime

onnxruntime.disable_telemetry_events()

__all__ = ["onnxruntime"]

"""Measurements of speed and memory. Run them from a checkout, on a quiet machine."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when ONNX Runtime loads.

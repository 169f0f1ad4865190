"""Sessions of ONNX Runtime, which runs the small models that are published in its format."""

import os
from typing import Any


def create_onnx_session(model: bytes) -> Any:
    """A CPU session for the serialized `model`, which runs each call on its caller's thread."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # official builds send telemetry by default
    import onnxruntime  # synthesis does not need it

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors are raised, and need not be printed too
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)

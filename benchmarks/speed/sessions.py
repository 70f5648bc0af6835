"""ONNX Runtime, set up for a machine."""

import onnx
import onnxruntime

from .workload import Machine


def open_session(model: onnx.ModelProto, machine: Machine, **cuda: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.threads
    options.log_severity_level = 3
    provider = "CUDAExecutionProvider" if machine.is_cuda else "CPUExecutionProvider"
    settings = {"use_tf32": str(int(machine.tf32)), **cuda} if machine.is_cuda else {}
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, [(provider, settings)])
    # Left alone, it falls back to the CPU with a warning.
    session.disable_fallback()
    if provider not in session.get_providers():
        raise RuntimeError(f"ONNX Runtime could not load its {provider}")
    return session

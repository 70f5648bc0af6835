"""What the machine is, and how fast it multiplies matrices."""

import math
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from .tensor_peer import set_up_torch
from .workload import Machine


def measure(machine: Machine) -> tuple[float, dict[str, object]]:
    """The rate in FLOPs a second, and a description."""
    rate = max(_product_rate(machine, size) for size in ([8192] if machine.is_cuda else [384, 1024]))
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    setup: dict[str, object] = {"CPU": named[1] if named else platform.machine(), "threads": machine.threads}
    if machine.is_cuda:
        setup |= {"GPU": torch.cuda.get_device_name(), "precision": "tf32" if machine.tf32 else "f32"}
    setup["GFLOP/s"] = round(rate / 1e9, 1)
    return rate, setup | {module.__name__: str(module.__version__) for module in (onnxruntime, torch, np)}


def _product_rate(machine: Machine, size: int) -> float:
    """Of the quickest of some large products in PyTorch and, on a CPU, in NumPy."""
    set_up_torch(machine)
    a, b, c = torch.randn(3, size, size, device=machine.device)
    products: list[Callable[[], object]] = [lambda: torch.mm(a, b, out=c)[0, 0].item()]
    if not machine.is_cuda:
        products.append(lambda: np.matmul(a.numpy(), b.numpy(), out=c.numpy())[0, 0])
    least_s = math.inf
    for product in products * 10:
        start_s = time.perf_counter()
        product()
        least_s = min(least_s, time.perf_counter() - start_s)
    return 2 * size**3 / least_s

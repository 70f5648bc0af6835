"""Exports the trained policy with PyTorch's defaults, and one call of it for the runtime to reproduce."""

import numpy as np
import torch
from detour import SIDE_PIXELS
from policy import HISTORY, HORIZON, Policy

policy = Policy().eval().requires_grad_(False)
policy.load_state_dict(torch.load("policy.pt"))
example = {
    "sample": torch.randn(1, 2, HORIZON),
    "timestep": torch.tensor([40]),
    "position": torch.randn(1, HISTORY, 2),
    "pixels": torch.rand(1, HISTORY, 3, SIDE_PIXELS, SIDE_PIXELS),
}
torch.onnx.export(policy, tuple(example.values()), "original/policy.onnx", output_names=["noise"])
pair = {**example, "noise": policy(**example)}
np.savez("original/checks.npz", allow_pickle=False, **{name: pair[name][None].numpy() for name in pair})

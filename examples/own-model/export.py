"""Exports the trained policy as anyone would, with PyTorch's defaults."""

import torch
from detour import SIDE_PIXELS
from policy import HISTORY, HORIZON, Policy

policy = Policy().eval()
policy.load_state_dict(torch.load("policy.pt"))
sample, timestep = torch.zeros(1, 2, HORIZON), torch.tensor([0])
position, pixels = torch.zeros(1, HISTORY, 2), torch.zeros(1, HISTORY, 3, SIDE_PIXELS, SIDE_PIXELS)
torch.onnx.export(
    policy,
    (sample, timestep, position, pixels),
    "original/policy.onnx",
    output_names=["noise"],
    verbose=False,
)

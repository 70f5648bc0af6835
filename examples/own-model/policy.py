"""A small Diffusion Policy and its training, which know nothing of sbfm. It stands for your own model.

`python policy.py STEPS` trains it on the expert of `detour.py`, and writes `policy.pt`.
"""

import sys

import torch
from detour import SIDE_PIXELS, demonstrate
from torch import Tensor, nn

HISTORY, HORIZON, TIMESTEPS = 2, 8, 100
WIDTH, CONDITION, BATCH, DEMONSTRATIONS = 24, 64, 64, 1000


class Block(nn.Module):
    """Two convolutions, with the condition scaling and shifting the first one's channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Conv1d(size, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.Mish())
            for size in (inputs, outputs)
        )
        self.film, self.skip = nn.Linear(CONDITION, 2 * outputs), nn.Conv1d(inputs, outputs, 1)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.film(condition)[..., None].chunk(2, dim=1)
        result: Tensor = self.second((1 + scale) * self.first(x) + shift) + self.skip(x)
        return result


class Policy(nn.Module):
    """A 1-D U-Net that predicts the noise in a plan. Step 0 of a plan is for the older observation."""

    def __init__(self) -> None:
        super().__init__()
        self.vision = nn.Conv2d(3, 4, 3, padding=1)
        self.embed = nn.Sequential(
            nn.Linear(16 + HISTORY * 10, 128),
            nn.Mish(),
            nn.Linear(128, 128),
            nn.Mish(),
            nn.Linear(128, CONDITION),
            nn.Mish(),
        )
        self.top, self.down = Block(2, WIDTH), nn.Conv1d(WIDTH, WIDTH, 3, stride=2, padding=1)
        self.bottom, self.up = Block(WIDTH, 2 * WIDTH), nn.ConvTranspose1d(2 * WIDTH, WIDTH, 4, 2, 1)
        self.joined, self.out = Block(2 * WIDTH, WIDTH), nn.Conv1d(WIDTH, 2, 1)

    def forward(self, sample: Tensor, timestep: Tensor, position: Tensor, pixels: Tensor) -> Tensor:
        """sample [B, 2, 8], timestep [B], position [B, 2, 2] and pixels [B, 2, 3, 16, 16] from 0 to 1."""
        heat = (10 * self.vision(pixels.flatten(0, 1))).flatten(2).softmax(dim=-1)
        axis = torch.linspace(-1, 1, SIDE_PIXELS, device=sample.device)
        keypoints = (heat @ torch.cartesian_prod(axis, axis)).reshape(sample.shape[0], -1)
        angles = timestep[:, None] * torch.logspace(-0.5, -2, 8, device=sample.device)
        condition = self.embed(torch.cat([angles.sin(), angles.cos(), keypoints, position.flatten(1)], dim=1))
        top = self.top(sample, condition)
        bottom = self.up(self.bottom(self.down(top), condition))
        noise: Tensor = self.out(self.joined(torch.cat([top, bottom], dim=1), condition))
        return noise


def windows(rows: Tensor, length: int) -> Tensor:
    """For each tick, `length` rows from the tick before it on. The episode's ends are repeated."""
    return rows[(torch.arange(len(rows))[:, None] + torch.arange(length) - 1).clamp(0, len(rows) - 1)]


def train(steps: int) -> Policy:
    episodes = [demonstrate(seed) for seed in range(DEMONSTRATIONS)]
    position, pixels, plan = (
        torch.cat([windows(torch.from_numpy(episode[key]), length) for episode in episodes])
        for key, length in [("observation", HISTORY), ("pixels", HISTORY), ("action", HORIZON)]
    )
    curve = torch.cos((torch.linspace(0, 1, TIMESTEPS + 1) + 0.008) / 1.008 * torch.pi / 2) ** 2
    data_share = (curve[1:] / curve[:-1]).clamp(min=0.001).cumprod(0)[:, None, None]
    policy = Policy()
    optimiser = torch.optim.AdamW(policy.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        rows, timestep = torch.randint(len(plan), (BATCH,)), torch.randint(TIMESTEPS, (BATCH,))
        noise = torch.randn(BATCH, 2, HORIZON)
        sample = data_share[timestep].sqrt() * plan[rows].mT + (1 - data_share[timestep]).sqrt() * noise
        predicted = policy(sample, timestep, position[rows], pixels[rows].movedim(-1, 2) / 255)
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(predicted, noise))
        optimiser.step()
        schedule.step()
    return policy


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save(train(int(sys.argv[1])).state_dict(), "policy.pt")

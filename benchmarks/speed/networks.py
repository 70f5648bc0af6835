"""Networks as users write them for training: x, the flow time and the context all have a row per particle."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn


def time_features(tau: Tensor, width: int) -> Tensor:
    frequencies = torch.exp(-math.log(10_000) * torch.arange(width // 2, device=tau.device) / (width // 2))
    angles = 1000 * tau[..., None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class Network(nn.Module):
    """Takes x [N, horizon, *grid, channels], tau [N] and context [N, history, *grid, observed]."""

    history: int
    horizon: int
    observed = 1
    channels = 1
    grid: tuple[int, ...] = ()


class Mlp(Network):
    history, horizon = 130, 300

    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(self.horizon + self.history + 32, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, self.horizon),
        )

    def forward(self, x: Tensor, tau: Tensor, context: Tensor) -> Tensor:
        joined = torch.cat([x.flatten(1), context.flatten(1), time_features(tau, 32)], dim=-1)
        velocity: Tensor = self.layers(joined)
        return velocity.unsqueeze(-1)


class Transformer(Network):
    """The SBFM paper's size: causal, with a token for each tick. The context's tokens are at flow time 0."""

    history, horizon = 130, 300
    mask: Tensor

    def __init__(self, width: int = 128, layers: int = 12) -> None:
        super().__init__()
        tokens = self.history + self.horizon
        self.embed, self.time, self.out = nn.Linear(1, width), nn.Linear(width, width), nn.Linear(width, 1)
        self.places = nn.Parameter(0.1 * torch.randn(tokens, width))
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        # The encoder's layers begin as copies of one, which an exporter would store once.
        for weight in self.encoder.parameters():
            if weight.dim() > 1:
                nn.init.xavier_uniform_(weight)
            else:
                weight.data += 0.02 * torch.randn_like(weight)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(tokens))

    def forward(self, x: Tensor, tau: Tensor, context: Tensor) -> Tensor:
        future = self.embed(x) + self.time(time_features(tau, self.time.in_features))[:, None]
        tokens = torch.cat([self.embed(context), future], dim=1) + self.places
        velocity: Tensor = self.out(self.encoder(tokens, mask=self.mask, is_causal=True)[:, self.history :])
        return velocity


class FilmBlock(nn.Module):
    """Two convolutions and a residual, with the condition scaling and shifting each channel between them."""

    def __init__(self, inputs: int, outputs: int, condition: int, axes: int) -> None:
        super().__init__()
        convolution, kernel, activation = (nn.Conv1d, 5, nn.Mish) if axes == 1 else (nn.Conv3d, 3, nn.SiLU)
        self.first, self.second = (
            nn.Sequential(
                convolution(width, outputs, kernel, padding=kernel // 2),
                nn.GroupNorm(8, outputs),
                activation(),
            )
            for width in (inputs, outputs)
        )
        self.film = nn.Sequential(activation(), nn.Linear(condition, 2 * outputs))
        self.skip = nn.Identity() if inputs == outputs else convolution(inputs, outputs, 1)
        self.shape = (2 * outputs, *[1] * axes)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.film(condition).reshape(-1, *self.shape).chunk(2, dim=1)
        result: Tensor = self.second(scale * self.first(x) + shift) + self.skip(x)
        return result


class UNet1d(Network):
    """Diffusion Policy's layout at half its widths: two blocks a level, the observations through FiLM."""

    history, horizon, observed, channels = 2, 16, 20, 2

    def __init__(self, widths: tuple[int, ...] = (128, 256, 512)) -> None:
        super().__init__()
        condition = 128 + self.history * self.observed

        def blocks(inputs: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(FilmBlock(width, outputs, condition, 1) for width in (inputs, outputs))

        self.time = nn.Sequential(nn.Linear(128, 512), nn.Mish(), nn.Linear(512, 128))
        self.down = nn.ModuleList(blocks(*pair) for pair in pairwise((self.channels, *widths)))
        self.halve = nn.ModuleList([*(nn.Conv1d(it, it, 3, 2, 1) for it in widths[:-1]), nn.Identity()])
        self.middle = blocks(widths[-1], widths[-1])
        self.up = nn.ModuleList(blocks(2 * wide, narrow) for wide, narrow in pairwise(widths[::-1]))
        self.widen = nn.ModuleList(nn.ConvTranspose1d(it, it, 4, 2, 1) for it in widths[-2::-1])
        top = widths[0]
        self.out = nn.Sequential(
            nn.Conv1d(top, top, 5, padding=2),
            nn.GroupNorm(8, top),
            nn.Mish(),
            nn.Conv1d(top, self.channels, 1),
        )

    def forward(self, x: Tensor, tau: Tensor, context: Tensor) -> Tensor:
        condition = torch.cat([self.time(time_features(tau, 128)), context.flatten(1)], dim=-1)

        def through(blocks: nn.Module, x: Tensor) -> Tensor:
            for block in blocks.children():
                x = block(x, condition)
            return x

        x, skips = x.transpose(1, 2), []
        for blocks, halve in zip(self.down, self.halve, strict=True):
            skips.append(through(blocks, x))
            x = halve(skips[-1])
        x = through(self.middle, x)
        for blocks, widen in zip(self.up, self.widen, strict=True):
            x = widen(through(blocks, torch.cat([x, skips.pop()], dim=1)))
        velocity: Tensor = self.out(x)
        return velocity.transpose(1, 2)


class UNet3d(Network):
    """A video U-Net on the smoke's six 64×64 fields. The observed frame is joined to every future one."""

    history, horizon, observed, channels, grid = 1, 8, 6, 6, (64, 64)

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64)) -> None:
        super().__init__()
        across_space = ((1, 4, 4), (1, 2, 2), (0, 1, 1))
        top = widths[0]
        self.time = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64))
        self.first = nn.Conv3d(self.channels + self.observed, top, 3, padding=1)
        self.down = nn.ModuleList(FilmBlock(*pair, 64, 3) for pair in pairwise((top, *widths[:-1])))
        self.halve = nn.ModuleList(nn.Conv3d(it, it, *across_space) for it in widths[:-1])
        self.middle = FilmBlock(widths[-2], widths[-1], 64, 3)
        self.widen = nn.ModuleList(
            nn.ConvTranspose3d(wide, narrow, *across_space) for wide, narrow in pairwise(widths[::-1])
        )
        self.up = nn.ModuleList(FilmBlock(2 * it, it, 64, 3) for it in widths[-2::-1])
        self.out = nn.Conv3d(top, self.channels, 1)

    def forward(self, x: Tensor, tau: Tensor, context: Tensor) -> Tensor:
        condition = self.time(time_features(tau, 64))
        joined = torch.cat([x, context.expand(-1, self.horizon, -1, -1, -1)], dim=-1)
        x, skips = self.first(joined.permute(0, 4, 1, 2, 3)), []
        for block, halve in zip(self.down, self.halve, strict=True):
            skips.append(block(x, condition))
            x = halve(skips[-1])
        x = self.middle(x, condition)
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([widen(x), skips.pop()], dim=1), condition)
        velocity: Tensor = self.out(x)
        return velocity.permute(0, 2, 3, 4, 1)


NETWORKS: dict[str, type[Network]] = {
    "mlp": Mlp,
    "transformer": Transformer,
    "unet1d": UNet1d,
    "unet3d": UNet3d,
}


def seeded(name: str) -> Network:
    """The same random weights in every process."""
    torch.manual_seed(0)
    return NETWORKS[name]().eval()

"""Small networks as users write them, each with its own names, axis order and time."""

import math

import torch
from torch import nn

HISTORY, HORIZON, CHANNELS, GRID, WIDTH = 3, 8, 2, 4, 16


def time_features(time):
    angles = time.reshape(-1, 1) * torch.exp(-math.log(100) * torch.arange(WIDTH // 2) / (WIDTH // 2))
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class Mlp(nn.Module):
    axes = ("batch (time channel)", "batch (time channel)")

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear((HORIZON + HISTORY) * CHANNELS + WIDTH, 32),
            nn.BatchNorm1d(32),
            nn.SiLU(),
            nn.Dropout(),
            nn.Linear(32, HORIZON * CHANNELS),
        )

    def forward(self, action, t, state):
        return self.layers(torch.cat([action, time_features(t), state], dim=-1))


class Gru(nn.Module):
    axes = ("batch time channel", "batch time channel")
    layer = nn.GRU

    def __init__(self):
        super().__init__()
        self.past = self.layer(CHANNELS, WIDTH, num_layers=2, batch_first=True)
        self.future = self.layer(CHANNELS + WIDTH, WIDTH, bidirectional=True, batch_first=True)
        self.out = nn.Linear(2 * WIDTH, CHANNELS)

    def forward(self, path, t, past):
        code = self.past(past)[0][:, -1] + time_features(t)
        return self.out(self.future(torch.cat([path, code[:, None].repeat(1, HORIZON, 1)], dim=-1))[0])


class Lstm(Gru):
    layer = nn.LSTM


class Transformer(nn.Module):
    """PyTorch's own, with time before the batch and a causal mask."""

    axes = ("time batch channel", "time batch channel")

    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Linear(CHANNELS, WIDTH), nn.Linear(WIDTH, CHANNELS)
        self.places = nn.Parameter(torch.randn(HORIZON, 1, WIDTH))
        self.encode = nn.TransformerEncoderLayer(WIDTH, 2, 32, activation="gelu", norm_first=True)
        self.decode = nn.TransformerDecoderLayer(WIDTH, 2, 32)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(HORIZON))

    def forward(self, target, t, source):
        memory = self.encode(self.embed(source) + self.places[:HISTORY])
        return self.out(self.decode(self.embed(target) + self.places + time_features(t), memory, self.mask))


class DiT(nn.Module):
    """Fused causal attention over context and future, with the time modulating its norm."""

    axes = ("batch time channel", "batch time channel")

    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Linear(CHANNELS, WIDTH), nn.Linear(WIDTH, CHANNELS)
        self.modulate, self.qkv = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.norm = nn.LayerNorm(WIDTH, elementwise_affine=False)

    def forward(self, future, t, past):
        tokens = self.embed(torch.cat([past, future], dim=1))
        scale, shift = self.modulate(time_features(t))[:, None].chunk(2, dim=-1)
        heads = self.qkv(self.norm(tokens) * (1 + scale) + shift).reshape(*tokens.shape[:2], 3, 2, -1)
        mixed = nn.functional.scaled_dot_product_attention(
            *heads.permute(2, 0, 3, 1, 4).unbind(), is_causal=True
        )
        tokens = tokens + nn.functional.gelu(mixed.transpose(1, 2).flatten(2), approximate="tanh")
        return self.out(tokens[:, HISTORY:])


class UNet1d(nn.Module):
    axes = ("batch channel time", "batch (time channel)")

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv1d(CHANNELS, WIDTH, 5, padding=2), nn.GroupNorm(4, WIDTH), nn.Mish()
        )
        self.film = nn.Linear(HISTORY * CHANNELS + WIDTH, 2 * WIDTH)
        self.down, self.up = nn.Conv1d(WIDTH, WIDTH, 3, 2, 1), nn.ConvTranspose1d(WIDTH, WIDTH, 4, 2, 1)
        self.out = nn.Conv1d(2 * WIDTH, CHANNELS, 1)

    def forward(self, sample, timestep, global_cond):
        film = self.film(torch.cat([time_features(timestep), global_cond], dim=-1)).reshape(-1, 2, WIDTH, 1)
        top = film[:, 0] * self.first(sample) + film[:, 1]
        return self.out(torch.cat([top, self.up(self.down(top).relu())], dim=1))


class UNet3d(nn.Module):
    axes = ("batch channel time grid", "batch channel time grid")

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv3d(CHANNELS, WIDTH, 3, padding=1), nn.GroupNorm(4, WIDTH), nn.SiLU()
        )
        self.past = nn.Conv3d(CHANNELS, WIDTH, (HISTORY, 1, 1))
        self.bottom = nn.Sequential(
            nn.MaxPool3d((1, 2, 2)),
            nn.Conv3d(WIDTH, WIDTH, 3, (2, 1, 1), 1),
            nn.ConvTranspose3d(WIDTH, WIDTH, (4, 1, 1), (2, 1, 1), (1, 0, 0)),
            nn.Upsample(scale_factor=(1, 2, 2)),
        )
        self.out = nn.Conv3d(2 * WIDTH, CHANNELS, 1)

    def forward(self, video, t, frames):
        top = self.first(video) + self.past(frames) + time_features(t)[..., None, None, None]
        return self.out(torch.cat([top, self.bottom(top)], dim=1))


ARRANGE = {
    "batch time channel": lambda ours: ours,
    "batch (time channel)": lambda ours: ours.flatten(1),
    "batch channel time": lambda ours: ours.mT,
    "time batch channel": lambda ours: ours.transpose(0, 1),
    "batch channel time grid": lambda ours: ours.movedim(-1, 1),
}

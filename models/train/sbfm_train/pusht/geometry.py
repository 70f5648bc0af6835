"""The block's frame, and what the policy sees in it.

A *scene* is [..., 6]: the pusher, the block's centre of gravity, and the cosine and sine of its angle.
"""

import math

import torch
from torch import Tensor

MIDDLE_PX = 256.0
UNIT_PX = 100.0
ORIGIN_TO_CENTRE = 0.45
GOAL_HEADING = (math.sqrt(0.5), math.sqrt(0.5))
GOAL_CENTRE = (-ORIGIN_TO_CENTRE * GOAL_HEADING[1], ORIGIN_TO_CENTRE * GOAL_HEADING[0])
PARTS = (((-0.6, -0.45), (0.6, -0.15)), ((-0.15, -0.15), (0.15, 0.75)))
"""The corners of the bar and of the stem."""
TURN_RADIUS = 0.75
"""Makes a turn comparable with a shift."""
FEATURES = 33


def from_pixels(points: Tensor) -> Tensor:
    return (points - MIDDLE_PX) / UNIT_PX


def from_state(state: Tensor) -> Tensor:
    """The plant's five channels, as the runtime normalises them."""
    return torch.cat([from_pixels(state[..., :4]), state[..., 4:]], dim=-1)


def scene_of(state: Tensor) -> Tensor:
    """From the five observed channels, with lengths in our units."""
    cos, sin = state[..., 4:].cos(), state[..., 4:].sin()
    centre = state[..., 2:4] + ORIGIN_TO_CENTRE * torch.cat([-sin, cos], dim=-1)
    return torch.cat([state[..., :2], centre, cos, sin], dim=-1)


def mirrored(vectors: Tensor) -> Tensor:
    """Points [..., 2] reflected in the goal's axis. The walls are symmetric about it to a pixel."""
    return -vectors.flip(-1)


def mirrored_scene(scene: Tensor) -> Tensor:
    return torch.cat([mirrored(scene[..., :2]), mirrored(scene[..., 2:4]), scene[..., 4:].flip(-1)], dim=-1)


def turned(vectors: Tensor, heading: Tensor, back: bool = False) -> Tensor:
    """Vectors [..., 2] turned by a heading, or back by it."""
    across = torch.cat([-vectors[..., 1:], vectors[..., :1]], dim=-1) * heading[..., 1:]
    return vectors * heading[..., :1] + (-across if back else across)


def to_block(points: Tensor, scene: Tensor) -> Tensor:
    return turned(points - scene[..., 2:4], scene[..., 4:], back=True)


def to_field(points: Tensor, scene: Tensor) -> Tensor:
    return turned(points, scene[..., 4:]) + scene[..., 2:4]


def features(before: Tensor, now: Tensor) -> Tensor:
    """Two scenes [B, 6], a tick apart, to [B, FEATURES]."""
    pusher = to_block(now[:, :2], now)
    moves = [turned(now[:, at : at + 2] - before[:, at : at + 2], now[:, 4:], back=True) for at in (0, 2)]
    spin = turned(now[:, 4:], before[:, 4:], back=True)[:, 1:]

    shift = to_block(now.new_tensor(GOAL_CENTRE), now)
    turn = turned(now.new_tensor([GOAL_HEADING]), now[:, 4:], back=True)
    # 2·sin(θ/2), which is nearly the angle to the goal, with its jump at ±π rounded off.
    chord = turn[:, 1:] * torch.rsqrt((1.002 + turn[:, :1]) / 2)
    error = torch.cat([shift, TURN_RADIUS * chord], dim=1)
    squared = (error * error).sum(dim=1, keepdim=True)
    # The best push depends on the error's direction, however small the error is.
    zoomed = [2 * error * torch.rsqrt(squared + floor**2) for floor in (0.02, 0.2)]

    gaps = [
        pusher - torch.minimum(torch.maximum(pusher, now.new_tensor(low)), now.new_tensor(high))
        for low, high in PARTS
    ]
    reach = [torch.sqrt((gap * gap).sum(dim=1, keepdim=True) + 1e-4) for gap in gaps]
    near = [*(torch.tanh(5 * gap) for gap in gaps), *(torch.tanh(10 * far - 1.5) for far in reach)]
    motion = [4 * moves[0], 5 * moves[1], 4 * spin]
    size = torch.log(squared + 1e-4) / 4 + 0.5
    return torch.cat(
        [2 * pusher, *motion, error, *zoomed, size, turn, *near, *gaps, now[:, 2:4], now[:, :2]], dim=1
    )

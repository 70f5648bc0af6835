"""A Gymnasium task that needs both a picture and a position: reach a goal, around a post.

Only the picture shows the goal, and only the position says where the walker is. Touching the post ends
the episode. Either way round is right, so a policy that averages its choices walks into it.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

SIDE_PIXELS, TICKS = 16, 60
STRIDE, POST_RADIUS, GOAL_RADIUS = 0.06, 0.25, 0.1
EXPERT_CLEARANCE = 0.42

Observation = dict[str, NDArray[Any]]
Vector = NDArray[np.float32]


class Detour(gymnasium.Env[Observation, Vector]):
    """The field runs from −1 to 1, with the post in the middle. An action is a step, in strides."""

    def __init__(self) -> None:
        picture = spaces.Box(0, 255, (SIDE_PIXELS, SIDE_PIXELS, 3), np.uint8)
        seen: spaces.Space[Any] = spaces.Dict(position=spaces.Box(-1, 1, (2,)), pixels=picture)
        self.observation_space = seen
        self.action_space = spaces.Box(-1, 1, (2,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        bearing, turn = self.np_random.uniform(0, 2 * np.pi), self.np_random.uniform(-0.5, 0.5)
        near, far = self.np_random.uniform(0.6, 0.85, 2)
        self._walker, self._goal = near * np.exp(1j * bearing), -far * np.exp(1j * (bearing + turn))
        self._side, self._tick = self.np_random.choice([-1, 1]), 0
        axis = np.linspace(-1, 1, SIDE_PIXELS)
        points = axis + 1j * axis[:, None]
        post, goal = abs(points) < POST_RADIUS, np.exp(-((abs(points - self._goal) / 0.2) ** 2))
        self._picture = (255 * np.stack([post, goal, 0 * goal], axis=-1)).astype(np.uint8)
        return self._observe(), {}

    def step(self, action: Vector) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        moved = _pair(self._walker) + STRIDE * np.clip(action, -1, 1)
        self._walker, self._tick = complex(*moved.clip(-1, 1)), self._tick + 1
        arrived = bool(abs(self._walker - self._goal) < GOAL_RADIUS)
        is_over = arrived or abs(self._walker) < POST_RADIUS
        return self._observe(), float(arrived), is_over, self._tick >= TICKS, {"is_success": arrived}

    def expert(self) -> Vector:
        """Heads for the goal, or along a tangent to the post on this episode's side."""
        heading = (self._goal - self._walker) / abs(self._goal - self._walker)
        post = -self._walker / heading
        if 0 < post.real < abs(self._goal - self._walker) and abs(post.imag) < EXPERT_CLEARANCE:
            angle = np.arcsin(min(1, EXPERT_CLEARANCE / abs(post)))
            heading *= post / abs(post) * np.exp(1j * self._side * angle)
        return _pair(heading)

    def _observe(self) -> Observation:
        return {"position": _pair(self._walker), "pixels": self._picture}


def _pair(point: complex) -> Vector:
    return np.array([point.real, point.imag], np.float32)


def demonstrate(seed: int, wobble: float = 0.3) -> dict[str, NDArray[Any]]:
    """One episode of the expert. Its steps are disturbed, so that the data also show how to recover."""
    environment, rows, is_over = Detour(), [], False
    seen, _ = environment.reset(seed=seed)
    while not is_over:
        rows.append((seen["position"], seen["pixels"], environment.expert()))
        taken = rows[-1][2] + environment.np_random.normal(0, wobble, 2)
        seen, _, terminated, truncated, _ = environment.step(taken.astype(np.float32))
        is_over = terminated or truncated
    return dict(zip(("observation", "pixels", "action"), map(np.stack, zip(*rows, strict=True)), strict=True))

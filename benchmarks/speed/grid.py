"""Which sizes are run."""

from collections.abc import Mapping
from itertools import product

from .arithmetic import Demand

Size = tuple[str, int, int]
"""A workload, its particles and its steps."""

PARTICLES, STEPS = (1, 20, 256, 4096), (1, 3, 20)
MOST_VALUES = 1 << 24
# For one particle and step. The shipped networks are far below it, and the transformer and U-Nets above.
LARGE_FLOPS = 2e7

CPU_SIZES = [(1, 1), (1, 3), (20, 1), (20, 3), (20, 20), (256, 1), (4096, 1)]
# On a GPU every contestant takes seconds to start, and the run is cut short, so the most telling come first.
GPU_SIZES: list[Size] = [
    *(("spill", particles, 1) for particles in (20, 256, 4096, 1)),
    *((name, 20, 1) for name in ("transformer", "unet1d", "mlp", "pusht")),
    ("unet3d", 1, 1),
    ("transformer", 1, 1),
    ("unet1d", 1, 1),
    ("mlp", 4096, 1),
    ("transformer", 20, 3),
    ("unet1d", 256, 3),
    ("unet3d", 20, 1),
]


def sizes(
    trained_steps: Mapping[str, list[int]],
    particles: list[int] | None,
    steps: list[int] | None,
    is_cuda: bool,
) -> list[Size]:
    """Given particles or steps, every pairing; and otherwise a selection that ends in reasonable time.

    A workload runs only at the steps that it was trained for. In the selection, one step stands for its own.
    """
    names = [*trained_steps]
    if particles or steps:
        chosen = [(name, *size) for name in names for size in product(particles or PARTICLES, steps or STEPS)]
    elif is_cuda:
        chosen = [size for size in GPU_SIZES if size[0] in names]
        chosen += [(name, 20, 1) for name in names if all(name != size[0] for size in chosen)]
    else:
        chosen = [(name, *size) for name in names for size in CPU_SIZES]
    own = (
        (name, count, trained_steps[name][0] if it == 1 and not steps else it) for name, count, it in chosen
    )
    return [size for size in dict.fromkeys(own) if size[2] in trained_steps[size[0]]]


def why_too_large(demand: Demand, particles: int, steps: int, rate: float, most_s: float) -> str | None:
    """Further steps add little that one does not show, so they get a smaller share of the time."""
    if particles * demand.physical_values > MOST_VALUES:
        return f"over {MOST_VALUES:,} values in the particles"
    limit_s = most_s if steps == 1 else most_s / 10
    if demand.flops(particles, steps) / rate > limit_s:
        return f"over {limit_s * 1e3:g} ms of arithmetic a tick"
    return None

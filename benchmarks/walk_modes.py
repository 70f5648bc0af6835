"""Draws the walk's particles on its first ticks, to show the modes that each observation rules out."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sbfm_train.runtime import sbfm

TICKS, DRAWN_PARTICLES = 4, 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="F.png")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        walk, forecasts = Path(folder, "walk.npz"), Path(folder, "forecasts.npz")
        sbfm("simulate", "walk", "--episodes", 1, "--seed", options.seed, "--out", walk)
        sbfm("forecast", "walk", walk, "--particles", DRAWN_PARTICLES, "--out", forecasts)
        positions, particles = (
            np.load(walk)["observation"][0, :, 0],
            np.load(forecasts)["particles"][0, ..., 0],
        )

    figure = Figure(figsize=(10, 2.8), layout="constrained")
    for tick, axes in enumerate(figure.subplots(1, TICKS, sharex=True, sharey=True)):
        for made, colour, alpha in [(tick - 1, "tab:orange", 0.02), (tick, "tab:blue", 0.04)][tick == 0 :]:
            paths = np.insert(particles[made], 0, positions[made], axis=1)
            axes.plot(made + np.arange(paths.shape[1]), paths.T, color=colour, alpha=alpha, linewidth=1)
        axes.plot(positions[: tick + 1], "ko-", markersize=4)
        axes.set(xlabel="tick", title="the prior" if tick == 0 else f"update {tick}")
    figure.supylabel("position", fontsize="medium")
    figure.savefig(options.out, dpi=90)


if __name__ == "__main__":
    main()

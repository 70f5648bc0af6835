"""`sbfm-train fit` beside other forecasters, on measured signals. `docs/results/measured.md` has the method."""

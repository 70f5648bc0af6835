"""`sbfm-train fit` beside other forecasters, on measured signals. See `docs/results/measured.md`."""

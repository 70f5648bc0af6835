"""The beam-spill forecaster."""

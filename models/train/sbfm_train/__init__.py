"""Training and export of bundles for the sbfm runtime. Flow time is 1 at noise and 0 at data."""

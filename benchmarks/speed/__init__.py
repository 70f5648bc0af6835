"""sbfm beside its alternatives: the same models, the same work and the same machine, in one run."""

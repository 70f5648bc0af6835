"""The smoke-control policy."""

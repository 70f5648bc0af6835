class BenchError(Exception):
    """The runtime cannot be reached, disagrees with the bench or has failed; the text says which."""

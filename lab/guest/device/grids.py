"""CUDA's limits on the grid of a launch, which are the same on every card."""

LARGEST_GRID = (2**31 - 1, 65_535, 65_535)


class GridTooLarge(RuntimeError):
    """On a card, this is a RuntimeError that says `invalid argument` or `invalid configuration argument`."""

    __module__ = "builtins"

"""How a kernel here says that a card would refuse its call."""


class RefusedByACard(RuntimeError):
    """A card raises a RuntimeError with this message."""

    __module__ = "builtins"

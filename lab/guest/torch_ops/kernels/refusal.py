"""How a kernel here says that a card would refuse its call."""


class RefusedByACard(Exception):
    """A card raises a RuntimeError with this message."""

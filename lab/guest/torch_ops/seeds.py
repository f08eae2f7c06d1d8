"""Random numbers. A CUDA generator's seed and offset decide them, as on a card, though the values differ."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

# A generator's offset moves in multiples of this.
SMALLEST_STEP = 4


@contextmanager
def drawing_from(generator: torch.Generator, step: int) -> Iterator[None]:
    """Within this, CPU kernels draw numbers that belong to the CUDA generator, which moves on by `step`."""
    offset = generator.get_offset()
    generator.set_offset(offset + step)
    with seeded(hash((generator.initial_seed(), offset))):
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    cpu = torch.default_generator
    state = cpu.get_state()
    cpu.manual_seed(seed)
    try:
        yield
    finally:
        cpu.set_state(state)

"""Whether two strided views have a byte in common. Columns of one matrix interleave, and yet share none."""

from __future__ import annotations

from math import gcd

Steps = tuple[tuple[int, int], ...]
"""For each dimension its stride in bytes and its length. The bytes of one element are a dimension too."""


def share_a_byte(start: int, steps: Steps, other_start: int, other_steps: Steps) -> bool:
    """A common byte lies some steps after the first view's start, and some steps before the other's last byte."""
    most_steps: dict[int, int] = {}
    for stride, length in (*steps, *other_steps):
        if stride and length > 1:
            most_steps[stride] = most_steps.get(stride, 0) + length - 1
    other_last = other_start + sum(stride * (length - 1) for stride, length in other_steps)
    return _can_add_up_to(other_last - start, sorted(most_steps.items(), reverse=True))


def _can_add_up_to(distance: int, most_steps: list[tuple[int, int]]) -> bool:
    if not most_steps:
        return distance == 0
    if distance % gcd(*(stride for stride, _ in most_steps)):
        return False
    (stride, most), *rest = most_steps
    reach = sum(smaller * count for smaller, count in rest)
    counts = range(max(0, -((reach - distance) // stride)), min(most, distance // stride) + 1)
    return any(_can_add_up_to(distance - count * stride, rest) for count in counts)

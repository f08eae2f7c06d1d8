"""Packages that are released, and so must move, together."""

import re

from packaging.utils import canonicalize_name

_GROUPS = {"fla": ("flash-linear-attention", "fla-core")}


def members(package: str) -> tuple[str, ...]:
    """The distributions that a name stands for."""
    name = canonicalize_name(package)
    return _GROUPS.get(name, (name,))


def members_named_in(requirement: str) -> tuple[str, ...]:
    return members(re.split(r"[^\w.-]", requirement.strip())[0])


def group_of(package: str) -> str:
    name: str = canonicalize_name(package)
    return next((group for group, names in _GROUPS.items() if name in names), name)


def import_name(package: str) -> str:
    return group_of(package).replace("-", "_")

"""Packages that are released, and so must move, together."""

from packaging.utils import canonicalize_name

_GROUPS = {"fla": ("flash-linear-attention", "fla-core")}


def members(package: str) -> tuple[str, ...]:
    """The distributions that a name stands for."""
    name = canonicalize_name(package)
    return _GROUPS.get(name, (name,))


def import_name(package: str) -> str:
    name: str = canonicalize_name(package)
    group = next((group for group, names in _GROUPS.items() if name in names), name)
    return group.replace("-", "_")

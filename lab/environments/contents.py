"""Which distributions of an environment could have shaped a process that has imported some modules."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name

from lab.support.cache import content_key


@dataclass(frozen=True)
class _Installed:
    name: str
    identity: str
    touches: frozenset[str]
    """Its top-level modules, and those that it is a plugin of."""
    runs_at_start: bool


def fingerprint(venv: Path, modules: Collection[str], distributions: Collection[str]) -> frozenset[str]:
    """Equal for two environments if these names find the same files in both, or none in both."""
    named = set(map(canonicalize_name, distributions))
    return frozenset(
        each.identity
        for each in _installed_in(venv)
        if each.runs_at_start or each.name in named or not each.touches.isdisjoint(modules)
    )


@lru_cache(64)
def _installed_in(venv: Path) -> list[_Installed]:
    return [_read(info.resolve()) for info in venv.glob("lib/*/site-packages/*.dist-info")]


# Many environments link to one copy of torch, whose record is long.
@lru_cache(1024)
def _read(info: Path) -> _Installed:
    distribution = PathDistribution(info)
    record = distribution.read_text("RECORD") or ""
    modules = set(re.findall(r"^[^/.,\n]+", record, re.MULTILINE))
    hosts = {re.split(r"[._]", group)[0] for group in distribution.entry_points.groups}
    return _Installed(
        name=canonicalize_name(info.name.partition("-")[0]),
        identity=content_key(info.name, record, distribution.read_text("direct_url.json")),
        touches=frozenset(modules | hosts),
        runs_at_start=re.search(r"^[^/\n]+\.pth,", record, re.MULTILINE) is not None,
    )

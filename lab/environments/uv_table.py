"""`--index` and a header's `[tool.uv]`: what a run adds to the user's own uv settings."""

import datetime
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from lab.environments.index_settings import Index
from lab.support.errors import UsageError, suggestion

# uv reads these itself.
_PASSED_ON = (
    *(
        "index-strategy",
        "prerelease",
        "resolution",
        "dependency-metadata",
        "config-settings",
        "config-settings-package",
    ),
    *("no-build", "no-build-package", "no-binary", "no-binary-package", "no-build-isolation-package"),
    *("extra-build-dependencies", "extra-build-variables"),
)
# uv reads these only of a project, or the lab must know them too.
_OWN = (
    *("index", "index-url", "extra-index-url", "find-links", "sources"),
    *("exclude-newer", "override-dependencies", "constraint-dependencies"),
)


@dataclass(frozen=True)
class UvTable:
    """A header's `[tool.uv]` settings, together with the indexes of `--index`."""

    indexes: tuple[Index, ...] = ()
    """Searched before the user's own."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """Packages that come from one index, which is not searched for others."""
    find_links: tuple[str, ...] = ()
    day: datetime.date | None = None
    overrides: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    passed_on: Mapping[str, Any] = field(default_factory=dict)

    @property
    def unisolated(self) -> list[str]:
        """Packages that compile against the environment's own torch."""
        return list(map(canonicalize_name, self.passed_on.get("no-build-isolation-package", ())))

    @property
    def addresses(self) -> list[str]:
        return [*(str(index.url) for index in self.indexes), *self.sources.values(), *self.find_links]

    def only_public(self) -> "UvTable":
        """A stranger's table may not point at this machine's files or ports."""

        def is_public(url: str | None) -> bool:
            return re.match(r"https://(?!localhost|\d|\[)[^/@]+(/|$)", url or "") is not None

        return replace(
            self,
            indexes=tuple(Index(index.url) for index in self.indexes if is_public(index.url)),
            sources={name: url for name, url in self.sources.items() if is_public(url)},
            find_links=tuple(filter(is_public, self.find_links)),
        )

    def settings(self, *more: Mapping[str, Any]) -> str:
        """As a uv.toml, with the lab's own tables merged in."""
        indexes = [{"url": index.url, **({"name": index.name} if index.name else {})} for index in self.indexes]
        pages = [f"{url.rstrip('/')}/{name}/" for name, url in self.sources.items()]
        merged: dict[str, Any] = {}
        for table in ({"index": indexes, "find-links": [*self.find_links, *pages]}, *more, self.passed_on):
            merged = _merged(merged, table)
        return "".join(f"{key} = {_toml(value)}\n" for key, value in merged.items() if value not in ([], {}))


def read_uv_table(table: Any, extra_indexes: Iterable[str], script: Path) -> UvTable:
    try:
        for key in table:
            if key not in (*_PASSED_ON, *_OWN):
                raise UsageError(
                    f"{script}: the lab cannot apply {key!r} of [tool.uv]. {suggestion(key, (*_PASSED_ON, *_OWN))}"
                )
        return _read(table, [Index(_address(url, Path.cwd())) for url in extra_indexes], script.parent)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"{script}: [tool.uv] is not in the form that uv takes: {str(error).splitlines()[0]}"
        ) from None


def _read(table: Mapping[str, Any], indexes: list[Index], folder: Path) -> UvTable:
    def listed(key: str) -> list[Any]:
        if not isinstance(table.get(key, []), list):
            raise TypeError(f"{key} takes a list")
        return list(table.get(key, []))

    listed("no-build-isolation-package")
    named = {entry.get("name"): _address(entry["url"], folder) for entry in listed("index")}
    indexes += [Index(_address(e["url"], folder), e.get("name")) for e in listed("index") if not e.get("explicit")]
    urls = [*listed("extra-index-url"), *filter(None, [table.get("index-url")])]
    sources = {}
    for name, source in table.get("sources", {}).items():
        (source,) = source[:1] if isinstance(source, list) else [source]
        if "index" not in source:
            raise ValueError(f"the lab takes only an index as a source; write `{name} @ URL` in dependencies")
        sources[str(canonicalize_name(name))] = named[source["index"]]
    return UvTable(
        indexes=(*indexes, *(Index(_address(url, folder)) for url in urls)),
        sources=sources,
        find_links=tuple(_address(url, folder) for url in listed("find-links")),
        day=datetime.date.fromisoformat(str(table["exclude-newer"])[:10]) if "exclude-newer" in table else None,
        overrides=tuple(str(Requirement(text)) for text in listed("override-dependencies")),
        constraints=tuple(str(Requirement(text)) for text in listed("constraint-dependencies")),
        passed_on={key: table[key] for key in _PASSED_ON if key in table},
    )


def _address(text: str, folder: Path) -> str:
    if re.match(r"(https?|file)://\S+$", text):
        return text
    if not (folder / text).is_dir():
        raise UsageError(f"An index is an http(s) address or a folder, and {text!r} is neither.")
    return (folder / text).resolve().as_uri()


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}
    return [*old, *new] if isinstance(old, list) and isinstance(new, list) else new


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, default=str, ensure_ascii=False)

"""Which package index the user's uv or pip is set up for."""

import configparser
import os
import re
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lab.support.errors import MachineFault


@dataclass(frozen=True)
class Index:
    """One package index."""

    url: str | None
    """None is PyPI."""
    name: str | None = None

    @property
    def credentials(self) -> tuple[str, str] | None:
        """uv takes a named index's credentials from variables."""
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", self.name or "").upper()
        password = os.environ.get(f"{prefix}_PASSWORD")
        return (os.environ.get(f"{prefix}_USERNAME", ""), password) if password else None

    def serves(self, url: str) -> bool:
        """Whether its credentials may go to this address. Another port or plain HTTP may be someone else."""
        own, other = urlsplit(self.url or ""), urlsplit(url)
        return (own.scheme, own.netloc.rpartition("@")[2]) == (other.scheme, other.netloc.rpartition("@")[2])


@dataclass(frozen=True)
class IndexSettings:
    """The package indexes that the user has set up for uv or pip."""

    indexes: tuple[Index, ...]
    """In uv's order: the first that has a package supplies all its versions."""
    from_pip: str | None
    """pip's index, where uv has none of its own and must be told."""


def index_settings() -> IndexSettings:
    extra = [_named(entry) for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for entry in _words(name)]
    default = [_named(entry) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL") for entry in _words(name)]
    for config in _uv_configs():
        for table in (config.get("pip", {}), config):
            for entry in table.get("index", []):
                if not entry.get("explicit"):
                    (default if entry.get("default") else extra).append(Index(entry["url"], entry.get("name")))
            extra += map(Index, table.get("extra-index-url", []))
            default += [Index(table["index-url"])] if "index-url" in table else []
    # pip's extra indexes are left out: pip pools them, while uv would let one hide the main index.
    from_pip = None if default else _pip_index()
    return IndexSettings((*extra, default[0] if default else Index(from_pip)), from_pip)


def _words(variable: str) -> list[str]:
    return os.environ.get(variable, "").split()


def _named(entry: str) -> Index:
    named = re.fullmatch(r"([\w.-]+)=(.+)", entry)
    return Index(named[2], named[1]) if named else Index(entry)


def _config_folders() -> list[Path]:
    """The folders that may hold a uv.toml. Settings in an earlier one win."""
    user = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(folder) for folder in (user, *system, "/etc")]


def _uv_configs() -> list[dict[str, Any]]:
    configs = []
    for file in (folder / "uv" / "uv.toml" for folder in _config_folders()):
        if file.is_file() and not os.environ.get("UV_NO_CONFIG"):
            try:
                configs.append(tomllib.loads(file.read_text()))
            except ValueError as error:
                raise MachineFault(f"uv's settings in {file} cannot be read: {error}") from None
    return configs


def _pip_index() -> str | None:
    if url := os.environ.get("PIP_INDEX_URL"):
        return url
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return None
    user, *system = (folder / "pip" / "pip.conf" for folder in _config_folders())
    files = [
        *system,
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        user,
        Path(sys.prefix, "pip.conf"),
    ]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([*files, chosen])
    except configparser.Error as error:
        raise MachineFault(f"pip's settings cannot be read: {error}") from None
    urls = (
        parser.get(section, key, fallback=None)
        for section in ("install", "global")
        for key in ("index-url", "index_url")
    )
    return next(filter(None, urls), None)

"""Keeps ModelScope's clients from downloading weights that will not be read, and from listing them as cached."""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote_plus

from ...settings import SETTINGS
from ...wrapping import replace, wrap
from .remote_files import WEIGHTS, Get, RemoteFile, stand_in_for
from .skipping import is_skipped, is_skipped_on_disk

Call = Callable[..., Any]


def adapt(file_download: Any) -> None:
    # Since 1.38 this module leaves the work to the package modelscope_hub.
    if SETTINGS.weights != "real" and hasattr(file_download, "download_file"):
        wrap(file_download, "download_file", _download)


def adapt_client(module: Any) -> None:
    is_cached = module.DownloadManager._cache_hit

    def without_hashing_weights(target: Any, checksum: str | None, *args: Any, **kwargs: Any) -> Any:
        is_unread = WEIGHTS.fullmatch(target.name) and target.exists() and is_skipped_on_disk(str(target))
        return is_cached(target, None if is_unread else checksum, *args, **kwargs)

    if SETTINGS.weights != "real":
        replace(module.DownloadManager, "_cache_hit", staticmethod(without_hashing_weights))
        wrap(module.DownloadManager, "download_file", _catch_outline)
        wrap(module.DownloadManager, "_download_with_resume", _transfer)


def _download(
    original: Call, /, url: str, file_meta: Any, scratch: str, cache: Any, headers: Any, cookies: Any,
    *args: Any, **kwargs: Any,
) -> Any:  # fmt: skip
    def get(path: str, more: Mapping[str, str]) -> Any:
        other = re.sub(r"(?<=FilePath=)[^&]*", quote_plus(path), url)
        options = {"headers": {**(headers or {}), **more}, "cookies": cookies, "timeout": 60}
        return sys.modules["requests"].get(other, stream=True, **options)

    target = os.path.join(cache.get_root_location(), file_meta["Path"])
    if "/models/" in url and _is_stood_in_for(file_meta["Path"], target, get):
        return target
    return original(url, file_meta, scratch, cache, headers, cookies, *args, **kwargs)


class _Outlined(Exception):
    """Leaves the client's download before it compares the file with its checksum."""


def _catch_outline(original: Call, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except _Outlined as outlined:
        return outlined.args[0]


def _transfer(
    original: Call, /, manager: Any, repository: str, kind: str, path: str, revision: str, target: Any, **kwargs: Any
) -> Any:
    def get(path: str, more: Mapping[str, str]) -> Any:
        return manager._client.download_stream(repository, kind, path, revision, headers=dict(more))

    if kind in ("model", "models") and _is_stood_in_for(path, str(target), get):
        raise _Outlined(target)
    return original(manager, repository, kind, path, revision, target, **kwargs)


def _is_stood_in_for(path: str, target: str, get: Callable[[str, Mapping[str, str]], Any]) -> bool:
    folder, name = posixpath.split(path)

    def open_file(other: str) -> RemoteFile:
        get_it = partial(get, posixpath.join(folder, other))
        return RemoteFile(other, _size(get_it), get_it)

    def content_of(other: str) -> bytes:
        return open_file(other).readall()

    if not WEIGHTS.fullmatch(name) or not is_skipped(name, lambda other: open_file(other).size, content_of):
        return False
    return stand_in_for(open_file(name), target, is_wanted=False)


def _size(get: Get) -> int:
    """0 for a file that is not there. The newer client raises an error for that."""
    try:
        with get({"Range": "bytes=0-0"}) as response:
            if response.status_code == 404:
                return 0
            response.raise_for_status()
            return int((response.headers.get("Content-Range") or response.headers["Content-Length"]).rpartition("/")[2])
    except Exception as error:
        if type(error).__name__ != "NotExistError":
            raise
        return 0

"""Keeps huggingface_hub from downloading weights that will not be read.

Everything else is downloaded as usual, so the user's cache gets only what is true, such as a config and a tokenizer.
"""

from __future__ import annotations

import os
import posixpath
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...reporting.own_errors import forwards_a_call
from ...settings import SETTINGS
from ...wrapping import wrap
from .remote_files import WEIGHTS, RemoteFile, stand_in_for
from .skipping import is_skipped
from .uploads import as_if_created

Call = Callable[..., Any]

_is_in_a_snapshot = ContextVar("is_in_a_snapshot", default=False)


def adapt_downloads(file_download: Any) -> None:
    if SETTINGS.weights != "real":
        wrap(file_download, "hf_hub_download", _download)
    wrap(file_download, "hf_hub_download", as_if_created)


def adapt_snapshots(snapshot_download: Any) -> None:
    def download(original: Call, /, *args: Any, **kwargs: Any) -> Any:
        earlier = _is_in_a_snapshot.set(True)
        try:
            return original(*args, **kwargs)
        finally:
            _is_in_a_snapshot.reset(earlier)

    wrap(snapshot_download, "hf_hub_download", download)


@dataclass(frozen=True)
class _Folder:
    """A folder of a repository, at one revision."""

    repository: str
    path: str
    revision: str | None
    endpoint: str | None
    token: Any

    def url_of(self, name: str) -> str:
        endpoint = {"endpoint": self.endpoint} if self.endpoint else {}
        path = posixpath.join(self.path, name)
        return str(_client().hf_hub_url(self.repository, path, revision=self.revision, **endpoint))

    @cache  # noqa: B019
    def describe(self, name: str) -> Any:
        return _client().get_hf_file_metadata(self.url_of(name), token=self.token)

    def size_of(self, name: str) -> int:
        try:
            return int(self.describe(name).size or 0)
        except Exception as error:
            if _status_of(error) != 404:
                raise
            return 0

    def content_of(self, name: str) -> bytes:
        return self.open(name).read_at(0, self.size_of(name))

    def open(self, name: str) -> RemoteFile:
        url, location = self.url_of(name), self.describe(name).location
        # A large file lies on another host, whose signed address needs no token.
        is_the_hub = urlsplit(url).netloc == urlsplit(location).netloc
        headers = _utilities().build_hf_headers(token=self.token if is_the_hub else False)
        title = posixpath.join(self.repository, self.path, name)
        return RemoteFile(title, self.size_of(name), partial(_get, location, headers))


def _status_of(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _client() -> Any:
    return sys.modules["huggingface_hub.file_download"]


def _utilities() -> Any:
    return import_module("huggingface_hub.utils")


def _get(url: str, headers: Mapping[str, str], more: Mapping[str, str]) -> Any:
    session, options = _utilities().get_session(), {"headers": {**headers, **more}, "timeout": 60}
    # The client was built on requests before 1.0, and on httpx since.
    if callable(session.stream):
        return session.stream("GET", url, follow_redirects=True, **options)
    return session.get(url, stream=True, **options)


def _download(original: Call, /, repo_id: Any, filename: Any, **options: Any) -> Any:
    download = partial(original, repo_id, filename, **options)
    is_of_a_model = options.get("repo_type") in (None, "model") and WEIGHTS.fullmatch(str(filename))
    if not is_of_a_model or options.get("dry_run") or options.get("local_files_only"):
        return download()
    path = posixpath.join(options.get("subfolder") or "", filename)
    asked = options.get("revision") or "main"
    revision = getattr(asked, "resolved", asked)
    headers = {key.lower(): value for key, value in (options.get("headers") or {}).items()}
    token = headers.get("authorization", "").partition(" ")[2] or options.get("token", options.get("use_auth_token"))
    folder, name = _Folder(repo_id, posixpath.dirname(path), revision, options.get("endpoint"), token), Path(path).name
    try:
        found = folder.describe(name)
        is_downloaded = not found.commit_hash or not is_skipped(name, folder.size_of, folder.content_of)
    except Exception as error:
        return _after_a_failed_request(download, error)
    if is_downloaded or ".." in path.split("/") or not found.commit_hash.isalnum():
        return download()
    cache = options.get("cache_dir") or import_module("huggingface_hub.constants").HF_HUB_CACHE
    storage = Path(cache).expanduser().resolve() / _client().repo_folder_name(repo_id=repo_id, repo_type="model")
    local = options.get("local_dir")
    target = str((Path(local).expanduser().resolve() if local else storage / "snapshots" / found.commit_hash) / path)
    is_there = os.path.isfile(target) and os.path.getsize(target) == found.size
    if not is_there and not stand_in_for(folder.open(name), target, is_wanted=not _is_in_a_snapshot.get()):
        return download()
    if not local:
        _client()._cache_commit_hash_for_specific_revision(str(storage), revision, found.commit_hash)
    return target


@forwards_a_call
def _after_a_failed_request(download: Call, error: Exception) -> Any:
    """The client raises its own error, or falls back on its cache. A second try must not start a large download."""
    is_final = _status_of(error) in (401, 403, 404) or isinstance(error, ValueError)
    return download() if is_final else download(local_files_only=True, force_download=False)

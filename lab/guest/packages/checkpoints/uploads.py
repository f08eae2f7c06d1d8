"""Keeps a run that lacks values from changing anything on a hub. The job goes on as if its upload had worked."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from importlib import import_module
from typing import Any

from ...reporting import unchecked, unsupported
from ...wrapping import before, wrap
from .private_files import lacks_values

Call = Callable[..., Any]
_COMMITS = ("create_commit", "upload_file", "upload_folder")
_OTHER_CHANGES = (
    *("create_repo", "create_branch", "create_tag", "delete_repo", "delete_branch", "delete_tag", "move_repo"),
    *("upload_large_folder", "preupload_lfs_files", "super_squash_history", "update_repo_settings"),
    *("update_repo_visibility", "create_bucket", "batch_bucket_files"),
)
_NO_COMMIT = "0" * 40

_created: set[str] = set()


def adapt(hf_api: Any) -> None:
    for name in (*_COMMITS, *_OTHER_CHANGES):
        if hasattr(hf_api.HfApi, name):
            wrap(hf_api.HfApi, name, partial(_pretend, hf_api, name))
            # The module's functions are the bound methods of one client.
            if hasattr(hf_api, name):
                setattr(hf_api, name, getattr(hf_api.api, name))


def adapt_modelscope(api: Any) -> None:
    def refuse(*args: object, **kwargs: object) -> None:
        if lacks_values():
            unsupported("the job uploads to ModelScope, which a run without values must not; turn the upload off")

    for name in ("push_model", "upload_file", "upload_folder", "create_commit"):
        if hasattr(api.HubApi, name):
            before(api.HubApi, name, refuse)


def as_if_created(download: Call, /, repo_id: Any, filename: Any, **options: Any) -> Any:
    """Before an upload, libraries look for the repository's model card, and expect at worst that it has none."""
    if repo_id not in _created:
        return download(repo_id, filename, **options)
    utilities = import_module("huggingface_hub.utils")
    try:
        return download(repo_id, filename, **options)
    except (utilities.RepositoryNotFoundError, utilities.RevisionNotFoundError):
        raise utilities.LocalEntryNotFoundError(f"{repo_id} has no file {filename}") from None


def _pretend(hf_api: Any, name: str, original: Call, /, client: Any, *args: Any, **kwargs: Any) -> Any:
    if not lacks_values():
        return original(client, *args, **kwargs)
    unchecked("Nothing was uploaded to the Hub, since the job's tensors had no values.")
    repository = kwargs.get("repo_id") or next(iter(args), "")
    # The Hub would put the user's name in front.
    repository = repository if "/" in repository else f"user/{repository}"
    if name == "create_repo":
        _created.add(repository)
        return hf_api.RepoUrl(f"{client.endpoint}/{repository}", endpoint=client.endpoint)
    if name not in _COMMITS:
        return None
    fields = {"commit_url": f"{client.endpoint}/{repository}/commit/{_NO_COMMIT}", "oid": _NO_COMMIT}
    fields |= {"commit_message": kwargs.get("commit_message") or "", "commit_description": ""}
    if "_endpoint" in inspect.signature(hf_api.CommitInfo.__init__).parameters:
        fields["_endpoint"] = client.endpoint
    commit = hf_api.CommitInfo(**fields)
    if not kwargs.get("run_as_future"):
        return commit
    future: Future[Any] = Future()
    future.set_result(commit)
    return future

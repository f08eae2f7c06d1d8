"""A git repository, the user's own or a mirror in the cache. The user's is only ever read."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lab.support.cache import cached_folder, content_key, only_builder
from lab.support.errors import CannotTest, MachineFault, UsageError
from lab.support.progress import Progress

_REMOTE = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")
# Set when the lab runs under a git hook or `git bisect run`, and they would point every call at that checkout.
_GITS_OWN = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_GONE_COMMIT = re.compile(r"did not contain|not our ref|unadvertised object|[Nn]o url found|not found")


def git(folder: Path | str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    variables = {name: value for name, value in os.environ.items() if name not in _GITS_OWN}
    return subprocess.run(
        ["git", "-C", folder, *arguments],
        env={**variables, "GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="surrogateescape",
    )


def git_says(folder: Path | str, *arguments: str | Path) -> str | None:
    """What a git command prints. None if it fails, or git is not there."""
    answer = git(folder, *arguments) if shutil.which("git") else None
    return answer.stdout.strip() if answer and answer.returncode == 0 else None


@dataclass(frozen=True)
class Repository:
    """A git repository whose commits can be checked out and built."""

    source: str
    """An address, or an absolute path."""
    subdirectory: str = ""

    @classmethod
    def at(cls, text: str) -> "Repository":
        if shutil.which("git") is None:
            raise MachineFault("--git needs git, which is not installed.")
        source, _, subdirectory = text.removeprefix("git+").partition("#subdirectory=")
        if _REMOTE.match(source):
            return cls(source, subdirectory)
        path = os.path.abspath(os.path.expanduser(source))
        if (inside := git_says(path, "rev-parse", "--show-prefix")) is None:
            raise UsageError(f"--git takes a repository's address or folder, and {source} is neither.")
        return cls(git_says(path, "rev-parse", "--show-toplevel") or path, subdirectory or inside)

    @property
    def is_local(self) -> bool:
        return not _REMOTE.match(self.source)

    @property
    def origin(self) -> str:
        return (git_says(self.source, "remote", "get-url", "origin") if self.is_local else None) or self.source

    def folder(self, progress: Progress, *, needs: str | None = None) -> Path:
        """A mirror is brought up to date, unless it has the commit that is needed."""
        if self.is_local:
            if not os.path.isdir(self.source):
                raise UsageError(f"This machine has no {self.source}. For a cluster, give --git an address.")
            return Path(self.source)
        cloned = []

        def clone(folder: Path) -> None:
            progress.stage(f"Cloning {self.source}")
            cloned.append(_reached(git(folder, "clone", "--bare", "--", self.source, "."), self.source))

        key = content_key(self.source)
        with cached_folder("repositories", key, clone, progress) as folder, only_builder("fetches", key, progress):
            if not cloned and not (needs and git_says(folder, "cat-file", "-t", needs)):
                progress.stage(f"Fetching {self.source}")
                _reached(git(folder, "fetch", "--force", "--tags", "origin", "refs/heads/*:refs/heads/*"), self.source)
            return folder

    def check_out(self, commit: str, target: Path, progress: Progress) -> Path:
        """A new clone, so that nothing of another commit's build is in it. Returns the project's folder."""
        folder = self.folder(progress, needs=commit)
        _reached(git(".", "clone", "--shared", "--no-checkout", "--", folder, target), self.source)
        _reached(git(target, "checkout", "--detach", commit), self.source)
        # Submodules' addresses may be relative to it.
        git(target, "remote", "set-url", "origin", self.origin)
        if (target / ".gitmodules").exists():
            self._add_submodules(folder, target)
        return target / self.subdirectory

    def _add_submodules(self, folder: Path, target: Path) -> None:
        is_on_disk = self.is_local or self.source.startswith("file:")
        permission = ["-c", "protocol.file.allow=always"] if is_on_disk else []
        update = [*permission, "submodule", "update", "--init", "--recursive"]
        # The user's own clones of them save a download, if they have the commit.
        modules = Path(git_says(folder, "rev-parse", "--absolute-git-dir") or folder, "modules")
        listed = git_says(target, "config", "--file=.gitmodules", "--name-only", "--get-regexp", r"\.url$") or ""
        for key in listed.splitlines():
            if (own := modules / key.removeprefix("submodule.").removesuffix(".url")).is_dir():
                git(target, "config", key, own)
        if git(target, *update).returncode:
            git(target, "submodule", "sync", "--recursive")
            answer = git(target, *update)
            if answer.returncode and _GONE_COMMIT.search(answer.stderr):
                raise CannotTest("a submodule of this commit can no longer be had")
            _reached(answer, "a submodule")


def _reached(answer: subprocess.CompletedProcess[str], what: str) -> bool:
    if answer.returncode:
        said = next((line for line in answer.stderr.splitlines() if line.startswith("fatal")), answer.stderr.strip())
        raise MachineFault(f"git could not get {what}: {said}")
    return True

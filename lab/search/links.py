"""Links into a package's repository."""

import os
import re
import subprocess
from contextlib import suppress

from lab.environments.compiled import GITHUB
from lab.support.cache import content_key, recall, remember

# The tags only serve a link, so the search waits no longer than this for them.
TAGS_SECONDS = 3
REMEMBERED_SECONDS = 24 * 3600


def tags_of(repository: str, package: str, versions: list[str], notes: list[str]) -> list[str]:
    key = content_key(repository, versions)
    if (known := recall("tags", key)) is None:
        remember("tags", key, known := _tags_in(repository), seconds=REMEMBERED_SECONDS)
    tags = [_tag_of(version, package, known) for version in versions]
    if not set(tags) <= set(known):
        notes.append("The repository did not show its tags, so the link guesses their names.")
    return tags


def comparison_link(repository: str, *refs: str) -> str:
    return f"{_pages_of(repository)}/compare/{'...'.join(refs)}"


def commit_link(repository: str, commit: str) -> str:
    return f"{_pages_of(repository)}/commit/{commit}"


def _pages_of(repository: str) -> str:
    return repository.removesuffix(".git") + ("/-" if "gitlab" in repository else "")


def _tag_of(version: str, package: str, known: list[str]) -> str:
    spellings = [f"v{version}", version, f"{package}-{version}", f"{package}-v{version}", f"{package}=={version}"]
    ending = re.compile(rf".*[^\d.]{re.escape(version)}")
    return next((tag for tag in (*spellings, *filter(ending.fullmatch, known)) if tag in known), spellings[0])


def _tags_in(repository: str) -> list[str]:
    address = repository.replace(GITHUB, os.environ.get("LAB_GITHUB_URL", GITHUB))
    with suppress(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run(
            ["git", "-c", "credential.helper=", "ls-remote", "--tags", "--refs", address],
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "true"},
            capture_output=True,
            errors="replace",
            timeout=TAGS_SECONDS,
        )
        return re.findall(r"refs/tags/(\S+)", answer.stdout)
    return []

"""The ranges that `--git` searches: first parents, and then the branch that a merge brought in."""

import re
from collections.abc import Iterator
from dataclasses import replace

from lab.environments.repositories import Repository, git_says
from lab.model.options import Commit, RunOptions
from lab.model.packages import group_of, members
from lab.results.searches import CommitFacts
from lab.search.links import commit_link
from lab.search.search_range import SearchRange
from lab.support.errors import UsageError, suggestion
from lab.support.progress import Progress


class History:
    """A repository's commits, as ranges to search."""

    def __init__(self, source: str, package: str, progress: Progress) -> None:
        self._repository, self._package = Repository.at(source), package
        self._folder = self._repository.folder(progress)

    @property
    def home(self) -> str | None:
        """The repository's web page, if it is on a site whose links are known."""
        found = re.search(r"\b(git(?:hub|lab)\.com)[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", self._repository.origin)
        return f"https://{found[1]}/{found[2]}" if found else None

    def range_between(self, first: str, second: str) -> SearchRange:
        ends = [self._commit_named(first), self._commit_named(second)]
        if ends[0] == ends[1]:
            raise UsageError(f"{first} and {second} are the same commit. Name two different ones.")
        for old, new in (ends, ends[::-1]):
            if self._git("merge-base", "--is-ancestor", old, new) is not None:
                descendants = set(self._list("--ancestry-path", f"{old}..{new}"))
                chain = [commit for commit in self._list("--first-parent", f"{old}..{new}") if commit in descendants]
                return replace(self._range([old, *chain]), starts_at_newest=old == ends[1])
        shared = self._git("merge-base", *ends)
        advice = f" They part at {shared[:12]}: search from there to one of them." if shared else ""
        if self._git("rev-parse", "--is-shallow-repository") == "true":
            advice = " This clone is shallow; `git fetch --unshallow` brings its history."
        raise UsageError(f"Neither of {first} and {second} is an ancestor of the other.{advice}")

    def branches_merged(self, before: str, merge: str) -> Iterator[SearchRange]:
        """The branches that a merge brought in, each with the commit that it started from."""
        for parent in (self._git("rev-parse", f"{merge}^@") or "").split():
            chain = self._list("--first-parent", f"{before}..{parent}")
            if chain and (start := self._git("rev-parse", "--verify", f"{chain[0]}^")):
                yield self._range([start, *chain])

    def facts_of(self, commit: str, home: str | None) -> CommitFacts:
        date, _, subject = (self._git("show", "--no-patch", "--format=%cs %s", commit) or "").partition(" ")
        return CommitFacts(id=commit, subject=subject, date=date, link=home and commit_link(home, commit))

    def _range(self, commits: list[str]) -> SearchRange:
        def options_at(commit: str, options: RunOptions) -> RunOptions:
            repository = self._repository
            return replace(options, commit=Commit(repository.source, repository.subdirectory, commit, self._package))

        return SearchRange(self._package, commits, options_at, members(group_of(self._package)))

    def _commit_named(self, name: str) -> str:
        spellings = [name, f"v{name}", f"origin/{name}"]
        if name == "latest":
            spellings.append("HEAD")
        for spelling in spellings:
            if commit := self._git("rev-parse", "--verify", "--end-of-options", f"{spelling}^{{commit}}"):
                return commit
        refs = (self._git("for-each-ref", "--format=%(refname:short)", "refs/tags", "refs/heads") or "").split()
        hint = suggestion(name, refs)
        raise UsageError(
            f"The repository has no tag, branch or commit {name}. {hint if len(hint) < 300 else ''}".strip()
        )

    def _list(self, *arguments: str) -> list[str]:
        return (self._git("rev-list", "--reverse", *arguments) or "").split()

    def _git(self, *arguments: str) -> str | None:
        return git_says(self._folder, *arguments)

"""The range that a bisect searches: a package's releases between two ends."""

from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from lab.environments.wanted import LATEST
from lab.model.packages import group_of, members
from lab.search.search_range import SearchRange
from lab.support.errors import UsageError

if TYPE_CHECKING:
    from lab.environments.index import PackageIndex


def package_name(text: str) -> str:
    try:
        return canonicalize_name(text, validate=True)
    except InvalidName:
        raise UsageError(f"{text!r} is not a package's name. Give the name alone, and then two versions.") from None


def releases_between(index: "PackageIndex", package: str, first: str, second: str) -> SearchRange:
    index.fetch(members(group_of(package)))
    ends = [release_named(index, members(package)[0], text) for text in (first, second)]
    if ends[0] == ends[1]:
        raise UsageError(f"Both ends are {package} {ends[0]}. Name two different releases.")
    # One member of a group stands for all, except in the years before they were a group.
    if all(index.release(name, str(end)) for name in members(group_of(package)) for end in ends):
        package = group_of(package)
    for name in members(package):
        for end in ends:
            index.require(name, str(end))
    with_prereleases = any(end.is_prerelease for end in ends)
    together = [
        releases
        for release in index.releases(members(package)[0])
        if min(ends) <= release.version <= max(ends) and (with_prereleases or not release.version.is_prerelease)
        # One index can hold builds for several CUDA versions.
        if release.version.local in (ends[0].local, ends[1].local)
        if all(releases := [index.release(name, str(release.version)) for name in members(package)])
    ]
    return SearchRange(
        title=package,
        options_at=lambda version, options: replace(options, probed=(f"{package}=={version}",)),
        suspects=members(package),
        versions=[str(releases[0].version) for releases in together if releases[0]],
        yanked=frozenset(place for place, releases in enumerate(together) if any(r and r.yanked for r in releases)),
        starts_at_newest=ends[0] > ends[1],
    )


def release_named(index: "PackageIndex", package: str, text: str) -> Version:
    if text.lower() == LATEST:
        return index.latest(package).version
    index.require(package, text)
    release = index.release(package, text)
    assert release is not None
    return release.version

"""`lab bisect`: which release broke or fixed it."""

from collections.abc import Iterator

from lab.environments.groups import group_of, members
from lab.environments.resolution import Resolver
from lab.errors import UsageError
from lab.options import RunOptions, SearchOptions
from lab.progress import Progress
from lab.repro import Repro, shipped_repros
from lab.results.folder import draft_folder
from lab.results.searches import Bisection, Change
from lab.search.answers import answer_of
from lab.search.boundaries import Boundary, boundaries, decided, recommended
from lab.search.confirming import confirm, moved_packages
from lab.search.links import comparison_link
from lab.search.probing import Prober, shared_notes
from lab.search.releases import Releases, package_name, releases_between
from lab.search.walking import Walk


def bisect(
    package: str, ends: tuple[str, str], repro: Repro | None, options: RunOptions, search: SearchOptions,
    progress: Progress, *, scan: bool = False,
) -> Iterator[tuple[Repro, Bisection]]:  # fmt: skip
    """A search for each repro."""
    package, resolver = package_name(package), Resolver()
    for each in [repro] if repro else _suspecting(package):
        with draft_folder() as draft, Prober(each, options, search, resolver, draft) as prober:
            progress.stage(f"Listing the releases of {package}")
            line = releases_between(resolver.index_for(prober.job.wanted), package, *ends)
            if prober.job.wanted.without & set(line.distributions):
                raise UsageError(f"--without leaves {package} out, so its releases cannot be searched.")
            found = _search(line, prober, scan, progress)
            found = prober.publish(found)
        yield each, found


def _suspecting(package: str) -> list[Repro]:
    repros = [repro for repro in shipped_repros() if group_of(package) in map(group_of, repro.lab.suspects)]
    if not repros:
        raise UsageError(f"No repro that comes with the lab suspects {package}. Name your script with --repro.")
    return repros


def _search(line: Releases, prober: Prober, scan: bool, progress: Progress) -> Bisection:
    walk = Walk(line, prober, progress)
    walk.finish(scan=scan)
    changes = [_change(boundary, walk, prober, progress) for boundary in boundaries(walk.verdicts)]
    probes = [walk.probes[place] for place in sorted(walk.probes)]
    found = Bisection(
        **prober.common_facts(probes),
        package=line.package,
        versions=tuple(line.versions),
        changes=tuple(changes),
        probes=tuple(walk.same.record(walk.probes[at], yanked=at in line.yanked) for at in sorted(walk.probes)),
        failure=walk.same.seen,
        notes=(*dict.fromkeys(walk.notes), *shared_notes(probes)),
    )
    return concluded(found)


def concluded(search: Bisection) -> Bisection:
    """With all that follows from its probes and changes."""
    probes = {probe.version: probe for probe in search.probes}
    verdicts = [probes[version].verdict if version in probes else None for version in search.versions]
    yanked = {place for place, version in enumerate(search.versions) if version in probes and probes[version].yanked}
    place = recommended(verdicts, yanked) if search.changes else None
    pin = None if place is None else " ".join(f"{name}=={search.versions[place]}" for name in members(search.package))
    outcome = "changed" if search.changes else "unchanged" if len(decided(verdicts)) > 1 else "unknown"
    search = search.model_copy(update={"outcome": outcome, "pin": pin, "scanned": None not in verdicts})
    return search.model_copy(update={"answer": answer_of(search)})


def _change(boundary: Boundary, walk: Walk, prober: Prober, progress: Progress) -> Change:
    line, old, new = walk.line, walk.probes[boundary.before], walk.probes[boundary.after]
    confirmation = confirm(*walk.sides_of(boundary), line.distributions, prober, walk.same, progress)
    versions = [line.versions[boundary.before], line.versions[boundary.after]]
    repositories = {**old.result.repositories, **new.result.repositories}
    repository = next(filter(None, map(repositories.get, line.distributions)), None)
    link = repository and comparison_link(repository, line.package, versions, walk.notes)
    return Change(
        direction="fixed" if boundary.is_fix else "broke",
        before=versions[0],
        after=versions[1],
        between=tuple(line.versions[place] for place in boundary.between),
        confirmed=confirmation.confirmed,
        moved=moved_packages(old, new, line.distributions),
        swaps=tuple(map(walk.same.record, confirmation.swaps)),
        repository=repository,
        link=link,
    )

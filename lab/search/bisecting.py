"""`lab bisect`: which release broke or fixed it."""

from collections.abc import Iterator

from lab.environments.groups import group_of
from lab.environments.resolution import Resolver
from lab.errors import UsageError
from lab.options import RunOptions, SearchOptions
from lab.progress import Progress
from lab.repro import Repro, shipped_repros
from lab.results.folder import draft_folder, publish_search
from lab.results.searches import Bisection, Change, Probe
from lab.search.answers import answer_of
from lab.search.boundaries import Boundary, boundaries, decided, recommended
from lab.search.confirming import confirm, moved_packages
from lab.search.links import comparison_link, tags_of
from lab.search.probing import Probed, Prober
from lab.search.releases import Releases, package_name, releases_between
from lab.search.walking import Walk


def bisect(
    package: str, ends: tuple[str, str], repro: Repro | None, options: RunOptions, search: SearchOptions,
    progress: Progress, *, scan: bool = False,
) -> Iterator[tuple[Repro, Bisection]]:  # fmt: skip
    """A search for each repro."""
    package, resolver = package_name(package), Resolver()
    progress.stage(f"Listing the releases of {package}")
    line = releases_between(resolver.index, package, *ends)
    for each in [repro] if repro else _suspecting(package):
        with draft_folder() as draft, Prober(each, options, search, resolver, draft) as prober:
            if prober.job.wanted.without & set(line.distributions):
                raise UsageError(f"--without leaves {package} out, so its releases cannot be searched.")
            found = _search(line, prober, scan, progress)
            found = publish_search(draft, found, f"bisect-{each.name}", prober.job.secrets)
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
    span, pin = decided(walk.verdicts), recommended(walk.verdicts, line.yanked)
    probes = [walk.probes[place] for place in sorted(walk.probes)]
    found = Bisection(
        **prober.common_facts(probes),
        package=line.package,
        versions=tuple(line.versions),
        scanned=None not in walk.verdicts,
        outcome="changed" if changes else "unchanged" if len(span) > 1 else "unknown",
        changes=tuple(changes),
        probes=tuple(_probe(walk.probes[place], walk, place in line.yanked) for place in sorted(walk.probes)),
        pin=None if pin is None or not changes else " ".join(f"{d}=={line.versions[pin]}" for d in line.distributions),
        failure=walk.same.first,
        notes=(*walk.notes, *_shared_notes(probes)),
        answer="",
    )
    return found.model_copy(update={"answer": answer_of(found)})


def _change(boundary: Boundary, walk: Walk, prober: Prober, progress: Progress) -> Change:
    line, old, new = walk.line, walk.probes[boundary.before], walk.probes[boundary.after]
    confirmation = confirm(*walk.sides_of(boundary), line.distributions, prober, walk.same, progress)
    versions = [line.versions[boundary.before], line.versions[boundary.after]]
    repositories = {**old.result.repositories, **new.result.repositories}
    repository = next(filter(None, map(repositories.get, line.distributions)), None)
    return Change(
        direction="fixed" if boundary.is_fix else "broke",
        before=versions[0],
        after=versions[1],
        between=tuple(line.versions[place] for place in boundary.between),
        confirmed=confirmation.confirmed,
        moved=moved_packages(old, new, line.distributions),
        swaps=tuple(_probe(swap, walk) for swap in confirmation.swaps),
        repository=repository,
        link=repository and comparison_link(repository, *tags_of(repository, line.package, versions)),
    )


def _probe(probed: Probed, walk: Walk, yanked: bool = False) -> Probe:
    verdict, reason = walk.same.judge(probed.result)
    return Probe(
        version=probed.trial.name,
        verdict=verdict,
        reason=reason,
        evidence=probed.result.evidence,
        yanked=yanked,
        reused=probed.reused,
        forked=probed.result.forked,
        folder=probed.folder,
    )


def _shared_notes(probes: list[Probed]) -> list[str]:
    """Those of every probe that ran. The others stay with their probes."""
    notes = [probed.result.notes for probed in probes if probed.result.evidence]
    return [note for note in notes[0] if all(note in others for others in notes)] if notes else []

"""`lab matrix`: every combination of some versions and variables."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import TYPE_CHECKING

from lab.environments.resolution import Resolver
from lab.model.options import VARIABLE_NAME, RunOptions, SearchOptions
from lab.model.packages import members
from lab.model.repro import Repro
from lab.results.folder import draft_folder
from lab.results.searches import Cell, Matrix
from lab.search.answers import with_matrix_answer
from lab.search.prober import Prober, Trial
from lab.search.releases import package_name, release_named
from lab.search.tracked_failure import TrackedFailure
from lab.support.errors import UsageError
from lab.support.progress import Progress

if TYPE_CHECKING:
    from lab.environments.index import PackageIndex

# At a minute for each cell, this many take over four hours.
MOST_CELLS = 256


@dataclass(frozen=True)
class Axis:
    """A package or a variable, with the values that a matrix tries for it."""

    name: str
    values: list[str]
    is_variable: bool


def matrix(texts: list[str], repro: Repro, options: RunOptions, search: SearchOptions, progress: Progress) -> Matrix:
    axes, resolver = _read_axes(texts), Resolver()
    # Any cell may be the answer, so each runs in a fresh process.
    with draft_folder() as draft, Prober(repro, options, replace(search, no_fork=True), resolver, draft) as prober:
        index = resolver.index_for(prober.job.wanted)
        axes = [axis if axis.is_variable else _with_releases(axis, index) for axis in axes]
        choices = [list(zip(axes, values, strict=True)) for values in product(*(axis.values for axis in axes))]
        settings = [
            ({a.name: v for a, v in choice if not a.is_variable}, {a.name: v for a, v in choice if a.is_variable})
            for choice in choices
        ]
        progress.searching(f"{repro.name}: {len(settings)} combinations", ())
        tracked, probes, cells = TrackedFailure(prober.job.expected), [], []
        trials = [_trial(packages, variables, options) for packages, variables in settings]
        for probed in prober.run(trials, progress):
            progress.probed(probed.trial.name, *tracked.judge(probed.result))
            probes.append(probed)
        # Cells are judged after all have run, since the first failure can change what earlier ones count as.
        for (packages, variables), probed in zip(settings, probes, strict=True):
            releases = (index.release(name, version) for axis, version in packages.items() for name in members(axis))
            probe = tracked.record(probed, yanked=any(release and release.yanked for release in releases))
            cells.append(Cell(**dict(probe), packages=packages, variables=variables))
        found = Matrix(**prober.common_facts(probes), failure=tracked.seen, cells=tuple(cells))
        return prober.publish(with_matrix_answer(found))


def _read_axes(texts: list[str]) -> list[Axis]:
    axes = []
    for text in texts:
        is_variable = text.startswith("env:")
        name, sign, listed = text.removeprefix("env:").partition("=" if is_variable else "==")
        values = list(dict.fromkeys(value.strip() for value in listed.rstrip(", ").split(",")))
        if not sign or not (VARIABLE_NAME.fullmatch(name) if is_variable else all(values)):
            raise UsageError(f"An axis is PACKAGE==V1,V2 or env:NAME=A,B, with no spaces; not {text!r}.")
        axes.append(Axis(name if is_variable else package_name(name.strip()), values, is_variable))
    names = [(a.is_variable, name) for a in axes for name in ([a.name] if a.is_variable else members(a.name))]
    if twice := next((name for number, name in enumerate(names) if name in names[:number]), None):
        raise UsageError(f"{twice[1]} is on two axes.")
    if (size := prod(len(axis.values) for axis in axes)) > MOST_CELLS:
        raise UsageError(
            f"This matrix has {size:,} cells, and the limit is {MOST_CELLS}. `lab bisect` needs far fewer."
        )
    return axes


def _with_releases(axis: Axis, index: "PackageIndex") -> Axis:
    versions = {release_named(index, name, text) for name in members(axis.name) for text in axis.values}
    return replace(axis, values=list(map(str, sorted(versions))))


def _trial(packages: dict[str, str], variables: dict[str, str], options: RunOptions) -> Trial:
    probed = tuple(f"{name}=={version}" for name, version in packages.items())
    name = " ".join([*probed, *(f"{name}={value}" for name, value in variables.items())])
    return Trial(name, replace(options, probed=probed, env=options.env.updated(variables)))

"""Where verdicts change along a line of versions. Pure: verdicts in, next probes out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from lab.model.vocabulary import DECISIVE, Verdict

# How long to look for a verdict where none has been found. A range in which nothing installs can have hundreds.
MOST_BLIND_PROBES = 32

Verdicts = Sequence[Verdict | None]
"""Oldest first; None is not probed yet."""


@dataclass(frozen=True)
class Boundary:
    """Two places whose verdicts differ, with no verdict between them."""

    before: int
    after: int
    is_fix: bool

    @property
    def between(self) -> range:
        return range(self.before + 1, self.after)


def decided(verdicts: Verdicts) -> list[int]:
    return [place for place, verdict in enumerate(verdicts) if verdict in DECISIVE]


def boundaries(verdicts: Verdicts) -> list[Boundary]:
    pairs = pairwise(decided(verdicts))
    return [Boundary(old, new, verdicts[new] == "clean") for old, new in pairs if verdicts[old] != verdicts[new]]


def next_probes(verdicts: Verdicts, *, scan: bool = False, yanked: Collection[int] = (), width: int = 1) -> list[int]:
    """The places to probe next, about `width` of them where there is a choice. Empty when the search is over."""
    if scan:
        return [place for place, verdict in enumerate(verdicts) if verdict is None]
    if ends := [place for place in (0, len(verdicts) - 1) if verdicts[place] is None]:
        inner = [place for place in range(1, len(verdicts) - 1) if verdicts[place] is None]
        return ends + _spread(inner, width - len(ends))
    found = boundaries(verdicts)
    if not found:
        return _beyond_the_decided(verdicts, width)
    inside = [place for boundary in found for place in boundary.between if verdicts[place] is None]
    if inside:
        return _spread(inside, width)
    place = _nearest_usable(verdicts, found[-1], yanked)
    return [place] if place is not None and verdicts[place] is None else []


def recommended(verdicts: Verdicts, yanked: Collection[int]) -> int | None:
    """The clean release nearest to the last change, or failing that the newest clean one. Never a yanked one."""
    found = boundaries(verdicts)
    nearest = _nearest_usable(verdicts, found[-1], yanked) if found else None
    clean = [place for place, verdict in enumerate(verdicts) if verdict == "clean" and place not in yanked]
    return nearest if nearest in clean else max(clean, default=None)


def grounds(verdicts: Verdicts, yanked: Collection[int]) -> list[int]:
    """The places that the answer rests on."""
    places = {place for found in boundaries(verdicts) for place in range(found.before, found.after + 1)}
    if not places:
        span = decided(verdicts)
        places = {place for place, verdict in enumerate(verdicts) if verdict} - set(span[1:-1])
    pin = recommended(verdicts, yanked)
    return sorted(places if pin is None else places | {pin})


def _nearest_usable(verdicts: Verdicts, boundary: Boundary, yanked: Collection[int]) -> int | None:
    outward = range(boundary.after, len(verdicts)) if boundary.is_fix else range(boundary.before, -1, -1)
    return next((place for place in outward if place not in yanked and verdicts[place] in (None, *DECISIVE)), None)


def _beyond_the_decided(verdicts: Verdicts, width: int) -> list[int]:
    """All verdicts agree so far, but an end gave none, and the change may lie on that side."""
    span, last = decided(verdicts), len(verdicts) - 1
    outside = [place for place in range(last + 1) if not span or not span[0] <= place <= span[-1]]
    unknown = [place for place in outside if verdicts[place] is None]
    if not unknown or len(outside) - len(unknown) >= MOST_BLIND_PROBES:
        return []
    # Often the end alone is at fault.
    if neighbours := {inner for end, inner in ((0, 1), (last, last - 1)) if end in outside and inner in unknown}:
        return sorted(neighbours)
    # Otherwise a feature came or went somewhere, and the oldest or newest verdict is at that frontier.
    frontier = [run for run in _runs(unknown) if span and (run[-1] + 1 == span[0] or run[0] - 1 == span[-1])]
    return _spread([place for run in frontier for place in run] or unknown, width)


def _runs(places: list[int]) -> list[list[int]]:
    return [[place for _, place in run] for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0])]


def _spread(places: list[int], width: int) -> list[int]:
    """Those that cut the runs of places most evenly."""
    runs = _runs(places)
    cuts = [0] * len(runs)
    for _ in range(min(width, len(places))):
        widest = max(range(len(runs)), key=lambda run: (len(runs[run]) - cuts[run]) / (cuts[run] + 1))
        cuts[widest] += 1
    return [
        run[(len(run) + 1) * cut // (count + 1) - 1]
        for run, count in zip(runs, cuts, strict=True)
        for cut in range(1, count + 1)
    ]

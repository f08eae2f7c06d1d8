"""A search's answer, in one sentence."""

from lab.results.searches import Bisection, Change
from lab.vocabulary import DECISIVE


def answer_of(search: Bisection) -> str:
    name, first, last = search.package, search.versions[0], search.versions[-1]
    decided = [probe for probe in search.probes if probe.verdict in DECISIVE]
    if len(search.changes) == 1:
        return _one_change(name, search.changes[0])
    if search.changes:
        changes = ", ".join(f"{change.direction} {_span(change)}" for change in search.changes)
        return f"{name} changed {len(search.changes)} times: {changes}."
    if not decided:
        newest = search.probes[-1]
        return f"No probe of {name} {first} to {last} gave a verdict. For {newest.version}, {newest.reason}"
    oldest, newest = decided[0], decided[-1]
    if oldest is newest:
        return f"Only {name} {oldest.version} gave a verdict ({oldest.verdict}), so there is nothing to compare."
    where = "in every release that gave a verdict, from {} to {}" if search.scanned and len(decided) > 2 else None
    where = (where or "in both {} and {}").format(oldest.version, newest.version)
    outside = [f"before {oldest.version}"] * (oldest.version != first) + [f"after {newest.version}"] * (
        newest.version != last
    )
    silent = f" No probe {' or '.join(outside)} gave a verdict." if outside else ""
    state = "is clean" if oldest.verdict == "clean" else "shows the failure"
    return f"No change in this range: {name} {state} {where}.{silent}"


def _one_change(name: str, change: Change) -> str:
    if change.confirmed is False:
        return f"It {'was fixed' if change.direction == 'fixed' else 'broke'} between {name} {_ends(change)}, " + (
            f"but not by {name} itself: another package moved with it."
        )
    silent = f" The {len(change.between)} between them gave no verdict." if change.between else ""
    if len(change.between) == 1:
        silent = f" {change.between[0]}, between them, gave no verdict."
    return f"{change.direction.capitalize()} between {name} {_ends(change)}.{silent}"


def _span(change: Change) -> str:
    return f"between {_ends(change)}" if change.between else f"in {change.after}"


def _ends(change: Change) -> str:
    return f"{change.before} and {change.after}"

"""A search's answer, in one sentence."""

from packaging.version import Version

from lab.model.packages import members
from lab.model.vocabulary import DECISIVE
from lab.results.searches import Bisection, Blame, Change, Matrix
from lab.results.summary import short


def answer_of(search: Bisection) -> str:
    runs = len(search.probes) + len(search.other_runs)
    is_sampled = search.confidence is not None and search.has_answer
    return short(_what_changed(search) + _why_blocked(search)) + (
        f" Confidence {search.confidence:.1%}, from {runs} runs." if is_sampled else ""
    )


def blame_answer(blame: Blame) -> str:
    bad, good = blame.probes[:2]
    if (bad.verdict, good.verdict) != ("reproduced", "clean"):
        odd = bad if bad.verdict != "reproduced" else good
        return f"There is nothing to search, since {odd.version} is {odd.verdict}: {odd.reason}"
    if not blame.culprits:
        return "The mixtures of the two locks did not give the verdicts that named the culprits."
    culprits = " and ".join(map(str, blame.culprits))
    verb = "together bring" if len(blame.culprits) > 1 else "brings"
    return f"Of {blame.changed} {'changes' if blame.changed > 1 else 'change'}, {culprits} {verb} it on."


def with_matrix_answer(matrix: Matrix) -> Matrix:
    """A combination of packages is recommended if it is clean with every value of the variables."""
    clean = [cell for cell in matrix.cells if cell.verdict == "clean"]
    usable = [cell for cell in clean if not cell.yanked]
    sound = [cell for cell in usable if all(c in clean for c in matrix.cells if c.packages == cell.packages)]
    best = max(sound or usable, key=lambda cell: list(map(Version, cell.packages.values())), default=None)
    if matrix.has_never_seen_its_report:
        answer = "The reported failure shows with no combination here, so only a real GPU can settle it."
        return matrix.model_copy(update={"answer": answer})
    count, pin = f"{len(clean)} of {len(matrix.cells)} combinations {'is' if len(clean) == 1 else 'are'} clean", None
    if best is None:
        answer = (
            f"{count}, and each has a yanked release."
            if clean
            else f"None of {len(matrix.cells)} combinations is clean."
        )
    elif not best.packages:
        answer = f"{count}: {'; '.join(cell.version for cell in clean)}."
    else:
        pin = " ".join(f"{name}=={version}" for axis, version in best.packages.items() for name in members(axis))
        newest = " with ".join(map(" ".join, best.packages.items()))
        only = "" if sound else f", but only with {' '.join(map('='.join, best.variables.items()))}"
        answer = f"{count}. The newest is {newest}{only}."
    return matrix.model_copy(update={"answer": answer, "pin": pin})


def _what_changed(search: Bisection) -> str:
    name, first, last = search.package, search.versions[0], search.versions[-1]
    decided = [probe for probe in search.probes if probe.verdict in DECISIVE]
    if len(search.changes) == 1:
        return _one_change(name, search.changes[0])
    if search.changes:
        changes = ", ".join(f"{change.direction} {_span(change)}" for change in search.changes)
        return f"{name} changed {len(search.changes)} times: {changes}."
    if not decided:
        why = f" For {search.probes[-1].version}, {search.probes[-1].reason}" if search.probes else ""
        return f"No probe of {name} {first} to {last} gave a verdict.{why}"
    if search.has_never_seen_its_report:
        return f"The reported failure shows with no release of {name} here, so only a real GPU can settle it."
    oldest, newest = decided[0], decided[-1]
    if oldest is newest:
        return f"Only {name} {oldest.version} gave a verdict ({oldest.verdict}), so there is nothing to compare."
    where = f"in both {oldest.version} and {newest.version}"
    if search.scanned and len(decided) > 2:
        where = f"wherever it gave a verdict, from {oldest.version} to {newest.version}"
    sides = (("before", oldest.version, first), ("after", newest.version, last))
    outside = [f"{side} {version}" for side, version, end in sides if version != end]
    silent = f" No probe {' or '.join(outside)} gave a verdict." if outside else ""
    state = "is clean" if oldest.verdict == "clean" else "shows the failure"
    return f"No change in this range: {name} {state} {where}.{silent}"


def _why_blocked(search: Bisection) -> str:
    if not ((probe := search.blocked) and (other := probe.incompatible)):
        return ""
    return (
        f" {other.package} {other.version} needs {other.name}, which {probe.version} lacks, "
        f"so that release can be used only if {other.package} moves too."
    )


def _one_change(name: str, change: Change) -> str:
    if change.becomes:
        return f"{name} crashes up to {change.before}; from {change.after} it is refused with {change.becomes}"
    if change.confirmed is False:
        return f"It {'was fixed' if change.direction == 'fixed' else 'broke'} between {name} {_ends(change)}, " + (
            f"but not by {name} itself: another package moved with it."
        )
    if change.commit:
        return f"{change.direction.capitalize()} by commit {change.after} of {name}: {change.commit.subject}"
    silent = f" The {len(change.between)} between them gave no verdict." if change.between else ""
    if len(change.between) == 1:
        silent = f" {change.between[0]}, between them, gave no verdict."
    return f"{change.direction.capitalize()} between {name} {_ends(change)}.{silent}"


def _span(change: Change) -> str:
    return f"between {_ends(change)}" if change.between else f"in {change.after}"


def _ends(change: Change) -> str:
    return f"{change.before} and {change.after}"

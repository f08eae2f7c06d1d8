"""The sentences on what a verdict does not cover."""

from collections.abc import Iterable

from lab.environments.extensions import WITH_A_REFERENCE
from lab.guest.protocol import HostCodeOnly, IndicesMadeUp, ReferenceUsed, StackFrame, StandInRead, Unchecked
from lab.run.observation import Observation

MOST_PLACES = 6
_HAVING_SOURCE = (*WITH_A_REFERENCE, "DeepSpeed")


def unchecked_in(seen: Observation) -> list[str]:
    output = seen.output
    sentences = [each.text for each in output.all(Unchecked)]
    sentences += [
        f"{each.title}'s compiled kernels did not run: the lab checked their arguments and used its own references."
        + (" `--kernels source` builds and checks them." if each.title in _HAVING_SOURCE else "")
        for each in output.all(ReferenceUsed)
    ]
    sentences += [f"No kernel of {each.title} was checked." for each in output.all(HostCodeOnly)]
    if seen.lacks_values:
        sentences.append("Some tensors had no values. A kernel that took one had only its addresses checked.")
    if readers := [place_of(each.reader) for each in output.all(StandInRead)]:
        sentences.append(f"A made-up number stood in for a missing value at {_listed(readers)}.")
    for is_routing, what in ((True, "Routing was"), (False, "Indices were")):
        made_up = [each for each in output.all(IndicesMadeUp) if each.is_routing == is_routing]
        if operators := [f"{each.operator} at {place_of(each.caller)}" for each in made_up]:
            sentences.append(f"{what} made up for {_listed(operators)}.")
    return list(dict.fromkeys(sentences))


def _listed(places: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(places))
    rest = f" and {len(distinct) - MOST_PLACES:,} more places" if len(distinct) > MOST_PLACES else ""
    return ", ".join(distinct[:MOST_PLACES]) + rest


def place_of(frame: StackFrame) -> str:
    return f"{frame.file.rpartition('-packages/' if '-packages/' in frame.file else '/')[2]}:{frame.line}"

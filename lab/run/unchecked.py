"""The sentences on what a verdict does not cover."""

from collections.abc import Iterable

from lab.guest.protocol import HostCodeOnly, IndicesMadeUp, StandInRead, Unchecked
from lab.run.observation import Observation

MOST_PLACES = 6


def unchecked_in(seen: Observation) -> list[str]:
    output = seen.output
    sentences = [each.text for each in output.all(Unchecked)]
    sentences += [f"{each.title}: host code only; no kernel checked." for each in output.all(HostCodeOnly)]
    if seen.lacks_values:
        sentences.append("Some tensors had no values. A kernel that took one had only its addresses checked.")
    if reads := output.all(StandInRead):
        sentences.append(f"A made-up number stood in for a missing value at {_listed(each.place for each in reads)}.")
    for is_routing, what in ((True, "Routing was"), (False, "Indices were")):
        if made_up := [each for each in output.all(IndicesMadeUp) if each.is_routing == is_routing]:
            sentences.append(f"{what} made up for {_listed(f'{each.operator} at {each.place}' for each in made_up)}.")
    return list(dict.fromkeys(sentences))


def _listed(places: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(places))
    rest = f" and {len(distinct) - MOST_PLACES:,} more places" if len(distinct) > MOST_PLACES else ""
    return ", ".join(distinct[:MOST_PLACES]) + rest

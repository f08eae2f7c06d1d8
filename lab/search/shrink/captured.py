"""Reads the calls that a run has recorded, and turns them into recipes in the order in which they are worth a try."""

import json
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from lab.backends.output import Output
from lab.failures.failure import Failure
from lab.guest.protocol import NotWrapped
from lab.guest.protocol.calls import CALLS_FILE, Call, Constant, Launched, Moment, Returned, Tensor
from lab.search.shrink.recipe import Recipe

# A fault that shows late, such as a read of uninitialised memory, may come from any of the latest calls.
MOST_CANDIDATES = 24
_MOST_OF_ONE_SHAPE = 2


@dataclass(frozen=True)
class Candidate:
    """A recorded call, with the test that it was made in."""

    call: Call
    outputs: list[str]
    gradients: dict[str, Tensor]
    test: str | None
    launches: list[Launched]

    def recipe(self) -> Recipe | None:
        """Return None if no script could make the call again."""
        return Recipe.of(self.call, self.outputs, self.gradients)


class Captured:
    """What the processes of a run have recorded."""

    def __init__(self, outputs: list[Output]) -> None:
        self.not_wrapped = sorted({event.name for output in outputs for event in output.all(NotWrapped)})
        self._moments: list[tuple[str, Moment]] = []
        self._calls: dict[tuple[str, int], object] = {}
        self._outputs: dict[tuple[str, int], list[str]] = {}
        self._launches: dict[tuple[str, int], dict[str, Launched]] = {}
        self._read_call = TypeAdapter(Call).validate_python
        read_launched = TypeAdapter(Launched).validate_python
        read_moment = TypeAdapter(Moment).validate_python
        for file in (each for output in outputs for each in output.folder.glob(CALLS_FILE.format(pid="*", part="*"))):
            process = str(file.with_suffix(""))
            # A process that is killed may leave half a line.
            for line in file.read_bytes().split(b"\n")[:-1]:
                ((kind, record),) = json.loads(line).items()
                if kind == Moment.__name__:
                    self._moments.append((process, read_moment(record)))
                elif kind == Returned.__name__:
                    self._outputs[process, record["number"]] = record["outputs"]
                elif kind == Launched.__name__:
                    launched = read_launched(record)
                    self._launches.setdefault((process, launched.number), {})[launched.kernel] = launched
                else:
                    self._calls[process, record["number"]] = record

    def leading_to(self, failure: Failure) -> list[Candidate]:
        """List the calls that raised, and then the latest ones. Of nested calls, the outermost comes first."""
        moments = [
            (process, moment)
            for process, moment in self._moments
            if failure.rank in (None, moment.rank) and failure.test in (None, moment.test)
        ]
        moments.sort(key=lambda pair: (0, pair[1].time) if pair[1].has_failed else (1, -pair[1].time))
        candidates: list[Candidate] = []
        seen: set[tuple[str, int]] = set()
        shapes: Counter[Hashable] = Counter()
        for process, moment in moments:
            for candidate in self._chain(process, moment, skipping=seen):
                seen.add((process, candidate.call.number))
                shapes[key := _shapes_of(candidate.call)] += 1
                if shapes[key] <= _MOST_OF_ONE_SHAPE:
                    candidates.append(candidate)
            if len(candidates) >= MOST_CANDIDATES:
                break
        return candidates

    def distinct(self) -> list[list[Candidate]]:
        """List the outermost calls that can be rebuilt, grouping those that differ only in sizes and numbers."""
        latest: dict[tuple[str, int], Candidate] = {}
        # A test of an error message makes a call that is invalid at any size.
        raised = {(process, moment.calls[0]) for process, moment in self._moments if moment.has_failed}
        for process, moment in sorted(self._moments, key=lambda pair: pair[1].time):
            is_within_another = any(
                not latest[process, number].call.users_strings
                for number in moment.calls[:-1]
                if (process, number) in latest
            )
            if (process, moment.calls[0]) not in raised and not is_within_another:
                for candidate in self._chain(process, moment, skipping=set()):
                    if candidate.recipe():
                        latest[process, candidate.call.number] = candidate
                        # Without the user's strings a call may take another path, so those below it count too.
                        if not candidate.call.users_strings:
                            break
        groups: dict[Hashable, list[Candidate]] = {}
        for candidate in latest.values():
            groups.setdefault(_form_of(candidate), []).append(candidate)
        return list(groups.values())

    def not_rebuilt(self) -> list[str]:
        """List the titles of the calls that reach a kernel, though no call of their chain can be rebuilt."""
        is_rebuilt: dict[str, bool] = {}
        outermost = {(process, moment.calls[0]): moment for process, moment in self._moments}
        for (process, number), moment in outermost.items():
            if (process, number) in self._launches and not moment.has_failed:
                chain = list(self._chain(process, moment, skipping=set()))
                title = chain[0].call.title
                is_rebuilt[title] = is_rebuilt.get(title) or any(each.recipe() for each in chain)
        return [title for title, each in is_rebuilt.items() if not each]

    def _chain(self, process: str, moment: Moment, skipping: set[tuple[str, int]]) -> Iterator[Candidate]:
        wanted = [
            (self._read_call(self._calls[process, number]), gradients)
            for number, gradients in zip(moment.calls, moment.gradients, strict=True)
            if (process, number) not in skipping
        ]
        for call, gradients in wanted:
            # A trainer turns autocast on inside the model's `forward`, where only the calls below it see that.
            autocast = call.autocast or wanted[-1][0].autocast
            outputs = self._outputs.get((process, call.number), [])
            launches = list(self._launches.get((process, call.number), {}).values())
            yield Candidate(replace(call, autocast=autocast), outputs, gradients, moment.test, launches)


def _shapes_of(call: Call) -> Hashable:
    return call.title, *(tuple(each.value.shape) for each in call.arguments if isinstance(each.value, Tensor))


def _form_of(candidate: Candidate) -> Hashable:
    """Calls are alike if they reach the same kernels with the same kinds of tensors."""
    given = [each for each in candidate.call.arguments if not isinstance(each.value, Constant)]
    kinds = [
        (each.name, len(getattr(each.value, "shape", ())), getattr(each.value, "dtype", None) == "torch.int32")
        for each in given
    ]
    return candidate.call.title, frozenset(each.kernel for each in candidate.launches), tuple(kinds)

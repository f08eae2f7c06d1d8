"""`lab blame`: the fewest changes between two locks that bring the failure on.

The changes are put in a row, and a bisect finds the one after which the failure shows. That one is kept, and those
before it are searched again, until the kept ones fail by themselves.
"""

from contextlib import suppress
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from lab.environments.pins import Pins, write_pins
from lab.environments.resolution import Resolver
from lab.model.header import Expectation
from lab.model.options import Locked, RunOptions, SearchOptions
from lab.model.packages import members_named_in
from lab.model.repro import Repro
from lab.model.vocabulary import Verdict
from lab.results.folder import draft_folder
from lab.results.record import REQUIRES_FILE
from lab.results.searches import Blame, Culprit
from lab.search.answers import blame_answer
from lab.search.bisect_driver import BisectDriver
from lab.search.locks import read_lock
from lab.search.prober import Probed, Prober, Trial
from lab.search.search_range import SearchRange
from lab.search.strategies.boundaries import boundaries
from lab.search.strategies.bundles import Bundle, Changes, Side
from lab.search.tracked_failure import TrackedFailure
from lab.support.errors import UsageError
from lab.support.progress import Progress


def blame(
    places: tuple[str, str], repro: Repro, options: RunOptions, search: SearchOptions, progress: Progress
) -> Blame:
    provided = {name for text in (*options.without, *options.with_packages) for name in members_named_in(text)}
    provided |= {text.rstrip("/").rpartition("/")[2].lower().replace("_", "-") for text in options.with_packages}
    notes: list[str] = []
    is_own = options.backend == "current"
    good, bad = (read_lock(place, provided, has_own_python=is_own, note=notes.append) for place in places)
    if good == bad:
        raise UsageError(f"{places[0]} and {places[1]} name the same packages, so none of them is to blame.")
    with draft_folder() as draft, Prober(repro, options, search, Resolver(), draft) as prober:
        prober.notes += notes
        return prober.publish(_Blaming(good, bad, prober, progress).result())


class _Blaming:
    def __init__(self, good: Pins, bad: Pins, prober: Prober, progress: Progress) -> None:
        self._good, self._bad, self._prober, self._progress = good, bad, prober, progress
        self._tracked = TrackedFailure(prober.job.expected)
        self._runs: dict[str, Probed] = {}
        """By their pins."""
        self._changes = Changes(Side(good, {}), Side(bad, {}))

    def result(self) -> Blame:
        self._progress.searching(f"{self._prober.repro.name}: {len(self._changes.names)} changes", ())
        bad = self._probe("the bad lock", self._bad)
        if bad.result.verdict == "reproduced":
            # A mixture of the two locks may fail in a way of its own, even one that fits `expect`.
            self._tracked = TrackedFailure(Expectation(), bad.result.failure)
        good = self._probe("the good lock", self._good)
        if good.result.verdict == "reproduced" and (
            bad.result.verdict != "reproduced" or self._verdict(good) == "reproduced"
        ):
            hint = "Are the two swapped?" if bad.result.verdict == "clean" else "The cause lies outside these locks."
            raise UsageError(f"The good lock fails: {good.result.reason}\n{hint}")
        culprits: list[str] = []
        if (self._verdict(good), self._verdict(bad)) == ("clean", "reproduced"):
            self._changes = Changes(self._side(good, self._good), self._side(bad, self._bad))
            culprits = [name for bundle in self._culprits() for name in bundle]
        found = Blame(
            **self._prober.common_facts(list(self._runs.values())),
            failure=self._tracked.seen,
            changed=len(self._changes.names),
            culprits=self._described(culprits),
            along=self._described(list(self._changes.closure(culprits) - set(culprits))),
            probes=tuple(map(self._tracked.record, self._runs.values())),
        )
        return found.model_copy(update={"answer": blame_answer(found)})

    def _culprits(self) -> list[Bundle]:
        kept: list[Bundle] = []
        candidates, unsure = self._changes.bundles(), []
        while candidates and (alone := self._verdict(self._with(kept))) != "reproduced":
            driver = self._drive(kept, candidates)
            found = next(iter(boundaries(driver.verdicts)), None)
            # Changes between which nothing could be tested are all kept for now.
            start, stop = (found.before, found.after) if found else (0, driver.verdicts.index("reproduced"))
            unsure += candidates[start:stop] if stop - start > 1 or alone != "clean" else []
            kept, candidates = [*kept, *candidates[start:stop]], candidates[:start]
        for bundle in unsure:
            others = [other for other in kept if other != bundle]
            if self._verdict(self._with(others)) == "reproduced":
                kept = others
        return kept

    def _drive(self, kept: list[Bundle], candidates: list[Bundle]) -> BisectDriver:
        base = [name for bundle in kept for name in bundle]
        steps = {}
        for count in range(len(candidates) + 1):
            label = " + ".join([*(bundle[0] for bundle in kept), f"{count} of {len(candidates)} changes"])
            steps[label] = self._changes.pins_with([*base, *(name for each in candidates[:count] for name in each)])
        span = SearchRange(
            "which change brings it on?",
            list(steps),
            lambda label, _: self._options(steps[label]),
            chooses_the_failure=False,
        )
        driver = BisectDriver(span, self._prober, self._tracked, self._progress)
        for place, pins in enumerate(steps.values()):
            if known := self._runs.get(write_pins(pins)):
                driver.add(place, known)
        driver.finish()
        if "reproduced" not in driver.verdicts:
            raise UsageError(
                "A set of packages that failed has now passed. `lab blame` needs a failure that always shows."
            )
        self._runs |= {write_pins(steps[span.versions[place]]): probed for place, probed in driver.probes.items()}
        return driver

    def _with(self, bundles: list[Bundle]) -> Probed:
        names = [name for bundle in bundles for name in bundle]
        return self._probe(f"only {', '.join(bundle[0] for bundle in bundles)}", self._changes.pins_with(names))

    def _probe(self, name: str, pins: Pins) -> Probed:
        if write_pins(pins) not in self._runs:
            (probed,) = self._prober.run([Trial(name, self._options(pins))], self._progress)
            self._progress.probed(name, *self._tracked.judge(probed.result))
            self._runs[write_pins(pins)] = probed
        return self._runs[write_pins(pins)]

    def _options(self, pins: Pins) -> RunOptions:
        absent = frozenset({*self._good, *self._bad} - set(pins))
        return replace(self._prober.options, locked=Locked(write_pins(pins), absent=absent))

    def _verdict(self, probed: Probed) -> Verdict:
        return self._tracked.judge(probed.result)[0]

    def _side(self, probed: Probed, pins: Pins) -> Side:
        requires: dict[str, list[Requirement]] = {}
        for line in (self._prober.folder / probed.folder / REQUIRES_FILE).read_text().splitlines():
            name, _, text = line.partition(": ")
            with suppress(InvalidRequirement):
                requires.setdefault(name, []).append(Requirement(text))
        python = {"python_full_version": str(probed.result.python)}
        python["python_version"] = python["python_full_version"].rpartition(".")[0]
        return Side(
            pins, {n: [r for r in rs if not r.marker or r.marker.evaluate(python)] for n, rs in requires.items()}
        )

    def _described(self, names: list[str]) -> tuple[Culprit, ...]:
        def version(pins: Pins, name: str) -> str | None:
            return pins[name].version or pins[name].text.partition(" @ ")[2] if name in pins else None

        return tuple(Culprit(package=n, good=version(self._good, n), bad=version(self._bad, n)) for n in sorted(names))

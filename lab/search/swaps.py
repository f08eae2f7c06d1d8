"""Neighbouring probes can differ in several packages. Swapping the suspect alone shows whether it is to blame."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from lab.model.vocabulary import DECISIVE
from lab.search.prober import Probed, Prober, Trial
from lab.search.tracked_failure import TrackedFailure
from lab.support.progress import Progress


@dataclass(frozen=True)
class Confirmation:
    """Whether the verdict follows the suspect (None if no swap could be tested), and the swaps that were run."""

    confirmed: bool | None
    swaps: list[Probed]


def moved_packages(old: Probed, new: Probed, suspects: Collection[str]) -> dict[str, tuple[str | None, str | None]]:
    before, after = old.result.packages, new.result.packages
    names = sorted({*before, *after} - set(suspects))
    return {name: (before.get(name), after.get(name)) for name in names if before.get(name) != after.get(name)}


def confirm(
    good: Probed, bad: Probed, suspects: Collection[str], prober: Prober, tracked: TrackedFailure, progress: Progress,
    runs: int,
) -> Confirmation:  # fmt: skip
    """Swap the suspect alone between two probes. A swap counts as clean only after `runs` clean runs."""
    if not moved_packages(good, bad, suspects):
        return Confirmation(True, [])
    done = []
    for trial, own in zip(swaps(good, bad, suspects, prober), DECISIVE, strict=True):
        for _ in range(runs):
            (swap,) = prober.run([trial], progress)
            progress.probed(trial.name, *tracked.judge(swap.result))
            verdict = tracked.side_of(swap.result)
            if verdict != "clean":
                break
        done.append(swap)
        if verdict in DECISIVE:
            return Confirmation(verdict == own, done)
    return Confirmation(None, done)


def swaps(good: Probed, bad: Probed, suspects: Collection[str], prober: Prober) -> tuple[Trial, Trial]:
    """The first is what a user would do: pin the good release, and keep the rest."""
    return _swap(good, bad, suspects, prober), _swap(bad, good, suspects, prober)


def _swap(release: Probed, others: Probed, suspects: Collection[str], prober: Prober) -> Trial:
    """One probe's release among the other's packages. What only that release needs may be added."""
    pins = prober.pins_of(others)
    held = tuple(f"{name}=={pin.version}" for name, pin in pins.items() if pin.version and name not in suspects)
    return Trial(
        f"{release.trial.name} with the packages of {others.trial.name}", replace(release.trial.options, held=held)
    )

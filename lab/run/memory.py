"""Reads from a pass how full each card became, and what filled the one that ran out."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

from lab.backends.output import Output
from lab.failures.failure import Failure
from lab.guest.protocol import MEMORY_FILE, CardWasFull, Ended, MemoryPeaks, MemoryWatched
from lab.model.cards import CARDS
from lab.results.memory import OutOfMemory, PeakMemory, size_in_words
from lab.run.job import Job
from lab.run.observation import Observation

# What the virtual GPU does not count, such as NCCL's buffers, can take this much on a card.
SAFE_MARGIN = 2 << 30


class _Holding(NamedTuple):
    """One process's peaks on a real card, and when it was alive."""

    start: float
    end: float
    peak: PeakMemory


def peak_memory(job: Job, seen: Observation) -> tuple[PeakMemory, ...] | None:
    if job.virtual_gpu:
        return _on_virtual_cards(job, seen.output, CARDS[job.virtual_gpu].usable_mib << 20)
    return _on_real_cards(job, seen.output) if job.device == "cuda" else None


def out_of_memory(failure: Failure | None, output: Output) -> OutOfMemory | None:
    """The script may have caught earlier errors, so the last one of the failure's rank and test is taken."""
    if failure is None or not failure.is_a_full_card or "Tried to allocate" not in failure.message:
        return None
    matching = [sent for sent in output.sent(CardWasFull) if sent.test == failure.test]
    matching = [sent for sent in matching if failure.rank in (None, output.ranks.get(sent.pid))]
    return OutOfMemory.model_validate(asdict(matching[-1].event)) if matching else None


def notes_on_memory(job: Job, seen: Observation) -> Iterator[str]:
    if job.virtual_gpu and not seen.failures:
        context = CARDS[job.virtual_gpu].context_mib << 20
        spare = min(card.total - context - card.allocated for card in peak_memory(job, seen) or ())
        if spare < SAFE_MARGIN:
            yield (
                f"The job fits with only {size_in_words(spare)} to spare. A real card also needs memory for NCCL, "
                "cuDNN and its loaded kernels, so it may run out."
            )
    if job.device == "cuda" and seen.used_cuda:
        watched = {sent.pid for sent in seen.output.sent(MemoryWatched)}
        if watched - {sent.pid for sent in seen.output.sent(MemoryPeaks) if sent.event.is_last}:
            yield "A process ended before it could report its memory, so `peak_memory` may be too low."


def _on_virtual_cards(job: Job, output: Output, total: int) -> tuple[PeakMemory, ...]:
    count, *peaks = memoryview(output.content(MEMORY_FILE)).cast("Q").tolist() or [0]
    cards = []
    for card in range(max(count, job.settings.card_count, 1)):
        allocated, reserved = peaks[2 * card : 2 * card + 2] or (0, 0)
        # Without torch's caching allocator, all that is taken from the card is in use.
        cards.append(PeakMemory(allocated=allocated or reserved, reserved=reserved, total=total))
    return tuple(cards)


def _on_real_cards(job: Job, output: Output) -> tuple[PeakMemory, ...]:
    starts = {sent.pid: sent.time for sent in output.sent(MemoryWatched)}
    # Each report of a process includes its earlier ones.
    reports = {sent.pid: sent for sent in output.sent(MemoryPeaks)}
    cards = []
    for position, gpu in enumerate(job.machine.gpus):
        holdings = []
        for pid, sent in reports.items():
            # An old torch knows no UUID, and names a card by its position.
            if found := sent.event.cards.get(gpu.uuid.partition("-")[2]) or sent.event.cards.get(str(position)):
                end = sent.time if sent.event.is_last else output.sent(Ended)[0].time
                peak = PeakMemory(allocated=found[0], reserved=found[1], total=found[2])
                holdings.append(_Holding(starts[pid], end, peak))
        cards.append(_together(holdings) or PeakMemory(allocated=0, reserved=0, total=(gpu.memory_mib or 0) << 20))
    return tuple(cards)


def _together(holdings: list[_Holding]) -> PeakMemory | None:
    """Processes that were alive at the same time are taken to have peaked at the same time."""
    if not holdings:
        return None
    groups = [[each.peak for each in holdings if each.start <= first.start <= each.end] for first in holdings]
    return PeakMemory(
        allocated=max(sum(peak.allocated for peak in group) for group in groups),
        reserved=max(sum(peak.reserved for peak in group) for group in groups),
        total=holdings[0].peak.total,
    )

"""`lab bisect --flaky` in a seeded simulation: 64 versions, one change, and a rate that the search is not told."""

import random
import statistics

from lab.search.strategies.boundaries import Boundary
from lab.search.strategies.flaky import Odds

VERSIONS = 64
SEARCHES = 1000


def simulate(rate: float, chance: random.Random) -> tuple[bool, int, int]:
    """Whether it was right, its runs, and its environments."""
    after, is_fix = chance.randrange(1, VERSIONS), chance.random() < 0.5
    odds = Odds(VERSIONS)
    while (place := odds.next_place()) is not None:
        odds.record(place, (place < after) == is_fix and chance.random() < rate)
    return odds.belief().boundary == Boundary(after - 1, after, is_fix), sum(odds.runs), sum(map(bool, odds.runs))


if __name__ == "__main__":
    for rate in (0.5, 0.3):
        chance = random.Random(0)
        right, runs, environments = zip(*(simulate(rate, chance) for _ in range(SEARCHES)), strict=True)
        print(
            f"failing in {rate:.0%} of runs: right in {statistics.mean(right):.1%}, {statistics.mean(runs):.1f} runs, "
            f"{statistics.mean(environments):.1f} environments (at most {max(environments)})"
        )

"""`lab run`, which is one run unless --grow makes a search of it."""

from lab.model.options import RunOptions
from lab.model.repro import Repro
from lab.results.record import Result
from lab.run.runner import run_repro
from lab.support.progress import Progress


def run_as_asked(repro: Repro, options: RunOptions, progress: Progress) -> Result:
    if not options.grow:
        return run_repro(repro, options, progress)
    # A plain run does not pay for loading the search.
    from lab.search.shrink.grow import run_and_grow

    return run_and_grow(repro, options, progress)

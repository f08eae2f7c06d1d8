"""The command line of a benchmark whose measurements each have a limit."""

import sys
from collections.abc import Callable


def measure_those_named(usage: str, *functions: Callable[[], bool]) -> None:
    """Runs all if none is named. Each function says whether it has kept its limit."""
    measurements = {each.__name__: each for each in functions}
    if not set(sys.argv[1:]) <= set(measurements):
        sys.exit(usage)
    if missed := [name for name in sys.argv[1:] or measurements if not measurements[name]()]:
        sys.exit(f"These missed their limits: {', '.join(missed)}")

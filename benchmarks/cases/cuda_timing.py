import time


def fastest(function, *arguments, **options):
    """The least CPU time of seven calls, and the result."""
    times = []
    for _ in range(7):
        started = time.process_time()
        result = function(*arguments, **options)
        times.append(time.process_time() - started)
    return min(times), result

"""Endings that come from the missing GPU, or from work that was not done, and so say nothing about the packages."""

import re

from lab.failures.failure import Failure
from lab.run.first_failure import Event

_INTERPRETING = "/guest/checkers/triton/launch.py"
_PRETEND_DEVICE = "_CurrentDevice"
_NO_VALUES = re.compile(r"cannot be called on meta tensors|Cannot copy out of meta tensor|with Meta tensors")


def doubts_about(failure: Failure | None, stacks: str, uncomputed: list[str], *, has_kernels: bool) -> list[str]:
    """`uncomputed` names the packages whose checker returned outputs without computing them."""
    if failure is None:
        return []
    if failure.kind == "hang" and _INTERPRETING in stacks:
        return ["the Triton checker was still interpreting at the timeout; raise --timeout, or make the shapes smaller"]
    if uncomputed and failure.kind in ("wrong-result", "assertion") and failure.site not in uncomputed:
        return [f"the checker computes no outputs for {uncomputed[0]}, and a check failed: {failure.headline}"]
    if _PRETEND_DEVICE in failure.message:
        return [f"the script needs a real GPU's index: {failure.headline}"]
    if has_kernels and _NO_VALUES.search(failure.message):
        return [f"the script needs values that a shapes-only run does not have: {failure.headline}"]
    return []


def work_not_done(events: list[Event], failure: Failure | None, background: list[str]) -> list[str]:
    """A test runner's own exit code is no failure of the code under test."""
    if failure is not None and (failure.exception not in (None, "SystemExit") or failure.kind != "exception"):
        return []
    starts, ends, uncalled = (
        [e for e in events if e["event"] == name] for name in ("suite-start", "suite-end", "uncalled")
    )
    if len(ends) < len(starts):
        return [f"{starts[-1]['runner']} stopped before it had run its tests"]
    doubts = [f"{end['runner']} collected no test, or skipped them all" for end in ends if not end["tested"]]
    if failure is None and uncalled and not starts:
        name = uncalled[0]["name"]
        advice = "" if name == "main" else '; run a file of tests with --command "pytest FILE"'
        doubts.append(f"the script defines {name}, but never calls it{advice}")
    if failure is None and background:
        doubts.append(f"the command ended while {background[0]} still ran in the background; end it with `wait`")
    return doubts

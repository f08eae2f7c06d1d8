"""What one pass of a script left behind, read into facts. No verdict yet."""

import json
import re
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.doubts import doubts_about
from lab.errors import MachineFault
from lab.failures.failure import Failure
from lab.failures.kinds import GENERIC
from lab.failures.reader import failure_at, read_crash, read_failure
from lab.failures.tracebacks import read_stack_dump

# A dying process's last words lie within this much of the end of its log.
TAIL_BYTES = 256 * 1024
_AT_TIMEOUT = re.compile(r"^Process \d+ at the timeout:$", re.MULTILINE)
# These only say that a child failed; the child's own failure says how.
_ECHOES = (None, "SystemExit", "CalledProcessError", "ChildFailedError", "ProcessExitedException")
# No script earns these by a fault of its own: they come from the kernel's memory killer, or from a person.
_OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


@dataclass(frozen=True)
class Observation:
    exit_code: int | None
    """None after a timeout; negative for a signal."""
    seconds: float
    python: str | None
    packages: dict[str, str]
    reached_end: bool
    failure: Failure | None
    kernels: dict[str, list[str]]
    """Import name to the kernels that were called."""
    unfollowed: list[str]
    notes: list[str]
    local_modules: list[str]
    started_cuda: bool
    captured_graph: bool

    @property
    def killed_by(self) -> str | None:
        return next((known.name for known in _OUTSIDE_SIGNALS if self.exit_code == -known), None)


def observe(output: Path, timeout: float, *, may_not_start: bool = False) -> Observation:
    ending = json.loads((output / "exit.json").read_bytes())
    events = _read_events(output / "events.jsonl")

    def all_of(name: str) -> list[dict[str, Any]]:
        return [event for event in events if event["event"] == name]

    start = next(iter(all_of("start")), None)
    if start is None and ending["code"] is not None and not may_not_start:
        last_words = _tail(output / "stderr.log").strip().rpartition("\n")[2] or f"exit code {ending['code']}"
        raise MachineFault(f"Python did not get as far as the script: {last_words}")
    kernels: dict[str, set[str]] = {}
    for event in all_of("kernel"):
        kernels.setdefault(event["package"], set()).add(event["kernel"])
    failure, remarks = _first_failure(output, all_of("failure"), ending["code"], timeout) if start else (None, [])
    uncomputed = [event["package"] for event in all_of("uncomputed")]
    doubts = doubts_about(failure, _tail(output / "stacks.log"), uncomputed, has_kernels=bool(kernels))
    return Observation(
        exit_code=ending["code"],
        seconds=ending["seconds"],
        python=start["python"] if start else None,
        packages=start["packages"] if start else {},
        reached_end=any(start and event["pid"] == start["pid"] for event in all_of("end")),
        failure=failure,
        kernels={package: sorted(names) for package, names in kernels.items()},
        unfollowed=[event["reason"] for event in all_of("unfollowed")] + doubts,
        notes=[*dict.fromkeys(event["text"] for event in all_of("note")), *remarks][:10],
        local_modules=sorted({name for event in all_of("used") for name in event["local_modules"]}),
        started_cuda=bool(kernels) or any(event["cuda"] for event in all_of("used")),
        captured_graph=bool(all_of("cuda-graph")),
    )


def _read_events(file: Path) -> list[dict[str, Any]]:
    try:
        return [json.loads(line) for line in file.read_bytes().splitlines()] if file.exists() else []
    except ValueError:
        raise MachineFault("The script's events were cut short. Is the disk full?") from None


def _first_failure(
    output: Path, reports: list[dict[str, Any]], code: int | None, timeout: float
) -> tuple[Failure | None, list[str]]:
    """The failure that decides, and notes on those that do not."""
    decisive: list[Failure] = []
    in_children: list[Failure] = []
    for report in reports:
        failure = read_failure(report["text"], report["owners"]) or failure_at("exception", report["text"])
        counts = report["decisive"] or (failure.kind not in GENERIC and not failure.during_import)
        (decisive if counts else in_children).append(failure)
    crashes, *at_timeout = _AT_TIMEOUT.split(_tail(output / "stacks.log"))
    first = next(iter(decisive), None) or _without_exception(output, crashes, at_timeout, code, timeout)
    if first is None:
        return None, [f"A child process failed, and the script went on: {f.headline}" for f in in_children]
    if first.kind == "exception" and first.exception in _ECHOES:
        return read_crash(crashes) or next(reversed(in_children), first), []
    return first, []


def _without_exception(
    output: Path, crashes: str, at_timeout: list[str], code: int | None, timeout: float
) -> Failure | None:
    if crashes.strip():
        # An abort is a native library's answer to an error that it has just printed.
        return read_crash(f"{_tail(output / 'stderr.log')}\n{crashes}" if "Aborted" in crashes else crashes)
    if code is None:
        stack = next(filter(None, map(read_stack_dump, at_timeout)), ())
        return failure_at("hang", f"still running after {timeout:g} s", stack)
    if code == 0 or -code in _OUTSIDE_SIGNALS:
        return None
    if found := read_crash(_tail(output / "stderr.log")):
        return found
    if code > 0:
        return failure_at("exception", f"the process ended with exit code {code}")
    is_memory_fault = -code in (signal.SIGSEGV, signal.SIGBUS)
    return failure_at("segfault" if is_memory_fault else "exception", signal.strsignal(-code) or f"signal {-code}")


def _tail(file: Path) -> str:
    if not file.exists():
        return ""
    with file.open("rb") as log:
        log.seek(max(0, file.stat().st_size - TAIL_BYTES))
        return log.read().decode(errors="replace")

"""Among all that went wrong in a run's processes, the failure that decides."""

import re
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.failures.failure import Failure, Frame
from lab.failures.kinds import GENERIC, STICKY
from lab.failures.reader import failure_at, read_crash, read_failure, read_printed_failure
from lab.failures.tracebacks import read_stack_dump
from lab.results.record import Stack

# A dying process's last words lie within this much of the end of its log.
TAIL_BYTES = 256 * 1024
# No script earns these by a fault of its own: they come from the kernel's memory killer, or from a person.
OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)

_AT_TIMEOUT = re.compile(r"^Process (\d+) at the timeout:$", re.MULTILINE)
# These only say that a child failed; the child's own failure says how.
_ECHOES = (
    *(None, "SystemExit", "CalledProcessError"),
    *("ChildFailedError", "ProcessExitedException", "SignalException"),
)

Event = dict[str, Any]


@dataclass(frozen=True)
class Report:
    time: float
    failure: Failure
    counts: bool


class Aftermath:
    def __init__(self, output: Path, events: list[Event]) -> None:
        self._output, self._events = output, events
        self._processes = {event["pid"]: event for event in events if event["event"] == "process"}
        self._ranks = {event["pid"]: event["rank"] for event in events if event.get("rank") is not None}
        self._crashes, *dumps = _AT_TIMEOUT.split(tail(output / "stacks.log"))
        stacks = ((int(pid), read_stack_dump(dump)) for pid, dump in zip(dumps[::2], dumps[1::2], strict=True))
        # Ranks first: a launcher only waits for them.
        self.stacks = sorted(
            (
                Stack(process=self.name_of(pid), rank=self._ranks.get(pid), frames=found)
                for pid, found in stacks
                if found
            ),
            key=lambda stack: (stack.rank is None, stack.rank),
        )

    def name_of(self, pid: int) -> str:
        name = self._processes.get(pid, {}).get("name", "a forked process")
        return f"rank {self._ranks[pid]}" if pid in self._ranks else str(name)

    def first_failure(self, code: int | None, timeout: float, *, is_command: bool) -> tuple[Failure | None, list[str]]:
        """The failure that decides, and notes on those that do not."""
        reports = sorted([*self._reported(), *self._crashed()], key=lambda report: report.time)
        decisive = [report.failure for report in reports if report.counts]
        in_children = [report.failure for report in reports if not report.counts]
        first = next((failure for failure in decisive if not _is_echo(failure)), None) or next(iter(decisive), None)
        first = first or self._without_exception(code, timeout, is_command)
        if first is None:
            return None, [f"A child process failed, and the script went on: {f.headline}" for f in in_children]
        if _is_echo(first):
            return read_crash(self._crashes) or next(reversed(in_children), first), []
        return first, []

    def _reported(self) -> list[Report]:
        reports = []
        for event in (event for event in self._events if event["event"] == "failure"):
            failure = read_failure(event["text"], event["owners"]) or failure_at("exception", event["text"])
            is_telling = failure.kind not in GENERIC and not failure.during_import
            counts = event["decisive"] or is_telling or self._processes.get(event["pid"], {}).get("leads", False)
            failure = failure.model_copy(update={"rank": event["rank"], "test": event["test"]})
            reports.append(Report(event["time"], failure, counts))
        return reports

    def _crashed(self) -> list[Report]:
        """A command's processes leave their dying stacks in their own logs."""
        reports = []
        for log in self._output.glob("process.*.log"):
            _, fatal, dump = tail(log).rpartition("Fatal Python error: ")
            if fatal and (failure := self._crash(fatal + dump)):
                rank = next((rank for pid, rank in self._ranks.items() if log.name == f"process.{pid}.log"), None)
                reports.append(Report(log.stat().st_mtime, failure.model_copy(update={"rank": rank}), True))
        return reports

    def _crash(self, dump: str) -> Failure | None:
        # An abort is a native library's answer to an error that it has just printed.
        return read_crash(f"{tail(self._output / 'stderr.log')}\n{dump}" if "Aborted" in dump else dump)

    def _without_exception(self, code: int | None, timeout: float, is_command: bool) -> Failure | None:
        if self._crashes.strip():
            return self._crash(self._crashes)
        if code is None:
            frames: tuple[Frame, ...] = self.stacks[0].frames if self.stacks else ()
            return failure_at("hang", f"still running after {timeout:g} s", frames)
        if code == 0:
            # No program recovers from these, whoever caught them.
            printed = (read_printed_failure(tail(self._output / log)) for log in ("stderr.log", "stdout.log"))
            return next((failure for failure in printed if failure and failure.kind in STICKY), None)
        if -code in OUTSIDE_SIGNALS:
            return None
        # A test runner prints what it has caught.
        if found := (read_failure if is_command else read_crash)(tail(self._output / "stderr.log")):
            return found
        if code > 0:
            return failure_at("exception", f"the process ended with exit code {code}")
        is_memory_fault = -code in (signal.SIGSEGV, signal.SIGBUS)
        return failure_at("segfault" if is_memory_fault else "exception", signal.strsignal(-code) or f"signal {-code}")


def _is_echo(failure: Failure) -> bool:
    return failure.kind == "exception" and failure.exception in _ECHOES


def tail(file: Path) -> str:
    if not file.exists():
        return ""
    with file.open("rb") as log:
        log.seek(max(0, file.stat().st_size - TAIL_BYTES))
        return log.read().decode(errors="replace")

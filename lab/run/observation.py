"""What one pass of a script left behind, read into facts. No verdict yet."""

import json
import signal
from dataclasses import dataclass
from pathlib import Path

from lab.failures.failure import Failure
from lab.results.record import Stack
from lab.run.first_failure import OUTSIDE_SIGNALS, Aftermath, Event, tail
from lab.run.inconclusive import doubts_about, work_not_done
from lab.support.errors import MachineFault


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
    repositories: dict[str, str]
    requires: list[str]
    """Lines of `package: requirement`."""
    used_local_files: bool
    forked: bool
    stacks: list[Stack]
    """Where each process stood at the timeout."""
    processes: dict[int, str]
    """The Python processes that the script or command started."""
    shadows: dict[str, str]
    """Changed packages that were imported from somewhere else."""
    never_imported: list[str]
    passed_tests: list[str]
    skipped_tests: int

    @property
    def killed_by(self) -> str | None:
        return next((known.name for known in OUTSIDE_SIGNALS if self.exit_code == -known), None)


def observe(output: Path, timeout: float, *, may_not_start: bool = False, is_command: bool = False) -> Observation:
    ending = json.loads((output / "exit.json").read_bytes())
    events = read_events(output)

    def all_of(name: str) -> list[Event]:
        return [event for event in events if event["event"] == name]

    start = next(iter(all_of("start")), None)
    if start is None and ending["code"] is not None and not may_not_start:
        last_words = tail(output / "stderr.log").strip().rpartition("\n")[2] or f"exit code {ending['code']}"
        raise MachineFault(f"Python did not get as far as the script: {last_words}")
    kernels: dict[str, set[str]] = {}
    for event in all_of("kernel"):
        kernels.setdefault(event["package"], set()).add(event["kernel"])
    code, aftermath = ending["code"], Aftermath(output, events)
    # A shell reports its program's signal this way.
    code = 128 - code if is_command and code and code - 128 in signal.valid_signals() else code
    failure, remarks = aftermath.first_failure(code, timeout, is_command=is_command) if start else (None, [])
    guards, uncomputed = all_of("guard"), [event["package"] for event in all_of("uncomputed")]
    doubts = doubts_about(failure, tail(output / "stacks.log"), uncomputed, has_kernels=bool(kernels))
    doubts += work_not_done(events, failure, ending["background"] if is_command else [])
    return Observation(
        exit_code=code,
        seconds=ending["seconds"],
        python=start["python"] if start else None,
        packages=start["packages"] if start else {},
        reached_end=bool(start) and (is_command or any(start and e["pid"] == start["pid"] for e in all_of("end"))),
        failure=failure,
        kernels={package: sorted(names) for package, names in kernels.items()},
        unfollowed=[event["reason"] for event in all_of("unfollowed")] + doubts,
        notes=[*dict.fromkeys(event["text"] for event in all_of("note")), *remarks][:10],
        local_modules=sorted({name for event in all_of("used") for name in event["local_modules"]}),
        started_cuda=is_command or bool(kernels) or any(event["cuda"] for event in all_of("used")),
        captured_graph=bool(all_of("cuda-graph")),
        repositories=start["repositories"] if start else {},
        requires=start["requires"] if start else [],
        used_local_files=bool(all_of("local-file")) or any(event["local_modules"] for event in all_of("used")),
        forked=bool(all_of("forked")),
        stacks=aftermath.stacks,
        processes={event["pid"]: aftermath.name_of(event["pid"]) for event in all_of("process")[1:]},
        shadows={event["package"]: event["shadow"] for event in guards if event["shadow"]},
        never_imported=sorted(
            {name for e in all_of("guarded") for name in e["packages"]} - {e["package"] for e in guards}
        ),
        passed_tests=sorted({test for event in all_of("suite-end") for test in event["passed"]}),
        skipped_tests=sum(event["skipped"] for event in all_of("suite-end")),
    )


def read_events(output: Path) -> list[Event]:
    file = output / "events.jsonl"
    try:
        return [json.loads(line) for line in file.read_bytes().splitlines()] if file.exists() else []
    except ValueError:
        raise MachineFault("The script's events were cut short. Is the disk full?") from None

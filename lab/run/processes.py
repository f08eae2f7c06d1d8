"""The Python processes of a run: what each was called, whether it was part of the job, and how it ended."""

import signal
from dataclasses import dataclass
from typing import Literal

from lab.backends.output import Output
from lab.guest.protocol import ENDING_FILE, Ended, ProcessStarted, SignalSent, Started, WorkerStarted
from lab.run.suite import Suite

Role = Literal["main", "leader", "worker", "users-script", "helper"]
"""main: the script itself. leader: a command's shell or a launcher started it. worker: a `multiprocessing` child of
the job. users-script: a file of the user's that another process ran. helper: any other, which may be meant to fail."""


@dataclass(frozen=True)
class Process:
    """One Python process."""

    pid: int
    name: str
    role: Role
    exit_code: int | None
    """None if it did not exit by itself."""
    was_told_to_stop: bool
    """The run itself ended it in an orderly way, as a pool does with its workers."""
    was_terminated: bool
    """By SIGTERM. A process that has no exit code and was not terminated was killed, or crashed."""
    is_one_liner: bool
    was_signalled: bool
    """By a process of the run, which may be itself."""

    @property
    def is_lost(self) -> bool:
        """Whether a part of the job was killed before it was done."""
        return self.role not in ("main", "helper") and self.exit_code is None and not self.was_told_to_stop

    @property
    def has_failed(self) -> bool:
        return self.role not in ("main", "helper") and bool(self.exit_code) and not self.was_told_to_stop


def processes_in(output: Output, suite: Suite, *, is_command: bool, is_gate: bool) -> dict[int, Process]:
    """In the order in which they started."""
    announced = output.sent(ProcessStarted)
    main = next((each.pid for each in output.sent(Started) if not is_command), None)
    # A command's first process only reports the environment, and then becomes the shell.
    starts = {each.pid: each.event for each in announced[1 if is_command else 0 :]}
    parents = {each.pid: each.event.parent for each in output.sent(WorkerStarted)}
    stopped, signalled = _told_to_stop(output), {sent.target for sent in output.all(SignalSent)}
    endings = {pid: output.content(ENDING_FILE.format(pid=pid)) for pid in (*starts, *parents)}
    # The tests of a runner that was relaunched tell how it has ended. Only a gate excuses a kill from outside.
    stopped |= {pid for pid in suite.runners_replaced() if is_gate or len(endings.get(pid, b"")) == 1}
    has_a_leader_finished = any(start.leads and endings[pid] == b"\0" for pid, start in starts.items())
    processes: dict[int, Process] = {}
    for pid, ending in endings.items():
        start, parent = starts.get(pid), processes.get(parents.get(pid, -1))
        was_terminated = len(ending) > 1
        # A command may start a server with `&`, run its job, and then kill the server.
        is_killed_server = bool(start and start.in_background and was_terminated and has_a_leader_finished)
        name = start.name if start and pid not in parents else "a worker"
        processes[pid] = Process(
            pid=pid,
            name=f"rank {output.ranks[pid]}" if pid in output.ranks else name,
            role="main" if pid == main else _role(start, parent),
            exit_code=ending[0] if len(ending) == 1 else None,
            was_told_to_stop=pid in stopped or is_killed_server,
            was_terminated=was_terminated,
            is_one_liner=bool(start and start.is_one_liner and pid not in parents),
            was_signalled=pid in signalled,
        )
    return processes


def _role(start: ProcessStarted | None, parent: Process | None) -> Role:
    if parent:
        return "helper" if parent.role == "helper" else "worker"
    if start and start.leads:
        return "leader"
    return "users-script" if start and start.runs_users_file else "helper"


def _told_to_stop(output: Output) -> set[int]:
    """Packages kill their workers when they shut down. Killing oneself, or the user's SIGKILL, cuts work short."""
    signals = [sent.event for sent in output.sent(SignalSent) if sent.event.target != sent.pid]
    asked = {each.target for each in signals if each.by_package or each.signal != signal.SIGKILL}
    return asked | {pid for ended in output.all(Ended) for pid in ended.left_running}

"""What one pass of a script left behind, read into facts. No verdict is decided here."""

import signal
from array import array
from dataclasses import dataclass, replace
from functools import cached_property

from lab.backends.output import Output
from lab.failures.failure import Finding
from lab.failures.kinds import STICKY
from lab.failures.sanitizer import SanitizerLog, read_sanitizer_log
from lab.guest import protocol
from lab.results.record import Pass, Stack
from lab.run.failures import OUTSIDE_SIGNALS, Failures, printed_cuda_error
from lab.run.job import Job
from lab.run.processes import Process, processes_in
from lab.support.errors import MachineFault


@dataclass(frozen=True)
class Observation:
    """The facts of one pass. Those that need no working out are read from `output`."""

    record: Pass
    output: Output
    start: protocol.Started | None
    """None if Python did not get as far as the script."""
    reached_end: bool
    used_cuda: bool
    processes: list[Process]
    failures: list[Finding]
    """Each distinct failure that counts, earliest first."""
    of_helpers: list[Finding]
    """Exceptions of child processes, which their parents may have expected."""
    mere_text: Finding | None
    """A CUDA error in the log of a run that never used CUDA."""
    stacks: list[Stack]

    @property
    def exit_code(self) -> int | None:
        """None after a timeout, and negative for a signal."""
        return self.record.exit_code

    @property
    def packages(self) -> dict[str, str]:
        return self.start.packages if self.start else {}

    @property
    def killed_by(self) -> str | None:
        return next((known.name for known in OUTSIDE_SIGNALS if self.exit_code == -known), None)

    @cached_property
    def kernels(self) -> dict[str, list[str]]:
        """For each package's import name, the kernels that were called."""
        kernels: dict[str, set[str]] = {}
        for called in self.output.all(protocol.KernelCalled):
            kernels.setdefault(called.package, set()).add(called.kernel)
        return {package: sorted(names) for package, names in kernels.items()}

    @property
    def busy_checker(self) -> str | None:
        """The checker that was at work when the run was stopped."""
        signs = self.output.folder.glob(protocol.CHECKER_FILE.format(pid="*"))
        return next(filter(None, (self.output.text(sign.name) for sign in signs)), None)

    @property
    def was_still_computing(self) -> bool:
        """Whether the virtual GPU ran an operator in the last quarter of the run."""
        end = self.output.sent(protocol.Ended)[0]
        signs = self.output.folder.glob(protocol.ACTIVITY_FILE.format(pid="*"))
        times = [time for sign in signs for time in array("d", self.output.content(sign.name))]
        return any(time > end.time - end.event.seconds / 4 for time in times)

    @property
    def never_imported(self) -> list[str]:
        guarded = {package for each in self.output.all(protocol.Guarded) for package in each.packages}
        return sorted(guarded - {each.package for each in self.output.all(protocol.GuardedImport)})

    @property
    def local_modules(self) -> list[str]:
        return sorted({name for used in self.output.all(protocol.Used) for name in used.local_modules})

    @property
    def read_local_files(self) -> bool:
        return bool(self.local_modules) or any(used.is_local_read for used in self.output.all(protocol.FileUsed))

    @property
    def passed_tests(self) -> list[str]:
        return sorted({test for suite in self.output.all(protocol.SuiteEnded) for test in suite.passed})

    @property
    def skipped_tests(self) -> int:
        return sum(suite.skipped for suite in self.output.all(protocol.SuiteEnded))

    @cached_property
    def sanitizer_log(self) -> SanitizerLog:
        logs = sorted(self.output.folder.glob("sanitizer.*.log"))
        return read_sanitizer_log("\n".join(self.output.text(log.name) for log in logs))


def observe(job: Job, output: Output, variables: dict[str, str], sanitizer: str | None) -> Observation:
    is_command = job.repro.command is not None
    start, end = output.first(protocol.Started), output.first(protocol.Ended)
    if end is None:
        raise MachineFault("The process that watches the script left no record of its end. Is the disk full?")
    code = end.code
    # The sanitizer may refuse to start the script, and its log then says why.
    if start is None and code is not None and sanitizer is None:
        last_words = output.last_line(protocol.STDERR_FILE) or f"exit code {code}"
        raise MachineFault(f"Python did not get as far as the script: {last_words}")
    if is_command and code and code - 128 in signal.valid_signals():
        # A shell reports its program's signal this way.
        code = 128 - code
    processes = processes_in(output, is_command=is_command)
    found = Failures(output, processes, code, job.timeout)
    logs = {protocol.PROCESS_LOG.format(pid=pid): process.name for pid, process in processes.items() if is_command}
    # A command's processes do not say whether they loaded CUDA, and it may have programs other than Python.
    has_loaded_cuda = any(used.cuda for used in output.all(protocol.Used))
    used_cuda = job.device == "cuda" and (is_command or has_loaded_cuda or bool(output.all(protocol.KernelCalled)))
    seen = Observation(
        record=Pass(
            name=output.folder.name,
            exit_code=code,
            seconds=end.seconds,
            variables=variables,
            sanitizer=sanitizer,
            forked=bool(output.all(protocol.Forked)),
            processes=logs,
        ),
        output=output,
        start=start,
        reached_end=start is not None and (is_command or bool(output.all(protocol.ReachedEnd))),
        used_cuda=used_cuda,
        processes=list(processes.values()),
        failures=found.all if start else [],
        of_helpers=list(map(Finding.of, found.of_helpers)),
        mere_text=None,
        stacks=found.stacks,
    )
    if any(failure.kind in STICKY for failure in seen.failures):
        return seen
    printed = printed_cuda_error(output, job.repro.content)
    return (
        replace(seen, failures=[*seen.failures, printed]) if printed and used_cuda else replace(seen, mere_text=printed)
    )

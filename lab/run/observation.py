"""What one pass of a script left behind, read into facts. No verdict is decided here."""

import re
import signal
from array import array
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

from lab.backends.output import Output
from lab.failures.failure import Finding
from lab.failures.sameness import identity
from lab.failures.sanitizer import SanitizerLog, read_sanitizer_log
from lab.guest import protocol
from lab.model.vocabulary import STICKY
from lab.results.record import Pass, Stack
from lab.results.suites import CaseResult, SuiteCounts
from lab.run.case_results import counts_of, results_of
from lab.run.failures import OUTSIDE_SIGNALS, Failures, has_killed_itself, printed_cuda_error
from lab.run.job import Job
from lab.run.processes import Process, processes_in
from lab.run.suite import Suite
from lab.support.errors import MachineFault

# A command that starts one Python program and nothing else.
_ONLY_PYTHON = re.compile(r"(\w+=\S* +)*(\S*/)?(python[\d.]*|pytest|torchrun|accelerate|deepspeed)( [^;&|`()\n]*)?")


@dataclass(frozen=True)
class Observation:
    """The facts of one pass. Those that need no working out are read from `output`."""

    record: Pass
    output: Output
    start: protocol.Started | None
    """None if Python did not get as far as the script."""
    reached_end: bool
    used_cuda: bool
    """On a real card: whether it did, or may have done unseen."""
    processes: list[Process]
    failures: list[Finding]
    """Each distinct failure that counts, earliest first."""
    not_counted: list[Finding]
    """Those of accepted findings and tests, and with --findings-only the other failures of tests."""
    suite: Suite
    cases: list[CaseResult]
    sanitizer_log: SanitizerLog
    of_helpers: list[Finding]
    """Exceptions of child processes, which their parents may have expected."""
    mere_text: Finding | None
    """A CUDA error in the log of a run that never used CUDA."""
    stacks: list[Stack]
    after_a_server: set[Hashable]
    """The identities of the failures that first came after the lab had stopped a server."""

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

    @property
    def has_killed_itself(self) -> bool:
        return has_killed_itself(self.output, self.exit_code)

    @cached_property
    def kernels(self) -> dict[str, list[str]]:
        """For each package's import name, the kernels that were called."""
        kernels: dict[str, set[str]] = {}
        for called in self.output.all(protocol.KernelCalled):
            kernels.setdefault(called.package, set()).add(called.kernel)
        return {package: sorted(names) for package, names in kernels.items()}

    @property
    def lacks_values(self) -> bool:
        return bool(self.output.all(protocol.ValuesMissing))

    @property
    def was_still_computing(self) -> bool:
        """Whether the virtual GPU ran an operator or a kernel in the last quarter of the run."""
        signs = self.output.folder.glob(protocol.ACTIVITY_FILE.format(pid="*"))
        return any(self._is_late(time) for sign in signs for time in array("d", self.output.content(sign.name)))

    @property
    def was_still_testing(self) -> bool:
        """Whether a test ended in the last quarter of the run."""
        return any(self._is_late(sent.time) for sent in self.output.sent(protocol.TestEnded))

    @property
    def compile_seconds(self) -> float:
        return self.output.all(protocol.Ended)[0].compile_seconds

    def _is_late(self, time: float) -> bool:
        end = self.output.sent(protocol.Ended)[0]
        return time > end.time - end.event.seconds / 4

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
    def tests(self) -> SuiteCounts | None:
        return counts_of(self.cases) if self.suite.exists else None

    @property
    def unsupported(self) -> list[str]:
        """What the run did that the lab does not support. What a test did concerns that test alone."""
        return [sent.event.reason for sent in self.output.sent(protocol.Unsupported) if sent.test is None]

    @property
    def unmatched_transfers(self) -> list[str]:
        """Whether a card hangs in one depends on NCCL's buffers, and on how its process ends."""
        files = sorted(self.output.folder.glob(f"{protocol.RANKS_FOLDER}/*{protocol.UNMATCHED_SUFFIX}"))
        return [f"{file.read_text(errors='replace')}, so a card may hang there" for file in files]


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
    suite = Suite(output)
    processes = processes_in(output, suite, is_command=is_command, is_gate=job.is_gate)
    found = Failures(job, output, suite, processes, code)
    logs = {protocol.PROCESS_LOG.format(pid=pid): process.name for pid, process in processes.items() if is_command}
    # The shell's other programs cannot say whether they use CUDA.
    has_other_programs = job.repro.command is not None and not _ONLY_PYTHON.fullmatch(job.repro.command.strip())
    is_reported = bool(output.all(protocol.CudaUsed) or output.all(protocol.KernelCalled))
    used_cuda = job.device == "cuda" and (has_other_programs or is_reported)
    failures = found.all if start else []
    printed = None if any(each.kind in STICKY for each in failures) else printed_cuda_error(output, job.repro.content)
    # A command's process that is killed never gets to report.
    is_printed_real = used_cuda or (is_command and job.device == "cuda")
    failures = list(map(job.marked, [*failures, printed] if printed and is_printed_real else failures))
    cases = results_of(suite, job, failures)
    excused = {case.id for case in cases if case.outcome == "untestable" and not case.counts}

    def counts(failure: Finding) -> bool:
        return job.counts(failure) and not (failure.tests and excused.issuperset(failure.tests))

    return Observation(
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
        failures=list(filter(counts, failures)),
        not_counted=[failure for failure in failures if not counts(failure)],
        suite=suite,
        cases=cases,
        sanitizer_log=_sanitizer_log(job, output, suite),
        of_helpers=list(map(Finding.of, found.of_helpers)),
        mere_text=None if is_printed_real else printed,
        stacks=found.stacks,
        after_a_server=found.after_a_server,
    )


def _sanitizer_log(job: Job, output: Output, suite: Suite) -> SanitizerLog:
    """The sanitizer ends a context at its first finding, so a launch's findings are those of its poisoned tests."""
    texts = []
    tests: dict[Hashable, list[str]] = defaultdict(list)
    for file in sorted(output.folder.glob("sanitizer.*.log")):
        if not suite.is_in_a_rerun(written := file.stat().st_mtime):
            texts.append(output.text(file.name))
            for finding in read_sanitizer_log(texts[-1]).findings if suite.exists else ():
                tests[identity(finding)] += suite.poisoned_in_launch_at(written)
    log = read_sanitizer_log("\n".join(texts))
    findings = []
    for finding in log.findings:
        own = tuple(tests[identity(finding)])
        findings.append(job.marked(finding.model_copy(update={"tests": own, "test": own[0] if own else None})))
    return replace(log, findings=tuple(findings))

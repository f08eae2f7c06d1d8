"""`lab triage --run`: draft a report's repro, run it, and look for the release that fixes it."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from lab.environments.pins import name_of
from lab.environments.resolution import Resolver
from lab.environments.wanted import LATEST, wanted_by
from lab.failures.failure import FRAMEWORKS, is_own_code
from lab.model.machine import visible_gpus
from lab.model.options import RunOptions, SearchOptions
from lab.model.packages import group_of, installed_as, is_known, members, module_of
from lab.model.repro import Repro, read_repro
from lab.model.vocabulary import Verdict
from lab.results.record import Result
from lab.results.searches import Bisection
from lab.search.bisect import Question, bisect
from lab.search.dispatch import run_as_asked
from lab.search.suspects import suspects_of
from lab.sharing.confinement import confined
from lab.support.errors import LabError, UsageError
from lab.support.progress import Progress
from lab.triage.drafting import draft_from
from lab.triage.report import Triage

MOST_SUSPECTS = 2


@dataclass
class ReportRun:
    """The result of running a report's code and searching for its fix."""

    result: Result | None = None
    """It is None if the report has nothing to run."""
    searches: list[Bisection] = field(default_factory=list)
    newest: list[str] = field(default_factory=list)
    """The suspects, each with its version, that have no later release."""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict if self.result else "untestable"

    @property
    def reason(self) -> str:
        return self.result.reason if self.result else "the report has no code that could run"

    @property
    def is_in_its_own_kernel(self) -> bool:
        failure = self.result.failure if self.result else None
        return bool(failure and failure.kernel_line and failure.frames and is_own_code(failure.frames[-1]))


def run_report(
    read: Triage, options: RunOptions, progress: Progress, show: Callable[[str], None], *, trust: bool
) -> ReportRun:
    """`show` gets the script before any of it runs."""
    if options.command:
        raise UsageError("--run runs what the report holds, so it takes no --command.")
    draft = draft_from(read, has_gpu=bool(visible_gpus()) and options.device in ("auto", "cuda"))
    done = ReportRun(notes=list(draft.notes))
    if read.code is None or read.code.flaw:
        return done
    show(draft.text)
    with tempfile.TemporaryDirectory(prefix="lab-report-") as folder:
        script = Path(folder, "report.py")
        script.write_text(draft.text, encoding="utf-8")
        repro = read_repro(script)
        if not trust:
            options = _confined(options, repro, done.notes, needs_files=not read.code.text)
        done.result = run_as_asked(repro, options, progress)
        if done.result.verdict == "reproduced" and not done.is_in_its_own_kernel:
            _look_for_the_fix(done, done.result, repro, replace(options, grow=False), progress)
    return done


def _confined(options: RunOptions, repro: Repro, notes: list[str], *, needs_files: bool) -> RunOptions:
    why = "A report's code is a stranger's, so it runs in Docker."
    options = confined(options, why, "To run it on this machine, read the script above and pass --trust.")
    if needs_files and os.getcwd() not in options.mounts:
        raise LabError("The report's repro is a command. Go to a folder that has its files, and pass `--mount .`.")
    # Resolving a package may run its setup.py, and that happens outside the container.
    unknown = [name for text in repro.header.dependencies if not is_known(name := name_of(Requirement(text)))]
    if unknown:
        notes.append(f"the lab does not know {', '.join(unknown)}, and installs that only with --trust")
    return replace(options, without=(*options.without, *unknown))


def _look_for_the_fix(done: ReportRun, result: Result, repro: Repro, options: RunOptions, progress: Progress) -> None:
    assert result.failure is not None
    if result.failure.is_kernel_fault:
        # The search follows the fault that was found, and not the symptom that the report tells.
        options = replace(options, expect=result.failure.kind)
    for package, version in list(dict(_suspects(result, repro)).items())[:MOST_SUSPECTS]:
        try:
            index = Resolver().index_for(wanted_by(repro, options))
            if index.latest(members(package)[0]).version <= Version(version):
                done.newest.append(f"{package} {version}")
                continue
            ((_, search),) = bisect(Question(package, (version, LATEST)), repro, options, SearchOptions(), progress)
        except LabError as error:
            done.notes.append(f"{package} could not be searched: {error}")
            continue
        done.searches.append(search)
        if search.changes:
            return


def _suspects(result: Result, repro: Repro) -> Iterator[tuple[str, str]]:
    """Yield each suspect and its version. The packages that the script calls come last."""
    failure = result.failure
    assert failure is not None
    called = [frame.package for frame in failure.frames if frame.package and frame.package not in FRAMEWORKS]
    names = [group_of(name) for module in called for name in result.packages if module_of(name) == module]
    for package in (*suspects_of(result, repro), *names):
        if installed := installed_as(package, result.packages):
            yield installed[0], Version(installed[1]).public

"""`lab triage --run`: draft a report's repro, run it, and look for the release that fixes it."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab.model.machine import visible_gpus
from lab.model.options import RunOptions
from lab.model.placeholders import local_model_in, stand_ins_in, variables_in
from lab.model.repro import read_repro
from lab.model.vocabulary import Verdict
from lab.results.record import Result
from lab.search.dispatch import run_as_asked
from lab.sharing.confinement import confined
from lab.sharing.fix_search import FixSearch, look_for_the_fix, own_fault_in
from lab.support.errors import LabError, UsageError
from lab.support.progress import Progress
from lab.triage.code.choice import Code
from lab.triage.drafting import draft_from
from lab.triage.report import Triage


@dataclass
class ReportRun:
    """The result of running a report's code and searching for its fix."""

    result: Result | None = None
    """It is None if nothing could be run, and `obstacle` then says why."""
    obstacle: str = "the report has no code that could run"
    fix: FixSearch = field(default_factory=FixSearch)
    placeholders: list[str] = field(default_factory=list)
    changed_values: list[str] = field(default_factory=list)
    """The notes on values that came from the report's sentences, in the place of the script's own."""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict if self.result else "untestable"

    @property
    def reason(self) -> str:
        return self.result.reason if self.result else self.obstacle


def run_report(
    read: Triage, options: RunOptions, progress: Progress, show: Callable[[str], None], *, trust: bool
) -> ReportRun:
    """`show` gets each script before any of it runs."""
    if options.command:
        raise UsageError("--run runs what the report holds, so it takes no --command.")
    has_gpu, code = bool(visible_gpus()) and options.device in ("auto", "cuda"), read.code
    done = ReportRun(notes=list(draft_from(read, has_gpu=has_gpu, trust=trust).notes))
    if code is None or code.flaw:
        return done
    words = " ".join(code.command.words) if code.command else ""
    unset = [f"${{{name}}}" for name in variables_in(words) if name not in options.env.names]
    done.placeholders = list(dict.fromkeys([*unset, *stand_ins_in(f"{code.text}\n{words}")]))
    if unset:
        done.obstacle = f"the report's command has no value for {' or '.join(unset)}; pass it with --env NAME=VALUE"
        return done
    if code.command and code.command.is_a_server and (model := local_model_in(words)) and not os.path.exists(model):
        done.obstacle = f"the server's model is a folder on the reporter's machine, {model}"
        done.placeholders = [model]
        return done
    with tempfile.TemporaryDirectory(prefix="lab-report-") as folder:
        script = Path(folder, "report.py")
        for each in filter(None, (code.as_written, code)):
            draft = draft_from(replace(read, code=each), has_gpu=has_gpu, trust=trust)
            show(draft.text)
            script.write_text(draft.text, encoding="utf-8")
            repro = read_repro(script)
            allowed = options if trust else _confined(options, code)
            done.result, done.notes = run_as_asked(repro, allowed, progress), list(draft.notes)
            done.changed_values = [note for note in each.notes if each.as_written and note not in each.as_written.notes]
            if done.result.verdict == "reproduced":
                if not own_fault_in(done.result):
                    done.fix = look_for_the_fix(done.result, repro, replace(allowed, grow=False), progress)
                break
    done.notes += done.fix.notes
    return done


def _confined(options: RunOptions, code: Code) -> RunOptions:
    why = "A report's code is a stranger's, so it runs in Docker."
    options = confined(options, why, "To run it on this machine, read the script above and pass --trust.")
    if not (code.text or (code.command and code.command.is_a_server)) and os.getcwd() not in options.mounts:
        raise LabError("The report's repro is a command. Go to a folder that has its files, and pass `--mount .`.")
    return options

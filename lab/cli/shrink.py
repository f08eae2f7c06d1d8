"""`lab shrink`."""

from pathlib import Path

from lab.cli.known_secrets import known_secrets
from lab.cli.next_steps import SHARE, Advisor
from lab.cli.terminal import VERDICT_STYLES, Row, short_path, show_report, shown_progress
from lab.failures.failure import FRAMEWORKS
from lab.model.options import RunOptions
from lab.model.repro import read_repro, required_repro
from lab.model.vocabulary import EXIT_CODES
from lab.results.summary import place_of, telling_frames
from lab.search.shrink.confirming import RERUNS
from lab.search.shrink.earlier import job_of_result
from lab.search.shrink.shrink import Shrink, Shrunk
from lab.support.errors import INTERRUPTED, UsageError


def shrink_and_show(
    source: str | None, output: Path | None, options: RunOptions, real_values: bool, as_json: bool
) -> int:
    if source is not None and Path(source).is_dir() and options.command is None:
        repro, options = job_of_result(Path(source), options)
    else:
        repro = required_repro(source, options.command)
    target, code = _checked(output or Path(f"{repro.name}-shrunk.py")), 0
    with shown_progress() as progress:
        shrink = Shrink(repro, options, target, progress, real_values=real_values)
        try:
            shrink.run()
        except KeyboardInterrupt:
            if shrink.shrunk.path is None:
                raise
            shrink.shrunk.notes.append("Interrupted: this is the best script so far, and it may shrink further.")
            code = INTERRUPTED
    shrunk = shrink.shrunk
    if as_json:
        print(known_secrets().hide_in_json(_facts(shrunk)))
    elif shrunk.path is None:
        show_report("no script", VERDICT_STYLES["untestable"], shrunk.reason, [])
    else:
        of_the_job = Advisor(repro, source if source and Path(source).is_file() else None, options)
        show_report("wrote", "green", short_path(str(shrunk.path)), _rows(shrunk, shrunk.path, of_the_job))
    return code if shrunk.path else EXIT_CODES["untestable"]


def _checked(target: Path) -> Path:
    target = target.expanduser().absolute()
    if target.exists() or target.is_symlink():
        raise UsageError(f"{short_path(str(target))} exists, and `lab shrink` never overwrites. Choose a name with -o.")
    if target.suffix != ".py":
        raise UsageError(f"-o names a Python script, so it ends in .py; {target.name} does not.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _facts(shrunk: Shrunk) -> dict[str, object]:
    return {
        "command": "shrink",
        "path": shrunk.path and str(shrunk.path),
        "verdict": shrunk.verdict,
        "reason": shrunk.reason,
        "failure": shrunk.failure and shrunk.failure.model_dump(mode="json"),
        "level": shrunk.level if shrunk.path else None,
        "call": shrunk.call,
        "needs": shrunk.needs,
        "runs": RERUNS if shrunk.confirmed else 0,
        "failed_runs": shrunk.confirmed.failed_runs if shrunk.confirmed else 0,
        "trials": shrunk.trials,
        "notes": shrunk.notes,
    }


def _rows(shrunk: Shrunk, path: Path, of_the_job: Advisor) -> list[Row]:
    rows: list[Row] = [("call", f"{shrunk.call}, a {shrunk.level}")]
    if failure := shrunk.failure:
        rows.append(("failure", f"{failure.kind}: {failure.headline}"))
        rows += [("where", place_of(frame)) for frame in telling_frames(failure) if frame.package not in FRAMEWORKS]
    rows += [("needs", need) for need in shrunk.needs]
    if confirmed := shrunk.confirmed:
        rows.append(("reruns", f"it failed in {confirmed.failed_runs} of {RERUNS} new processes"))
    rows += [("note", note) for note in shrunk.notes]
    if confirmed:
        advisor = Advisor(read_repro(path), short_path(str(path)), confirmed.options)
        job = shrunk.job_to_search
        steps = of_the_job.after_run(job) if job else advisor.after_run(confirmed.result)
        searches = [step for step in steps if step.startswith("lab bisect")]
        rows += [("result", short_path(confirmed.result.path)), *(("next", step) for step in (*searches, SHARE))]
    return rows

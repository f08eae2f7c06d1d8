"""The reply to a report: what failed, the release that fixes it, and what to ask the reporter for."""

from collections.abc import Iterator

from lab import __version__
from lab.model.packages import module_of
from lab.model.vocabulary import EVIDENCE_MEANINGS
from lab.results.markdown import markdown_text
from lab.results.record import Result
from lab.results.searches import Bisection
from lab.sharing.redaction import Redactor
from lab.sharing.report_run import ReportRun
from lab.triage.report import Triage

_OPENINGS = {
    "reproduced": "This reproduces",
    "other-failure": "The script fails here, but not in the reported way",
    "clean": "This does not reproduce here",
    "untestable": "This could not be settled here",
}


def reply_to(read: Triage, done: ReportRun) -> str:
    """Write the reply as Markdown. Text from the report or the script is escaped and redacted."""
    redactor = Redactor(list(done.result.packages) if done.result else ())

    def text(words: str) -> str:
        return markdown_text(redactor.last_scan(redactor.in_text(words)))

    reason = done.reason.removeprefix("not the expected failure: ").rstrip(".")
    paragraphs = [f"**{_OPENINGS[done.verdict]}:** {text(reason)}."]
    if done.result and done.result.evidence:
        paragraphs.append(text(_how_it_ran(done.result, read)))
    if done.verdict == "reproduced":
        paragraphs.append(text(" ".join(_fix(done))))
    paragraphs += [f"This looks like a known crash. {text(each.answer)}" for each in read.known if each.answer]
    if wanted := list(_wanted(read, done)):
        paragraphs.append("Could you add the following?\n" + "".join(f"\n- {text(each)}" for each in wanted))
    return "\n\n".join([*paragraphs, f"<sub>Written by gpu-repro-lab {__version__}.</sub>"]) + "\n"


def _how_it_ran(result: Result, read: Triage) -> str:
    assert result.evidence is not None
    used = {"torch", "triton", *result.kernels, *read.stack_modules, *(read.code.modules if read.code else ())}
    versions = ", ".join(f"{name} {version}" for name, version in result.packages.items() if module_of(name) in used)
    card = f" (a virtual {result.virtual_gpu.upper()})" if result.virtual_gpu else ""
    others = [
        f"{name} {theirs}"
        for name, theirs in read.setup.packages.items()
        if module_of(name) in used and not result.packages.get(name, theirs).startswith(theirs)
    ]
    differs = f" The report has {' and '.join(others)}." if others else ""
    return f"It ran with {versions or f'Python {result.python}'}: {EVIDENCE_MEANINGS[result.evidence]}{card}.{differs}"


def _fix(done: ReportRun) -> Iterator[str]:
    yield from map(_outcome_of, done.searches)
    yield from (f"No release fixes it yet: {newest} is the newest." for newest in done.newest)
    if done.is_in_its_own_kernel:
        yield "The fault is in the script's own kernel, so no release fixes it."
    elif not (done.searches or done.newest):
        yield "No package was searched for a fix."


def _outcome_of(search: Bisection) -> str:
    last = search.probes[-1]
    if search.outcome == "unchanged" and last.verdict == "reproduced":
        return f"No release of {search.package} fixes it: the newest, {last.version}, fails in the same way."
    return search.answer + (f" Install {search.pin}." if search.pin else "")


def _wanted(read: Triage, done: ReportRun) -> Iterator[str]:
    if done.verdict == "reproduced":
        if pin := next((search.pin for search in done.searches if search.pin), None):
            yield f"whether it still fails for you with {pin}"
        return
    if read.failure is None:
        yield "the error's text, or what goes wrong"
    yield from read.missing
    if "only prints" in done.reason:
        yield "an assertion in the script that fails when the numbers are wrong"
    elif done.result and done.result.evidence == "cpu-check" and done.result.failure is None:
        yield "the output of `compute-sanitizer python script.py` on your GPU"

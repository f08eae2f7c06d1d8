"""Renders a packed result as a comment, a page and a README. Quoted text is escaped in each."""

import html
import re
import zlib
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from lab.failures.failure import Failure
from lab.model.vocabulary import Verdict
from lab.results.archive import ADDED_FOLDER, Files, Manifest
from lab.results.folder import parse_result
from lab.results.markdown import fenced, markdown_text
from lab.results.record import PATCH_FILE, Result, Stored
from lab.results.searches import Bisection, Probe, Search
from lab.results.summary import MARKS, plain, short, summarise
from lab.sharing.brief import Fold, brief_rows, folds_that_fit
from lab.sharing.excerpts import LONGEST_EXCERPT, last_lines, telling_part
from lab.sharing.readme_commands import Rerun
from lab.sharing.redaction import Redactor

# GitHub's limit for a comment.
LONGEST_COMMENT = 65_536
_MOST_RUNS = 12
_SIGNATURE = "<!-- gpu-repro-lab "


@dataclass(frozen=True)
class Run:
    """One run of a result, as the documents show it."""

    name: str
    verdict: Verdict
    reason: str
    folder: str
    """It is empty, or ends with a slash."""
    rows: list[tuple[str, str]]
    log: str
    failure: Failure | None


class Documents:
    """Writes the comment, the page and the README from an archive's redacted files."""

    def __init__(self, files: Files, manifest: Manifest, redactor: Redactor) -> None:
        self._files, self._manifest, self._redactor = files, manifest, redactor
        self._result = parse_result(files["result.json"], "the archive")

    def comment(self, archive: str) -> str:
        room, content = LONGEST_EXCERPT, {"archive": self._redactor.in_text(archive), **self._brief()}
        # GitHub counts characters; counting bytes is on the safe side.
        while len((text := _signed(self._render("comment.md", room=room, **content))).encode()) > LONGEST_COMMENT:
            room //= 2
        return text

    def _brief(self) -> dict[str, object]:
        result, telling = self._result, self._telling
        versions = dict(telling.rows).get("packages", "")
        made_by = [row for row in telling.rows if row[0] == "made by" and isinstance(result, Search)]
        place = self._runs.index(telling)
        folds = [
            Fold("The log", last_lines(telling.log, telling.failure)),
            Fold("The script", "" if result.request.command else self._text(result.request.script), "python"),
            Fold("The patch", self._text(PATCH_FILE), "diff"),
            *(Fold(name, text, "python" if name.endswith(".py") else "text") for name, text in self._added.items()),
        ]
        return {
            "rows": brief_rows([*summarise(result).rows, *made_by], versions),
            "shown_runs": self._runs[max(0, place - _MOST_RUNS // 2) :][:_MOST_RUNS],
            "folds": list(folds_that_fit(folds)),
        }

    def page(self) -> str:
        return self._render("page.html", room=LONGEST_EXCERPT)

    def readme(self) -> str:
        folder = self._telling.folder
        run, pins = parse_result(self._files[f"{folder}result.json"], folder), f"{folder}requirements.txt"
        assert isinstance(run, Result)
        rerun = Rerun(run, pins, self._text(pins), self._manifest) if pins in self._files else None
        return self._render("readme.md", rerun=rerun, has_dockerfile="docker/Dockerfile" in self._files)

    @cached_property
    def _runs(self) -> list[Run]:
        result = self._result
        if isinstance(result, Result):
            return [self._run(result.repro, result.verdict, result.reason, "")]
        assert isinstance(result, Search)
        return [self._run(_label_of(probe), probe.verdict, probe.reason, f"{probe.folder}/") for probe in result.runs]

    @property
    def _telling(self) -> Run:
        """Choose the run to show and to rerun: a failing one, at a boundary if there is one."""
        changes = self._result.changes if isinstance(self._result, Bisection) else ()
        sides = {side for change in changes for side in (change.before, change.after)}
        return min(self._runs, key=lambda run: (run.verdict != "reproduced", run.name.partition(" ")[0] not in sides))

    def _run(self, name: str, verdict: Verdict, reason: str, folder: str) -> Run:
        result = parse_result(self._files.get(f"{folder}result.json", b""), folder)
        log = "" if verdict == "clean" else self._log_of(result, folder)
        return Run(name, verdict, reason, folder, summarise(result).rows[1:], log, result.failure)

    def _log_of(self, result: Stored, folder: str) -> str:
        if not result.evidence:
            return self._text(f"{folder}install.log")
        first = [f"{folder}run/stacks.log"]
        if result.evidence == "sanitizer":
            pattern = re.compile(rf"{re.escape(folder)}[^/]+/sanitizer\..+")
            first = [*sorted(filter(pattern.fullmatch, self._files)), *first]
        if report := next(filter(str.strip, map(self._text, first)), None):
            return telling_part([report], None)
        # pytest prints its failures to standard output.
        logs = [self._text(f"{folder}run/{name}.log") for name in ("stderr", "stdout")]
        return telling_part(logs, result.failure)

    def _text(self, path: str) -> str:
        return self._files.get(path, b"").decode(errors="replace")

    @property
    def _added(self) -> dict[str, str]:
        added = {name: self._text(f"{ADDED_FOLDER}/{name}") for name in self._manifest.added}
        return {name: text for name, text in added.items() if "\0" not in text}

    def _render(self, template: str, **more: object) -> str:
        result, telling = self._result, self._telling
        document = _templates().get_template(template).render(
            result=result, summary=summarise(result), manifest=self._manifest, runs=self._runs, telling=telling,
            command=result.as_json()["command"], marks=MARKS, added=self._added,
            script=self._text(result.request.script), patch=self._text(PATCH_FILE),
            pins=re.sub(r" \\\n +--hash=\S+", "", self._text(f"{telling.folder}requirements.txt")), **more,
        )  # fmt: skip
        # A message can hold a file's name that is not UTF-8.
        return self._redactor.in_document(document, self._sources).encode(errors="replace").decode()

    @cached_property
    def _sources(self) -> str:
        """The redacted text that the documents quote."""
        whole = [self._text(path) for path in self._files if not path.endswith(".log")]
        return "\n".join([*whole, *(run.log for run in self._runs)])


def is_unedited_comment(path: Path) -> bool:
    if path.stat().st_size > LONGEST_COMMENT:
        return False
    content = path.read_bytes()
    return content == _signed(content.decode(errors="replace").rpartition(_SIGNATURE)[0]).encode()


def _signed(comment: str) -> str:
    """The checksum shows whether the user has edited a comment, which must then not be replaced."""
    return f"{comment}{_SIGNATURE}{zlib.crc32(comment.encode()):08x} -->\n"


def _label_of(probe: Probe) -> str:
    return f"{probe.version} (yanked)" if probe.yanked else probe.version


def _summary_text(text: str) -> str:
    """Escape the title of a folded section, where GitHub reads HTML and not Markdown."""
    return re.sub(r"([@#])", r"\1&#8203;", html.escape(" ".join(text.split()), quote=False))


def _excerpt(text: str, room: int, keep: str = "end") -> str:
    text = plain(text[-room * 2 :] if keep == "end" else text[: room * 2])
    if len(text) <= room:
        return text
    return f"…{text[len(text) - room :]}" if keep == "end" else f"{text[:room]}…"


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("lab.sharing"),
        autoescape=lambda name: str(name).endswith(".html"),
        undefined=StrictUndefined,
        finalize=lambda value: plain(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"text": markdown_text, "fenced": fenced, "excerpt": _excerpt, "short": short}
    templates.filters["summary_text"] = _summary_text
    return templates

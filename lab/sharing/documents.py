"""What people read of a packed result: the comment, the page and the README. A log's words stay text in each."""

import re
from dataclasses import dataclass
from functools import cache, cached_property

from jinja2 import Environment, PackageLoader, StrictUndefined

from lab.model.vocabulary import Verdict
from lab.results.archive import Files, Manifest
from lab.results.folder import parse_result
from lab.results.record import PATCH_FILE, Result
from lab.results.searches import Bisection, Search
from lab.results.summary import MARKS, plain, short, summarise
from lab.sharing.readme_commands import Rerun

# GitHub's limit for a comment.
LONGEST_COMMENT = 65_536
LONGEST_EXCERPT = 12_000
_SIGNATURE = "<!-- gpu-repro-lab -->"


@dataclass(frozen=True)
class Run:
    name: str
    verdict: Verdict
    reason: str
    folder: str
    """Empty, or with a slash at its end."""
    rows: list[tuple[str, str]]
    log: str


class Documents:
    def __init__(self, files: Files, manifest: Manifest) -> None:
        self._files, self._manifest = files, manifest
        self._result = parse_result(files["result.json"], "the archive")

    @staticmethod
    def is_comment(text: str) -> bool:
        return _SIGNATURE in text

    def comment(self, archive: str) -> str:
        room = LONGEST_EXCERPT
        # GitHub counts characters; counting bytes is on the safe side.
        while len((text := self._render("comment.md", archive=archive, room=room)).encode()) > LONGEST_COMMENT:
            room //= 2
        return text

    def page(self) -> str:
        return self._render("page.html", room=LONGEST_EXCERPT)

    def readme(self) -> str:
        folder = self._telling.folder
        run, pins = parse_result(self._files[f"{folder}result.json"], folder), f"{folder}requirements.txt"
        assert isinstance(run, Result)
        rerun = Rerun(run, pins, self._text(pins)) if pins in self._files else None
        return self._render("readme.md", rerun=rerun, has_dockerfile="docker/Dockerfile" in self._files)

    @cached_property
    def _runs(self) -> list[Run]:
        result = self._result
        if isinstance(result, Result):
            return [self._run(result.repro, result.verdict, result.reason, "")]
        assert isinstance(result, Search)
        return [
            self._run(probe.version + " (yanked)" * probe.yanked, probe.verdict, probe.reason, f"{probe.folder}/")
            for probe in result.runs
        ]

    @property
    def _telling(self) -> Run:
        """The run to show and to rerun: a failing one, at a boundary if there is one."""
        changes = self._result.changes if isinstance(self._result, Bisection) else ()
        sides = {side for change in changes for side in (change.before, change.after)}
        return min(self._runs, key=lambda run: (run.verdict != "reproduced", run.name.split()[0] not in sides))

    def _run(self, name: str, verdict: Verdict, reason: str, folder: str) -> Run:
        result = parse_result(self._files.get(f"{folder}result.json", b""), folder)
        logs = sorted(path for path in self._files if re.fullmatch(rf"{re.escape(folder)}[^/]+/sanitizer\..+", path))
        logs = logs if result.evidence == "sanitizer" else []
        logs += [
            f"{folder}{log}" for log in (("run/stacks.log", "run/stderr.log") if result.evidence else ["install.log"])
        ]
        log = "" if verdict == "clean" else next(filter(str.strip, map(self._text, logs)), "")
        return Run(name, verdict, reason, folder, summarise(result).rows[1:], log)

    def _text(self, path: str) -> str:
        return self._files.get(path, b"").decode(errors="replace")

    def _render(self, template: str, **more: object) -> str:
        result, telling = self._result, self._telling
        return _templates().get_template(template).render(
            result=result, summary=summarise(result), manifest=self._manifest, runs=self._runs, telling=telling,
            command=result.as_json()["command"], marks=MARKS, signature=_SIGNATURE,
            script=self._text(result.request.script), patch=self._text(PATCH_FILE),
            pins=re.sub(r" \\\n +--hash=\S+", "", self._text(f"{telling.folder}requirements.txt")), **more,
        )  # fmt: skip


def markdown_text(text: object) -> str:
    """One line in which nothing is markup, a mention or a reference."""
    line = re.sub(r"[\\`*_\[\]|~$!]", lambda sign: f"\\{sign[0]}", " ".join(plain(str(text)).split()))
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([@#])", r"\1&#8203;", line)


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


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
    return templates

"""Writes the pages and answers.json of results/, and the README's table, from real runs: `nox -s results`.

Each template asks the lab its own questions. What it says of an answer is checked, so a page cannot outlive its facts.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lab.support.cache import content_key

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RESULTS = ROOT / "results"
ANSWERS = RESULTS / "answers.json"
PAGES = ("qwen35-fa2", "verl-sft", "swift-fla", "fa4-sm100", "flashinfer-trtllm", "overflows", "found")
JOBS = RESULTS / "runs" / ".jobs"
PREPARE = "mkdir ../jobs && cd ../jobs && lab run $OLDPWD/tools/results/jobs/prepare.py --device cpu"
FLA = "https://github.com/fla-org/flash-linear-attention"


class Page:
    """What a template can ask."""

    def __init__(self, settings: argparse.Namespace) -> None:
        self._settings = settings
        self.commands: list[str] = []
        self.evidence: set[str] = set()
        self.answers: dict[str, str] = {}

    def job(self, command: str) -> Any:
        """Run a command in the folder of the reporters' own jobs, which is prepared first."""
        if PREPARE not in self.commands:
            self.commands.append(PREPARE)
        if not (JOBS / "verl-sft.sh").exists() or not self._settings.resume:
            prepare_jobs()
        return self.lab(command, JOBS)

    def lab(self, command: str, folder: Path = ROOT) -> Any:
        self.commands.append(f"lab {command}")
        kept = RESULTS / "runs" / f".page-{content_key(command)}.json"
        if not (self._settings.resume and kept.exists()):
            words = [self._settings.fla if word == FLA else word for word in shlex.split(command)]
            done = subprocess.run([sys.executable, "-m", "lab", *words, "--json"], cwd=folder, stdout=subprocess.PIPE)
            if done.returncode not in (0, 1, 125):
                sys.exit(f"lab {command} gave no result")
            kept.write_bytes(done.stdout)
        result = json.loads(kept.read_bytes())
        if result["evidence"]:
            self.evidence.add(f"`{result['evidence']}` on the {result['backend']} backend")
        return result

    def answer(self, repro: str, sentence: str) -> str:
        """What `lab triage` tells someone whose crash matches this repro."""
        self.answers[repro] = sentence
        return sentence


@cache
def prepare_jobs() -> None:
    JOBS.mkdir(exist_ok=True)
    script = HERE / "jobs" / "prepare.py"
    subprocess.run([sys.executable, "-m", "lab", "run", script, "--device", "cpu"], cwd=JOBS, check=True)


def expect(found: object, *said: object) -> str:
    if found not in said:
        sys.exit(f"A page says {said[0]!r}, and the lab now finds {found!r}. Rewrite its template.")
    return ""


def survey(package: str) -> dict[str, Any]:
    """What `survey/grow_suites.py` has stored for a package, over all its runs."""
    runs = json.loads((HERE / "survey" / f"{package}.json").read_text())
    return {key: [each for run in runs for each in run[key] or ()] for key in ("files", "grown", "findings")}


def table(search: Any) -> str:
    rows = [f"| {search['package']} | verdict | why |", "| --- | --- | --- |"]
    for (verdict, reason), probes in groupby(search["probes"], lambda probe: (probe["verdict"], cell(probe["reason"]))):
        versions = ", ".join(re.sub(r"^([0-9a-f]{8})[0-9a-f]{32}$", r"\1", probe["version"]) for probe in probes)
        rows.append(f"| {versions} | {verdict} | {reason} |")
    return "\n".join(rows)


def jobs(runs: list[Any], packages: list[str]) -> str:
    """A table of runs, with the versions of these packages."""
    rows = [[*packages, "verdict", "why"], ["---"] * (len(packages) + 2)]
    rows += [[*map(run["packages"].get, packages), run["verdict"], cell(run["reason"])] for run in runs]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def unchecked(run: Any) -> str:
    return "\n".join(
        [
            "The clean run of the real job leaves this unchecked:\n",
            *(f"- {cell(each, 500)}" for each in run["unchecked"]),
        ]
    )


def cell(reason: str, longest: int = 220) -> str:
    text = re.sub(r"\s*\(?/\S+/site-packages/\S+", "", " ".join(reason.split())).replace("|", "\\|")
    return re.sub(r"([<*])", r"\\\1", text if len(text) < longest else f"{text[:longest]}…")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", dest="pages", action="append", choices=PAGES, help="write only this page")
    parser.add_argument("--fla", default=FLA, help="a clone of flash-linear-attention, in place of its address")
    parser.add_argument("--resume", action="store_true", help="keep the answers of the last call")
    settings = parser.parse_args()
    templates = Environment(
        loader=FileSystemLoader(HERE / "templates"),
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals |= {"expect": expect, "survey": survey, "FLA": FLA}
    templates.filters |= {"table": table, "cell": cell, "jobs": jobs, "unchecked": unchecked}
    (RESULTS / "runs").mkdir(exist_ok=True)
    for name in settings.pages or PAGES:
        write_page(name, templates, settings)
    write_index(templates)


def write_page(name: str, templates: Environment, settings: argparse.Namespace) -> None:
    page, path = Page(settings), f"results/{name}.md"
    text = templates.get_template(f"{name}.md").render(page=page, lab=page.lab, job=page.job).lstrip()
    commands = "\n".join(page.commands)
    text += f"\n## Run it again\n\nEvidence: {' and '.join(sorted(page.evidence))}.\n\n```sh\n{commands}\n```\n"
    (ROOT / path).write_text(text)
    answers = {repro: each for repro, each in json.loads(ANSWERS.read_text()).items() if each["page"] != path}
    answers |= {repro: {"answer": answer, "page": path} for repro, answer in page.answers.items()}
    ANSWERS.write_text(json.dumps(answers, indent=2, sort_keys=True) + "\n")


def write_index(templates: Environment) -> None:
    """The first line of each page is its answer."""
    answers = {name: (RESULTS / f"{name}.md").read_text().splitlines()[0].strip("*") for name in PAGES}
    rows = [f"| [{name}]({name}.md) | {answer} |" for name, answer in answers.items()]
    index = "\n".join(["| report | answer |", "| --- | --- |", *rows])
    (RESULTS / "README.md").write_text(templates.get_template("index.md").render(table=index))
    readme, linked = ROOT / "README.md", index.replace("](", "](results/")
    readme.write_text(re.sub(r"\| report \| answer \|\n(\|.*\n)*", lambda _: f"{linked}\n", readme.read_text()))


if __name__ == "__main__":
    main()

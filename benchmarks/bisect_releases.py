"""`lab bisect` against the loop that a competent person would write: a fresh uv environment for each probe.

uv's cache is warm and the lab's own is empty. The loop runs the script in plain Python, and on the virtual GPU only if
the script needs a GPU. It is given the list of releases and their days for nothing, and confirms nothing.
"""

import argparse
import datetime
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from lab.environments.compiled import installation_of
from lab.environments.index import PackageIndex
from lab.environments.pins import read_pins
from lab.environments.uv import uv_variables
from lab.environments.wanted import wanted_by
from lab.guest.protocol.settings import SETTINGS_VARIABLE, Settings
from lab.model.cards import CARDS, DEFAULT_CARD
from lab.model.options import RunOptions
from lab.model.repro import find_repro
from lab.search.releases import releases_between
from lab.support.paths import GUEST
from lab.support.progress import Progress


@dataclass(frozen=True)
class Case:
    """A range of releases in which the script's verdict changes once."""

    package: str
    first: str
    last: str
    script: str
    needs_gpu: bool = False


SCRIPTS = Path(__file__).resolve().with_name("cases")
CASES = {
    "qwen35": Case("transformers", "5.2.0", "5.27.1", "qwen35-fa2", needs_gpu=True),
    "light": Case("safetensors", "0.4.0", "0.7.0", str(SCRIPTS / "light_torch.py")),
    "distilbert": Case("transformers", "4.38.0", "4.57.6", str(SCRIPTS / "tiny_distilbert.py")),
}
PYTHON = ".".join(map(str, sys.version_info[:2]))

Boundary = tuple[str, str]


def by_hand(case: Case, days: dict[str, datetime.date]) -> Boundary:
    versions = list(days)

    def passes(place: int) -> bool:
        return probe_by_hand(case, versions[place], days[versions[place]])

    old, new = 0, len(versions) - 1
    old_passes = passes(old)
    assert passes(new) != old_passes, "the ends agree"
    while new - old > 1:
        middle = (old + new) // 2
        old, new = (middle, new) if passes(middle) == old_passes else (old, middle)
    return versions[old], versions[new]


def probe_by_hand(case: Case, version: str, day: datetime.date) -> bool:
    repro = find_repro(case.script)
    assert repro.environment is not None
    lock = read_pins(repro.environment.lock.read_text())
    others = [text for text in repro.header.dependencies if not text.startswith(case.package)]
    settings = installation_of(
        {**lock, **read_pins("\n".join(others))}, wanted_by(repro, RunOptions()), PYTHON, lambda: None, Progress()
    ).settings
    exempt = [f"--exclude-newer-package={name}={repro.environment.date + datetime.timedelta(1)}" for name in lock]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "uv.toml").write_text(settings)
        install = ["pip", "install", "--python=venv", f"--exclude-newer={day}", *exempt]
        for arguments in (
            ["venv", "--python", sys.executable, "venv"],
            [*install, *repro.environment.packages, *others, f"{case.package}=={version}"],
        ):
            subprocess.run([find_uv_bin(), "--quiet", *arguments], cwd=folder, env=uv_variables(), check=True)
        variables = {"PATH": os.defpath, **(virtual_gpu(folder) if case.needs_gpu else {})}
        command = [f"{folder}/venv/bin/python", str(repro.path)]
        return subprocess.run(command, env=variables, capture_output=True).returncode == 0


def virtual_gpu(output: str) -> dict[str, str]:
    settings = Settings(output, card=CARDS[DEFAULT_CARD])
    return {"PYTHONPATH": str(GUEST / "boot"), "LAB_DEVICE": "cuda", SETTINGS_VARIABLE: settings.as_text()}


def with_the_lab(case: Case, folder: str, *options: str) -> Boundary:
    command = [sys.executable, "-m", "lab", "bisect", case.package, case.first, case.last, "--repro", case.script]
    variables = {**os.environ, "LAB_CACHE_DIR": f"{folder}/cache", "CUDA_VISIBLE_DEVICES": ""}
    # An installed lab has its own bytecode.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    ended = subprocess.run([*command, "--json", *options], cwd=folder, env=variables, capture_output=True, check=True)
    (change,) = json.loads(ended.stdout)["changes"]
    return change["before"], change["after"]


def one_round(case: Case, days: dict[str, datetime.date], *, without_forks: bool) -> tuple[Boundary, dict[str, float]]:
    """The boundary, and the seconds that each way of searching took to find it."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other_folder:
        searches: dict[str, Callable[[], Boundary]] = {
            "loop": partial(by_hand, case, days),
            "lab": partial(with_the_lab, case, folder),
            "repeat": partial(with_the_lab, case, folder),
        }
        if without_forks:
            searches["no fork"] = partial(with_the_lab, case, other_folder, "--no-fork")
        found, seconds = {}, {}
        for name, search in searches.items():
            started = time.perf_counter()
            found[name] = search()
            seconds[name] = time.perf_counter() - started
    assert len(set(found.values())) == 1, f"the searches disagree: {found}"
    return found["loop"], seconds


def compare(name: str, arguments: argparse.Namespace) -> None:
    case, index = CASES[name], PackageIndex()
    versions = releases_between(index, case.package, case.first, case.last).versions
    releases = [index.release(case.package, version) for version in versions]
    days = {str(r.version): day + datetime.timedelta(1) for r in releases if r and (day := r.day(PYTHON))}
    if not arguments.warm:
        one_round(case, days, without_forks=False)
    ratios, savings = [], []
    for _ in range(arguments.rounds):
        boundary, seconds = one_round(case, days, without_forks=arguments.forks)
        print("  " + ", ".join(f"{search} {time:.1f} s" for search, time in seconds.items()), flush=True)
        ratios.append(seconds["loop"] / seconds["lab"])
        if arguments.forks:
            savings.append(1 - seconds["lab"] / seconds["no fork"])
    forks = f"; forks save {statistics.median(savings):.0%} of the time" if savings else ""
    print(f"{name}, {len(days)} releases, {' to '.join(boundary)}: median ratio {statistics.median(ratios):.2f}{forks}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"Any of {', '.join(CASES)}. Default: all.")
    parser.add_argument("--rounds", type=int, default=3, help="A shared machine's speed changes from round to round.")
    parser.add_argument("--warm", action="store_true", help="Skip the untimed round that fills uv's cache.")
    parser.add_argument("--forks", action="store_true", help="Also time the lab with --no-fork.")
    given = parser.parse_args()
    for chosen in given.cases:
        compare(chosen, given)

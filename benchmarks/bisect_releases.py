"""`lab bisect` against the loop that a competent person would write: a fresh uv environment for each probe.

Both run the same script on the same virtual GPU, with uv's cache warm and the lab's own empty. The loop is given
the list of releases and their days for nothing, and confirms nothing.
"""

import datetime
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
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
from lab.model.repro import Repro, find_repro
from lab.search.releases import releases_between
from lab.support.paths import GUEST
from lab.support.progress import Progress

CASES = {
    "qwen35": ("transformers", "5.2.0", "5.27.1", "qwen35-fa2"),
    "light": ("safetensors", "0.4.0", "0.7.0", str(Path(__file__).with_name("cases") / "light_torch.py")),
    "distilbert": ("transformers", "4.38.0", "4.57.6", str(Path(__file__).with_name("cases") / "tiny_distilbert.py")),
}
# A shared machine changes its speed from one minute to the next.
ROUNDS = 3
PYTHON = ".".join(map(str, sys.version_info[:2]))


def by_hand(package: str, days: dict[str, datetime.date], repro: Repro) -> tuple[str, str]:
    versions = list(days)

    def passes(place: int) -> bool:
        return probe_by_hand(f"{package}=={versions[place]}", days[versions[place]], repro)

    old, new = 0, len(versions) - 1
    old_passes = passes(old)
    assert passes(new) != old_passes, "the ends agree"
    while new - old > 1:
        middle = (old + new) // 2
        old, new = (middle, new) if passes(middle) == old_passes else (old, middle)
    return versions[old], versions[new]


def probe_by_hand(pin: str, day: datetime.date, repro: Repro) -> bool:
    assert repro.environment is not None
    lock = read_pins(repro.environment.lock.read_text())
    others = [text for text in repro.header.dependencies if not text.startswith(pin.partition("==")[0])]
    settings = installation_of(
        {**lock, **read_pins("\n".join(others))}, wanted_by(repro, RunOptions()), PYTHON, lambda: None, Progress()
    ).settings
    exempt = [f"--exclude-newer-package={name}={repro.environment.date + datetime.timedelta(1)}" for name in lock]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "uv.toml").write_text(settings)
        install = ["pip", "install", "--python=venv", f"--exclude-newer={day}", *exempt]
        for arguments in (
            ["venv", "--python", sys.executable, "venv"],
            [*install, *repro.environment.packages, *others, pin],
        ):
            subprocess.run([find_uv_bin(), "--quiet", *arguments], cwd=folder, env=uv_variables(), check=True)
        variables = {"PATH": os.defpath, "PYTHONPATH": str(GUEST / "boot")}
        variables |= {"LAB_DEVICE": "cuda", SETTINGS_VARIABLE: Settings(folder, card=CARDS[DEFAULT_CARD]).as_text()}
        return not subprocess.run(
            [f"{folder}/venv/bin/python", repro.path], env=variables, capture_output=True
        ).returncode


def with_the_lab(case: tuple[str, str, str, str], folder: str) -> tuple[str, str]:
    command = [sys.executable, "-m", "lab", "bisect", *case[:3], "--repro", case[3], "--json"]
    variables = {**os.environ, "LAB_CACHE_DIR": f"{folder}/cache", "CUDA_VISIBLE_DEVICES": ""}
    # An installed lab has its own bytecode.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    printed = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True).stdout
    (change,) = json.loads(printed)["changes"]
    return change["before"], change["after"]


def timed(search: Callable[[], tuple[str, str]]) -> tuple[float, tuple[str, str]]:
    started = time.perf_counter()
    boundary = search()
    return time.perf_counter() - started, boundary


def compare(name: str, *, warm: bool) -> None:
    package, first, last, script = case = CASES[name]
    index, repro = PackageIndex(), find_repro(script)
    releases = [index.release(package, version) for version in releases_between(index, package, first, last).versions]
    days = {str(r.version): day + datetime.timedelta(1) for r in releases if r and (day := r.day(PYTHON))}
    ratios = []
    for number in range(1 if warm else 0, ROUNDS + 1):
        with tempfile.TemporaryDirectory() as folder:
            loop, expected = timed(lambda: by_hand(package, days, repro))
            lab, found = timed(lambda: with_the_lab(case, folder))
            again, _ = timed(lambda: with_the_lab(case, folder))
        assert found == expected, f"the loop found {expected}, and the lab {found}"
        if number:
            ratios.append(loop / lab)
            print(f"  loop {loop:.1f} s, lab {lab:.1f} s, ratio {loop / lab:.2f}; repeated {again:.1f} s")
    print(f"{name}, {len(days)} releases, {' to '.join(found)}: median ratio {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    # A first round fills uv's cache, unless `--warm` says that it is.
    for chosen in [name for name in sys.argv[1:] if name != "--warm"] or CASES:
        compare(chosen, warm="--warm" in sys.argv)

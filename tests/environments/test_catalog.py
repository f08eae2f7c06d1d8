"""The shipped environments and repros, and how a lock gives way."""

import datetime
import sys
from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from lab.environments.dockerfile import environment_dockerfile
from lab.environments.interpreter import describe_interpreter
from lab.environments.locking import lock_text
from lab.environments.pins import name_of, read_pins
from lab.environments.resolution import Resolver
from lab.environments.uv import Unresolvable
from lab.environments.wanted import wanted_by
from lab.model.catalog import Environment, all_environments
from lab.model.options import RunOptions
from lab.model.repro import read_repro, shipped_repros
from lab.support.paths import REPROS
from lab.support.progress import Progress
from tests.imports import imported_names, within

PATCHES = REPROS.parent / "results" / "patches"


@pytest.mark.parametrize("environment", all_environments(), ids=lambda environment: environment.name)
def test_a_lock_holds_its_description_with_hashes_and_no_address(environment):
    text = environment.lock.read_text()
    pins = read_pins(text)
    for requirement in map(Requirement, environment.packages):
        assert pins[name_of(requirement)].version in requirement.specifier
    assert all("--hash=sha256:" in pin.text for pin in pins.values())
    assert "://" not in text


@pytest.mark.parametrize("environment", all_environments(), ids=lambda environment: environment.name)
def test_a_dockerfile_is_what_its_description_gives(environment):
    assert environment.dockerfile.read_text() == environment_dockerfile(environment), "run `nox -s lock`"


@pytest.mark.parametrize("repro", shipped_repros(), ids=lambda repro: repro.name)
def test_a_shipped_repro_is_described_and_stands_alone(repro):
    assert all([repro.lab.title, repro.lab.date, repro.lab.expect.kind])
    # Some repros only judge a patch. No release changes their verdict, so no search should pick them.
    judges_a_patch = repro.name == "qwen35-packing" or (PATCHES / f"{repro.name}.diff").exists()
    assert bool(repro.lab.suspects) != judges_a_patch
    assert not [name for name in imported_names(repro.content) if within(name, "lab") or within(name, "_lab_guest")]


@pytest.fixture
def resolve(user, index, monkeypatch):
    """Resolves a script on an environment that was locked on 2025-06-01."""
    for name, value in user.variables.items():
        monkeypatch.setenv(name, value)
    for number, year in enumerate((2024, 2025, 2026), 1):
        index.add("triton", f"{number}.0", day=f"{year}-03-01")
        index.add("numpy", f"{number}.0", day=f"{year}-03-01")
        index.add("torch", f"{number}.0", day=f"{year}-03-01", requires=[f"triton=={number}.0"])
    index.add("tqdm", "1.0")
    index.add("old", "1.0", day="2024-04-01", requires=["numpy"])
    index.add("picky", "1.0", day="2024-04-01", requires=["numpy<2"])
    index.add("eager", "1.0", day="2026-04-01", requires=["torch>=3"])
    day = datetime.date(2025, 6, 1)
    environment = Environment(user.folder, "", "3.12", "12.8.1", ["torch==2.0", "triton==2.0", "numpy"], day, [], day)
    environment.lock.write_text(lock_text(environment))

    def versions(dependencies=(), with_packages=()):
        repro = read_repro(user.folder / user.script("pass", dependencies=dependencies))
        wanted = wanted_by(replace(repro, environment=environment), RunOptions(with_packages=with_packages))
        pins = Resolver().resolve(wanted, describe_interpreter(sys.executable), Progress()).pins
        return [pins[name].version for name in ("torch", "triton", "numpy")]

    return versions


@pytest.mark.parametrize(
    ("dependencies", "with_packages", "torch_triton_numpy"),
    [
        ([], [], ["2.0", "2.0", "2.0"]),
        (["torch", "numpy"], [], ["2.0", "2.0", "2.0"]),
        ([], ["old==1.0"], ["2.0", "2.0", "2.0"]),
        ([], ["picky==1.0"], ["2.0", "2.0", "1.0"]),
        (["torch==1.0"], [], ["1.0", "1.0", "2.0"]),
        (["torch==1.0"], ["torch==3.0"], ["3.0", "3.0", "2.0"]),
        ([], ["triton==3.0"], ["2.0", "3.0", "2.0"]),
        (["torch==3.0"], ["old==1.0"], ["3.0", "3.0", "2.0"]),
    ],
)
def test_the_lock_gives_way_only_where_it_must(resolve, dependencies, with_packages, torch_triton_numpy):
    assert resolve(dependencies, with_packages) == torch_triton_numpy


def test_torch_holds_against_a_package_that_wants_another(resolve):
    with pytest.raises(Unresolvable, match="torch>=3"):
        resolve(["eager"])

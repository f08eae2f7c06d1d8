"""The environments under `docker/`: Python, CUDA, torch, triton and numpy."""

import datetime
import tomllib
from dataclasses import dataclass
from pathlib import Path

from lab.support.errors import UsageError, suggestion
from lab.support.paths import ENVIRONMENTS


@dataclass(frozen=True)
class Environment:
    """One of the environments that come with the lab, as its environment.toml describes it."""

    folder: Path
    description: str
    python: str
    cuda: str
    packages: list[str]
    date: datetime.date
    report_packages: list[str]
    report_date: datetime.date

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def pins(self) -> dict[str, str]:
        """The versions of those packages that it pins."""
        return {name: version for name, _, version in (text.partition("==") for text in self.packages) if version}

    @property
    def lock(self) -> Path:
        return self.folder / "requirements.lock"

    @property
    def dockerfile(self) -> Path:
        return self.folder / "Dockerfile"


def all_environments() -> list[Environment]:
    files = sorted(ENVIRONMENTS.glob("*/environment.toml"))
    return [Environment(file.parent, **tomllib.loads(file.read_text())) for file in files]


def find_environment(name: str) -> Environment:
    known = {environment.name: environment for environment in all_environments()}
    if name not in known:
        raise UsageError(f"There is no environment named {name}. {suggestion(name, known)}")
    return known[name]

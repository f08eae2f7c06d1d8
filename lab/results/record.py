"""`result.json`. Every release must open every earlier format: add fields with defaults, and rename none."""

import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from lab.failures.failure import Failure
from lab.header import Expectation
from lab.machine import Machine
from lab.vocabulary import Evidence, Verdict

FORMAT = 1


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Request(Record):
    """What was asked for: the header, with the command line's options applied."""

    script: str
    title: str | None
    report: str | None
    environment: str | None
    with_packages: tuple[str, ...]
    without: tuple[str, ...]
    expect: Expectation
    must_reach: tuple[str, ...]
    timeout: float


class Pass(Record):
    name: str
    """Also the folder that holds its logs."""
    exit_code: int | None
    seconds: float
    variables: dict[str, str]
    sanitizer: str | None = None
    forked: bool = False


class Stored(Record):
    """What every result has, of a run or of a search."""

    format: int = FORMAT
    lab_version: str
    created: datetime.datetime
    repro: str
    path: str = ""
    """Where it was read from or written to. This is not stored, so a folder can move."""

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class Result(Stored):
    command: Literal["run"] = "run"
    verdict: Verdict
    reason: str
    evidence: Evidence | None
    backend: str
    device: str
    failure: Failure | None
    notes: tuple[str, ...]
    python: str | None
    packages: dict[str, str]
    image: str | None = None
    resolved_as_of: datetime.date | None
    kernels: dict[str, list[str]]
    request: Request
    passes: tuple[Pass, ...]
    machine: Machine
    repositories: dict[str, str] = {}
    """Of the packages that were changed, where their metadata names one."""
    reusable: bool = False
    """Whether the packages and the script alone decided, and not the machine's state or the user's other files."""

    @property
    def forked(self) -> bool:
        return any(each.forked for each in self.passes)

"""One record for every kind of failure."""

import re

from pydantic import BaseModel, ConfigDict, Field

from lab.model.header import Expectation
from lab.model.vocabulary import Kind

# These are on almost every stack, so they tell little about where a failure lies.
FRAMEWORKS = frozenset({"torch", "triton", "pytest", "_pytest", "pluggy"})


class Frame(BaseModel):
    model_config = ConfigDict(frozen=True)

    file: str
    line: int | None
    function: str
    package: str | None
    """The import name of the installed package that holds the file."""
    source: str | None = Field(default=None, exclude=True)
    """The line of code, where the traceback shows it. It is not stored: the logs have it."""


class Failure(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Kind
    message: str
    """`Type: message` for an exception."""
    site: str | None = None
    exception: str | None = None
    """The exception's type, without its module."""
    cause: str | None = None
    """`Type: message` of the exception that this one was raised from."""
    kernel: str | None = None
    """The kernel that compute-sanitizer caught."""
    rank: int | None = None
    test: str | None = None
    """The id of the pytest or unittest case that it happened in."""
    during_import: bool = False
    frames: tuple[Frame, ...] = ()
    """Outermost first."""

    @property
    def headline(self) -> str:
        """The start of the message, for one line of a summary."""
        lines = [line.strip() for line in self.message.splitlines() if line.strip()] or [self.kind]
        # numpy's and torch's comparisons put their numbers below the first line.
        text = " ".join(lines[: 3 if self.kind == "wrong-result" or lines[0].endswith(":") else 1])
        text = re.sub(r"(cannot import name .*) \(/.*\)$", r"\1", text)
        return text if len(text) <= 300 else text[:300] + "…"

    def matches(self, expected: Expectation) -> bool:
        return (
            expected.kind in (None, self.kind)
            and (expected.site is None or any(frame.package == expected.site for frame in self.frames))
            and (expected.message is None or re.search(expected.message, self.message) is not None)
        )


def site_of(frames: tuple[Frame, ...]) -> str | None:
    """The innermost installed package on a stack, a framework only if there is no other."""
    packages = [frame.package for frame in reversed(frames) if frame.package]
    return next((package for package in packages if package not in FRAMEWORKS), packages[0] if packages else None)

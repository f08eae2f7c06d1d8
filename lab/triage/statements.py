"""What a report says of one version of one package."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

Stance = Literal["fails", "works", "aside"]
"""`aside` is a version that is asked about, required or left behind: one that the failure was not seen with."""

VERSION = (
    r"\d{1,4}(?:\.\d{1,8}){1,3}(?:[.-]?(?:a|b|rc)\d{1,4})?(?:[.-]?post\d{1,4})?(?:[.-]?dev\d{0,14})?"
    r"(?:\+[A-Za-z0-9]+(?:\.[A-Za-z0-9]+)*)?(?!\.?\d)"
)


class Source(IntEnum):
    """Where a statement comes from. What a program printed counts for more than what a person wrote."""

    PATH = 0
    PROSE = 1
    COMMAND = 2
    SECOND_LIST = 3
    """conda's view, beside pip's: it may show a package that pip has since replaced."""
    LIST = 4


@dataclass(frozen=True)
class Statement:
    """One mention of a version in a report."""

    name: str
    version: str
    source: Source
    stance: Stance | None = None
    quoted: bool = False
    line: int = 0

    @property
    def public(self) -> str:
        """The version without its local part, such as +cu128."""
        return self.version.partition("+")[0]

    def covers(self, other: "Statement") -> bool:
        """2.6 covers 2.6.0."""
        return bool(re.fullmatch(rf"{re.escape(self.public)}(?:\.\d+)*", other.public))

"""Exact packages, in the form of a hashed requirements file."""

import re
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Pin:
    """One package at an exact version or address, as a line of requirements."""

    version: str | None
    """None for a package that comes from an address."""
    text: str


Pins = dict[str, Pin]


def read_pins(text: str) -> Pins:
    pins: Pins = {}
    for entry in re.split(r"(?<!\\)\n", text):
        if entry.strip() and not entry.lstrip().startswith(("#", "-")):
            requirement = Requirement(entry.split(" \\")[0])
            pins[name_of(requirement)] = Pin(exact_version(requirement), entry)
    return pins


def write_pins(pins: Pins) -> str:
    return "".join(f"{pins[name].text}\n" for name in sorted(pins))


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def exact_version(requirement: Requirement) -> str | None:
    for specifier in requirement.specifier:
        if specifier.operator in ("==", "===") and not specifier.version.endswith("*"):
            return specifier.version
    return None

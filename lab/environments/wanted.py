"""What a run asks to have installed, before anything is resolved."""

import datetime
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidName, canonicalize_name

from lab.environments.pins import name_of
from lab.environments.uv_table import UvTable, read_uv_table
from lab.guest.protocol.settings import Card
from lab.model.catalog import Environment
from lab.model.imported import implied_dependencies
from lab.model.options import Commit, Locked, RunOptions
from lab.model.packages import group_of, members, members_named_in, module_of
from lab.model.patches import Edit
from lab.model.repro import Repro
from lab.support.errors import UsageError

LATEST = "latest"


@dataclass(frozen=True)
class KernelSource:
    """How CUDA C++ is built for the virtual GPU."""

    card: Card
    choice: str
    """As `--kernels` has it."""
    edits: tuple[Edit, ...]
    """Those of the patch that change compiled files."""


@dataclass(frozen=True)
class Wanted:
    """The packages that a run asks for, before they are resolved."""

    environment: Environment | None
    requires_python: SpecifierSet
    dependencies: tuple[Requirement, ...]
    """The header's, or else those that the script's imports imply."""
    changes: tuple[Requirement, ...]
    """These replace dependencies of the same name, and an exact one sets the day."""
    projects: tuple[Path, ...]
    """Folders to build and install, as changes."""
    without: frozenset[str]
    day: datetime.date | None
    architectures: tuple[str, ...] = ()
    """The architectures to compile kernels for. It is empty where checkers stand in for them."""
    dated_by: frozenset[str] | None = None
    """The changes that set the day, if not all of them."""
    held: tuple[str, ...] = ()
    """Exact versions that a swap keeps from another probe."""
    locked: Locked | None = None
    commit: Commit | None = None
    """A commit to build and install, as a change."""
    uv: UvTable = field(default_factory=UvTable)
    provided: frozenset[str] = frozenset()
    """Packages that are there already, and so are neither resolved nor installed."""
    real_kernels: bool = False
    """Whether compiled packages must be whole even without a GPU."""
    kernels: KernelSource | None = None
    """None unless the run may get the virtual GPU."""
    patched_by_builds: frozenset[str] = frozenset()
    """The files of the patch that have gone into a wheel."""
    implied: frozenset[str] = frozenset()
    """The dependencies that nobody has asked for by name. The index may lack them."""
    preferred: tuple[str, ...] = ()
    """Exact versions that are taken if their package is needed, and if they fit."""
    is_reported: bool = False
    """Whether the dependencies are a reporter's. They then stay with their day, and give way to a change."""
    suspects: tuple[str, ...] = ()
    is_dated_by_pins: bool = False
    """With no day, take that of the newest pin: a report is at least that new."""

    @property
    def python(self) -> str | None:
        """The Python version to prefer, such as 3.12."""
        return (self.locked and self.locked.python) or (self.environment.python if self.environment else None)

    @property
    def dating_changes(self) -> list[Requirement]:
        return [change for change in self.changes if self.dated_by is None or name_of(change) in self.dated_by]

    @property
    def requirements(self) -> list[Requirement]:
        replaced = self.without | set(map(name_of, self.changes))
        requirements = [kept for kept in self.dependencies if name_of(kept) not in replaced]
        for change in self.changes:
            merged = Requirement(str(change))
            merged.extras.update(*(old.extras for old in self.dependencies if name_of(old) == name_of(change)))
            requirements.append(merged)
        return requirements


def wanted_by(repro: Repro, options: RunOptions) -> Wanted:
    dependencies = [] if options.locked else [Requirement(text) for text in repro.header.dependencies]
    changes = [change for text in options.all_changes if not _is_folder(text) for change in _changes(text)]
    projects = [Path(text).expanduser().absolute() for text in options.with_packages if _is_folder(text)]
    # A folder's address stays the same when its code changes, so it is built and known by its wheel.
    changed = set(map(name_of, changes))
    own = [] if options.backend == "current" else [d for d in dependencies if name_of(d) not in changed]
    projects += filter(None, map(_folder_of, [*changes, *own]))
    changes = [change for change in changes if not _folder_of(change)]
    implied = []
    if options.backend != "current" and not options.locked:
        named = {module_of(name_of(change)) for change in changes}
        implied = [name for name in implied_dependencies(repro) if module_of(name) not in named]
    dependencies += map(Requirement, implied)
    without = frozenset(name for text in options.without for name in members(_package_name(text)))
    _refuse_contradictions(changes, without)
    probed = frozenset(name for text in options.probed for name in members_named_in(text))
    uv = read_uv_table((repro.header.tool.model_extra or {}).get("uv", {}), options.indexes, repro.path)
    suspected = [each for each in dependencies if group_of(name_of(each)) in map(group_of, repro.lab.suspects)]
    return Wanted(
        environment=repro.environment,
        requires_python=SpecifierSet(repro.header.requires_python),
        dependencies=tuple(dependencies),
        changes=tuple(changes),
        projects=tuple(projects),
        without=without,
        day=repro.lab.date or uv.day,
        dated_by=probed or None,
        held=options.held,
        implied=frozenset(implied),
        preferred=repro.lab.prefer,
        is_reported=bool(repro.lab.expect.as_reported) and options.backend != "current" and not options.locked,
        suspects=tuple(map(group_of, repro.lab.suspects)),
        is_dated_by_pins=bool(repro.lab.expect.as_reported) and all(each.specifier for each in suspected),
        locked=options.locked,
        commit=options.commit,
        uv=uv if options.locked is None or options.locked.is_trusted else uv.only_public(),
    )


def _is_folder(text: str) -> bool:
    return "://" not in text and ("/" in text or text.startswith((".", "~")))


def _folder_of(requirement: Requirement) -> Path | None:
    address = urlsplit(requirement.url or "")
    path = Path(url2pathname(address.path))
    return path if address.scheme == "file" and path.is_dir() else None


def _changes(text: str) -> list[Requirement]:
    try:
        requirement = Requirement(re.sub(f"(?<!=)=={LATEST}$", f"==={LATEST}", text))
    except InvalidRequirement:
        raise UsageError(f"--with takes PACKAGE==VERSION or a project's ./folder, not {text!r}.") from None
    rest = str(requirement).removeprefix(requirement.name)
    return [Requirement(name + rest) for name in members(requirement.name)]


def _package_name(text: str) -> str:
    try:
        return canonicalize_name(text, validate=True)
    except InvalidName:
        raise UsageError(f"--without takes a package's name alone, not {text!r}.") from None


def _refuse_contradictions(changes: list[Requirement], without: frozenset[str]) -> None:
    seen: dict[str, Requirement] = {}
    for change in changes:
        name = name_of(change)
        if name in without:
            raise UsageError(f"{name} is named by both --with and --without.")
        if seen.setdefault(name, change) != change:
            raise UsageError(f"--with names {name} twice: {seen[name]} and {change}.")

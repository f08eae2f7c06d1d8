"""`lab new`: a repro's text, from a report or from nothing. The report's words stay strings and comments."""

import datetime
import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from lab.failures.failure import FRAMEWORKS, Failure
from lab.model.packages import group_of
from lab.model.vocabulary import GENERIC, STICKY
from lab.support.errors import UsageError
from lab.support.secrets import Secrets
from lab.triage.package_names import is_known_module
from lab.triage.report import Triage, pinned

# An unfinished script must not end well, or it would count as clean.
_TO_DO = """raise NotImplementedError("replace this line with the call that fails")
"""
TEMPLATE = f"""# /// script
# requires-python = ">=3.11"
# dependencies = []  # such as "transformers==5.3.0"
#
# [tool.lab]
# title = "What fails, in one line"
# # environment = "cu128-torch2.10"  # brings torch and triton; see `lab list`
# suspects = []
#
# [tool.lab.expect]
# kind = "illegal-address"
# ///
{_TO_DO}"""
# A checker can tell whether their kernels ran, so a script that falls back to other code is not called clean.
_CHECKED = ("flash_attn", "fla", "liger_kernel")
MOST_CHOSEN = 6
OLDEST_PYTHON = "3.11"
# The parts of a message that change from run to run.
_VARYING = re.compile(r"\d|(?<!\w)/|\w:\\|\n")
_HEADER_MARK = re.compile(r"^(\s*#\s*)///", re.MULTILINE)
_TOKEN = re.compile(r"\b(?:hf_|sk-|ghp_)[A-Za-z0-9]{20,}")


@dataclass(frozen=True)
class Draft:
    """The text of a new repro, with notes on what is left to do."""

    text: str
    notes: tuple[str, ...] = ()


def check_target(file: str) -> Path:
    path = Path(file).expanduser()
    if path.exists() or path.is_symlink():
        raise UsageError(f"{file} exists, and `lab new` never overwrites. Choose another name.")
    if path.suffix != ".py":
        raise UsageError(
            f"A repro is a Python script, so its name ends in .py; {file} does not. A report goes after --from."
        )
    return path


def write_draft(path: Path, draft: Draft) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(draft.text)


def draft_from(read: Triage) -> Draft:
    requirements, notes = _requirements(read)
    body, remarks = _body(read)
    if read.failure is None:
        notes.append("the report shows no failure, so `expect` holds a placeholder")
    header = _header(read, requirements)
    return Draft(_TOKEN.sub("[hidden]", Secrets().hide(header + body)), (*notes, *remarks))


def header_of(top: Mapping[str, object], table: Mapping[str, object], expect: Mapping[str, object]) -> str:
    """A PEP 723 header. The lab's two tables leave out their empty values."""
    lines = [f"{key} = {_toml(value)}" for key, value in top.items()]
    for name, values in (("tool.lab", table), ("tool.lab.expect", expect)):
        lines += ["", f"[{name}]", *(f"{key} = {_toml(value)}" for key, value in values.items() if value)]
    return "".join(f"# {line}".rstrip() + "\n" for line in ["/// script", *lines, "///"])


def _header(read: Triage, requirements: list[str]) -> str:
    failure, site = read.failure, read.site_package
    environment = read.environment if _needs_torch(read) else None
    # A floor above the lab's own Python would make the script untestable where no other can be had.
    python = min(read.setup.python or OLDEST_PYTHON, OLDEST_PYTHON, key=Version)
    suspects = [read.distribution(module) for module in read.stack_modules if module not in FRAMEWORKS]
    suspects = [*read.setup.working, *suspects] or [read.distribution(module) for module in read.stack_modules[:1]]
    table = {
        "title": failure and _title(failure, site),
        "environment": environment and environment.name,
        "report": read.address,
        "suspects": list(dict.fromkeys(map(group_of, suspects))),
        "must-reach": [site] if failure and failure.kind in STICKY and site in _CHECKED else None,
    }
    expect = {
        "kind": failure.kind if failure else "illegal-address",
        "site": site if site and site.isidentifier() else None,
        "message": steady_start_of(failure) if failure and failure.kind in GENERIC else None,
    }
    return header_of({"requires-python": f">={python}", "dependencies": requirements}, table, expect)


def _title(failure: Failure, site: str | None) -> str:
    return (f"{site}: " if site else "") + failure.headline[:100]


def steady_start_of(failure: Failure) -> str:
    """The message's steady start. Without it, the unfinished script's own error would count as the crash."""
    kind, colon, words = failure.headline.partition(":")
    start = kind.rpartition(".")[2] + colon + _VARYING.split(words)[0] if failure.exception else failure.headline
    return re.escape(start[:80].rstrip(" :")).replace("\\ ", " ")


def _toml(value: object) -> str:
    """JSON's strings and lists are TOML's, once what cannot be printed is gone."""
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(each)}' for key, each in value.items())} }}"
    return "".join(filter(str.isprintable, json.dumps(value, ensure_ascii=False)))


def _needs_torch(read: Triage) -> bool:
    modules = {*read.stack_modules, *(read.code.modules if read.code else ())}
    on_gpu = read.failure is not None and read.failure.kind not in (*GENERIC, "hang", "segfault", "wrong-result")
    return (
        on_gpu
        or "torch" in read.setup.failing
        or not modules.isdisjoint({"torch", "triton", "transformers", *_CHECKED})
    )


def _requirements(read: Triage) -> tuple[list[str], list[str]]:
    failing, notes = read.setup.packages, []
    imported = [m for m in (read.code.modules if read.code else ()) if m not in sys.stdlib_module_names]
    # Any other name may be the reporter's own file, and a stranger's package on the index.
    unknown = [
        m for m in imported if not (is_known_module(m) or m in read.stack_modules or read.distribution(m) in failing)
    ]
    modules = [m for m in (*read.stack_modules, *imported) if m not in unknown and m.isidentifier() and m.isascii()]
    names = [read.distribution(module) for module in modules if not module.startswith("_") and not module.endswith("_")]
    # A short list is what the reporter thinks relevant. A long one is everything that they have.
    names += [*read.setup.working, *(failing if len(failing) <= MOST_CHOSEN and not modules else ())]
    offered = pinned(read.environment) if _needs_torch(read) else {}
    requirements, unpinned = [], []
    for name in dict.fromkeys([*names, *(["torch"] if offered else [])]):
        version = failing.get(name)
        if name in offered and (version is None or f"{offered[name]}.".startswith(f"{version}.")):
            continue
        if version is None or Version(version).is_devrelease or (name == "torch" and Version(version).is_prerelease):
            unpinned.append(name + (f" (the report has the unreleased {version})" if version else ""))
            if name not in offered:
                requirements.append(name)
        else:
            is_series = re.fullmatch(r"\d+\.\d+", version)
            requirements.append(f"{name}=={version}.*" if is_series else f"{name}=={version}")
    if unpinned:
        notes.append(f"no version to pin for {', '.join(unpinned)}; `lab triage --fingerprint` may find one")
    if unknown:
        notes.append(f"the code imports {', '.join(unknown)}; add what provides them to `dependencies`")
    return requirements, notes


def _body(read: Triage) -> tuple[str, list[str]]:
    code = read.code
    if code is None:
        return _TO_DO, ["the report has no code: write the call that fails in place of the last line"]
    # A second header would be refused, and must not be obeyed.
    text = _HEADER_MARK.sub(r"\1(header)", code.text)
    if code.flaw or not code.modules:
        comments = "".join(f"# | {line}".rstrip() + "\n" for line in text.splitlines())
        reason = code.flaw or "it is a fragment, with no imports"
        return f"\n# The report's code:\n{comments}\n{_TO_DO}", [f"the report's code is there as a comment: {reason}"]
    notes = ["the code and the package names are the reporter's: read them before you run it"]
    if "from_pretrained" in text:
        notes.append("it downloads weights; a tiny model made from a config is quicker to bisect")
    return f"\n{text}\n", notes

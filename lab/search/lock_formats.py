"""Turns the lists of packages that pip, uv and conda write into lines of requirements."""

import json
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.environments.uv import run_uv
from lab.support.errors import CannotTest, LabError, UsageError
from lab.support.progress import Progress

# Options, fences, headings, rules, what pip prints around its list, and the prompt that was copied with it.
_NO_PACKAGE = re.compile(
    r"--(?!editable)|-[if] |```|[-─ ]+$|(Package|Name)\s+Version|Using Python|List of packages in environment"
    r"|\[notice\]|(WARNING|DEPRECATION|Note|warning):|You (should consider|are using pip)"
    r"|(.*[$#%>] *|!)?(\S*python\S* -m |uv )?(pip3?|conda|(micro)?mamba) (list|freeze|env export)\b"
    # The remains of an interrupted install, such as ~orch.
    r"|[~-]\w[\w.-]*\s+\d\S*$"
)
_ROW = re.compile(r"(?P<name>[\w.-]+)\s+(?P<version>\d[\w.+!-]*)(?:\s+(?P<more>\S.*))?")
_CONDA_ROW = re.compile(
    r"(?:- )?(?:[\w/-]+::)?(?P<name>[\w.-]+)[ \t=]+(?P<version>\w[\w.+!]*)[ \t=]+(?P<build>[\w.+]+|<\w+>)"
    r"(?:\s+\S+)?"
)
_CONDA_FILE = re.compile(
    r"^dependencies:|^[# ]*Name +Version +Build +Channel|^[\w.-]+=[\w.+!]+=\w| (pypi|(py\d*)?h[0-9a-f]{7})_\d",
    re.MULTILINE,
)
_CONDA_YAML_LINE = re.compile(r"\w+:|- pip:|- [\w:/.-]+$")
# conda's names for packages that PyPI calls otherwise. None marks a part of conda, or of another package.
_PYPI_NAMES = {
    "pytorch": "torch",
    "torchtriton": "triton",
    "matplotlib-base": "matplotlib",
    "brotli-python": "brotli",
    "msgpack-python": "msgpack",
    "python-tzdata": "tzdata",
    "python-xxhash": "xxhash",
    "python-fastjsonschema": "fastjsonschema",
    "py-opencv": "opencv-python",
    **dict.fromkeys(("numpy-base", "pytorch-gpu", "pytorch-cpu", "pyarrow-core", "libmambapy", "menuinst", "pycosat")),
    **dict.fromkeys(("mkl-service", "mkl_fft", "mkl_random", "ruamel_yaml", "python")),
}


@dataclass(frozen=True)
class Entry:
    """One package of a lock."""

    where: str
    requirement: str
    is_editable_row: bool = False
    """A table gives it a version, but its code is in a folder of its owner's."""
    is_condas_build: bool = False


def entries_in(text: str, place: str) -> list[Entry]:
    if re.search(r"^\[\[package\]\]", text, re.MULTILINE):
        return [Entry("a package", entry.requirement) for entry in _in_pip_output(_exported(text, place))]
    if re.match(r"\s*\[\s*\{", text):
        return _in_json(text, place)
    return list(_in_conda_output(text) if _CONDA_FILE.search(text) else _in_pip_output(text))


def _lines(text: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        line = re.sub(r"\x1b\[[\d;]*m", "", line).replace("\N{NO-BREAK SPACE}", " ").strip()
        line = re.sub(r"(^|\s)(#|--hash=).*|\\$", "", line).strip()
        if re.match(r"-[rc]\b|--(requirement|constraint)", line):
            raise UsageError(f"Line {number} of a lock includes another file. Give the output of `pip freeze` itself.")
        if line and not _NO_PACKAGE.match(line):
            yield f"line {number}", line


def _in_pip_output(text: str) -> Iterator[Entry]:
    """`pip freeze`, a requirements file, or the table of `pip list`."""
    # With -v every row has a location, and an editable one has two.
    is_verbose = re.search(r"Location\s+Installer", text) is not None
    for where, line in _lines(text):
        if row := _ROW.fullmatch(line):
            folders = re.findall(r"(?:^|\s)(?:[/~]|[A-Za-z]:\\)", row["more"] or "")
            is_editable = len(folders) > (1 if is_verbose else 0)
            yield Entry(where, f"{row['name']}=={row['version']}", is_editable_row=is_editable)
        else:
            yield Entry(where, line)


def _in_json(text: str, place: str) -> list[Entry]:
    try:
        # pip's notices may follow the list.
        rows, _ = json.JSONDecoder().raw_decode(text.lstrip())
        if any("build_string" in row for row in rows):
            return list(_in_conda_output("\n".join("{name} {version} {build_string}".format(**row) for row in rows)))
        return [
            Entry(f"package {row['name']}", f"{row['name']}=={row['version']}", "editable_project_location" in row)
            for row in rows
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{place} is not the JSON that `pip list` or `conda list` writes.") from None


def _in_conda_output(text: str) -> Iterator[Entry]:
    """`conda list`, with or without --export, or `conda env export`. Only Python's packages count."""
    for where, line in _lines(text):
        row = _CONDA_ROW.fullmatch(line)
        if row is None:
            if not _CONDA_YAML_LINE.match(line):
                yield Entry(where, line.removeprefix("- "))
        elif row["build"] in ("pypi_0", "dev_0", "<pip>"):
            yield Entry(where, f"{row['name']}=={row['version']}", is_editable_row=row["build"] == "dev_0")
        elif _is_for_python(row["build"]) and not re.match(r"_?(ana)?conda", row["name"]):
            name = _PYPI_NAMES.get(row["name"], row["name"])
            if name is not None:
                yield Entry(where, f"{name}=={row['version']}", is_condas_build=True)


def _is_for_python(build: str) -> bool:
    """conda names such builds py312h..., pyhd8ed..., or cuda126_py312..., and a C library's otherwise."""
    return re.search(r"(^|_|\d)py(\d|h|_|pi)", build) is not None


def _exported(uv_lock: str, place: str) -> str:
    """What `uv sync` would install, without the project itself. uv needs no pyproject.toml for this."""
    has_root = re.search(r'^source = \{ (editable|virtual) = "\." \}', uv_lock, re.MULTILINE) is not None
    options = ["--no-emit-project"] if has_root else ["--all-packages", "--no-emit-workspace"]
    with tempfile.TemporaryDirectory(prefix="lab-lock-") as folder:
        Path(folder, "uv.lock").write_text(uv_lock)
        try:
            arguments = ("export", "--frozen", "--offline", "--no-hashes", "--directory", folder, *options)
            return run_uv(*arguments, progress=Progress())
        except (LabError, CannotTest) as error:
            why = str(error).replace(f"{folder}/", "")
            raise UsageError(f"{place} is not a uv.lock that can be read: {why}") from None

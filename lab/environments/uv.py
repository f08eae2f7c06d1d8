"""Runs uv, and tells a package's failure from the machine's."""

import os
import re
import subprocess
import tempfile
import threading
import tomllib
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakKeyDictionary

from uv import find_uv_bin

from lab.environments.index_settings import index_settings
from lab.support.errors import CannotInstall, MachineFault, UsageError
from lab.support.progress import Progress

# The user's settings for their own projects, which would change what gets installed or where.
_IGNORED_VARIABLES = re.compile(
    r"UV_(CONFIG_FILE|NO_CONFIG|(BUILD_)?CONSTRAINT|OVERRIDE|EXCLUDE.*|RESOLUTION|PRERELEASE|PYTHON|SYSTEM_PYTHON"
    r"|TORCH_BACKEND|REQUIRE_HASHES|NO_VERIFY_HASHES|NO_BUILD.*|NO_BINARY.*|VENV_SEED|COMPILE_BYTECODE|PROJECT"
    r"|WORKING_DIR.*)|VIRTUAL_ENV|CONDA_PREFIX|PYTHON(PATH|HOME|OPTIMIZE|WARNINGS)"
)
# The user's variables win over the lab's, except for these, which the user has set for a real card.
_OF_THE_CARD = ("CUDA_VISIBLE_DEVICES", "TORCH_CUDA_ARCH_LIST")
_MACHINE_TROUBLE = re.compile(
    r"No space left on device|Disk quota exceeded|Read-only file system|Cannot allocate memory|signal: 9"
    r"|Failed to fetch|error sending request|Request failed after|HTTP status (client|server) error"
    r"|network was disabled|[Nn]etwork connectivity is disabled|could not be queried|40[13] (Forbidden|Unauthorized)"
    r"|Hash mismatch"
    r"|Git operation failed|network timeout|Failed to extract archive"
)
_NO_WHEEL = re.compile(r"can't be installed because it (doesn't have|has no)")
_NOT_LISTED = re.compile(r"(?:there (?:are no versions|is no version) of|No compatible version found for:) ([\w.-]*\w)")
_FAILED_BUILD = re.compile(r"Failed to (?:download and )?build `([^`]+)`")

_running: WeakKeyDictionary[threading.Thread, subprocess.Popen[str]] = WeakKeyDictionary()


class Unresolvable(CannotInstall):
    """No set of versions meets the requirements."""


def run_uv(*arguments: str | Path, progress: Progress, settings: str = "", variables: Mapping[str, str] = {}) -> str:
    """uv's standard output, and then any debug log. `settings` is a uv.toml that adds to the user's own."""
    # In an empty folder, uv does not read the settings of the user's current project.
    with tempfile.TemporaryDirectory(prefix="lab-uv-") as folder, tempfile.TemporaryFile("w+") as output:
        Path(folder, "uv.toml").write_text(settings)
        with subprocess.Popen(
            [find_uv_bin(), "--color=never", *arguments],
            cwd=folder,
            env={
                **variables,
                **uv_variables(),
                **{name: variables[name] for name in _OF_THE_CARD if name in variables},
            },
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            errors="replace",
        ) as process:
            lines, debug_lines = [], []
            _running[threading.current_thread()] = process
            try:
                for line in process.stderr or ():
                    if line.startswith("DEBUG "):
                        debug_lines.append(line)
                    else:
                        lines.append(line)
                        progress.detail(line.rstrip())
            except BaseException:
                process.kill()
                raise
        _require_listings("".join([*lines, *debug_lines]), settings)
        # uv only warns of settings that it cannot read, and goes on without them.
        if process.returncode or any("Failed to parse" in line and "uv.toml" in line for line in lines):
            raise uv_error("".join(lines))
        output.seek(0)
        return "".join([output.read(), *debug_lines])


def _require_listings(log: str, settings: str) -> None:
    """uv takes any page, even a proxy's notice of maintenance, for a listing without files."""
    if packages := set(_NOT_LISTED.findall(" ".join(log.split()))):
        # A cached run never needs this slow import.
        from lab.environments.index import require_listing

        urls = tuple(index["url"] for index in tomllib.loads(settings).get("index", ()) if not index.get("explicit"))
        for package in sorted(packages):
            require_listing(package, urls)


def kill_uv_of(thread: threading.Thread) -> None:
    if process := _running.get(thread):
        process.kill()


def uv_variables() -> Mapping[str, str]:
    variables = {name: value for name, value in os.environ.items() if not _IGNORED_VARIABLES.fullmatch(name)}
    if url := index_settings().from_pip:
        variables["UV_DEFAULT_INDEX"] = url
    variables.setdefault("MAX_JOBS", compile_jobs())
    if cache := variables.get("UV_CACHE_DIR"):
        variables["UV_CACHE_DIR"] = os.path.abspath(cache)
    return variables


def compile_jobs() -> str:
    """One nvcc job on flash-attn takes up to 9 GB, and runs threads of its own."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return os.environ.get("MAX_JOBS") or str(max(1, min((os.cpu_count() or 2) // 2, memory // (9 * 2**30))))


def uv_error(log: str) -> Exception:
    """The exception for a failed call. It becomes a verdict only if the packages are known to be at fault."""
    error = log[max(0, log.find("error: ")) :]
    summary = " ".join(re.sub(r"^\s*(error|cause): ", "", error, flags=re.MULTILINE).split())
    if "Failed to parse" in log and "uv.toml" in log:
        return UsageError(f"uv refuses the header's [tool.uv]: {_shorten(' '.join(log.split()))}")
    if not _MACHINE_TROUBLE.search(error):
        if build := _FAILED_BUILD.search(error):
            last_words = re.findall(r"^\s+([\w.]*(?:Error|error)\b.*)", error, re.MULTILINE)
            return CannotInstall(f"{build[1]} does not build" + (f": {last_words[-1][:300]}" if last_words else ""))
        if "No solution found" in error:
            cause = summary.partition("resolving dependencies")[2].partition(" hint:")[0].strip(" :")
            return Unresolvable(f"the pins do not resolve: {_shorten(cause or summary)}")
        if _NO_WHEEL.search(summary):
            return CannotInstall(_shorten(summary))
    if re.search(r"40[13] (Forbidden|Unauthorized)", error):
        return MachineFault(
            f"A package index wants credentials. Put them in its address, or in ~/.netrc. {_shorten(summary)}"
        )
    return MachineFault(f"uv could not finish: {_shorten(summary) or 'it was killed'}")


def _shorten(text: str) -> str:
    return text if len(text) <= 700 else f"{text[:350]} … {text[-350:]}"

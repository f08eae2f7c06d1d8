"""`lab replay`: an archive's runs again, with exactly their packages.

An archive is a stranger's code, and so are the packages that it names. Resolving would run their setup.py on this
machine, so a replay resolves nothing.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from lab.environments.pins import read_pins, write_pins
from lab.environments.resolution import Resolver
from lab.model.accepted import Accepted
from lab.model.machine import visible_gpus
from lab.model.options import VARIABLE_NAME, Locked, RunOptions, SearchOptions
from lab.model.patches import patch_of
from lab.model.repro import Repro, command_repro, read_repro
from lab.model.vocabulary import DeviceChoice
from lab.results.archive import Archive
from lab.results.folder import draft_folder, folder_name, parse_result
from lab.results.record import PATCH_FILE, Result, Stored
from lab.results.searches import Bisection, Search
from lab.search.dispatch import run_as_asked
from lab.search.prober import Prober, Trial
from lab.search.rerun import repeat
from lab.sharing.added_files import lay_out, link_missing
from lab.sharing.confinement import confined
from lab.sharing.redaction import is_reachable
from lab.support.errors import LabError, UsageError
from lab.support.progress import Progress
from lab.support.secrets import HIDDEN

_HASHES = re.compile(r"( \\\n +--hash=\w+:[0-9a-f]+)*")


@dataclass(frozen=True)
class Replay:
    """What a replay found, and how that compares with the archive."""

    result: Stored
    agrees: bool
    differences: list[str]


def replay(archive: Archive, options: RunOptions, progress: Progress, *, trust: bool) -> Replay:
    original = archive.result
    if options.command:
        raise UsageError("A replay runs what the archive holds, so it takes no --command.")
    # Without added files a command runs in the working directory, which a stranger's may see only with permission.
    if original.request.command and not (trust or archive.manifest.added or os.getcwd() in options.mounts):
        raise LabError(
            "This archive holds a command, which runs in your working directory. Go to a folder that has its files, "
            "and pass `--mount .` to let it read them in Docker."
        )
    options = _as_recorded(original, archive, options if trust else _confined(options, original))
    with tempfile.TemporaryDirectory(prefix="lab-replay-") as folder:
        repro, options = _prepared(archive, options, Path(folder))
        result: Stored
        if isinstance(original, Search):
            trials = [Trial(run.version, _locked(archive, f"{run.folder}/", options, trust)) for run in original.runs]
            search = SearchOptions(no_cache=True, no_fork=True, is_sampling=True)
            bare = replace(options, locked=Locked("", is_trusted=trust))
            with draft_folder() as draft, Prober(repro, bare, search, Resolver(), draft) as prober:
                result = prober.publish(repeat(original, trials, prober, progress))
        elif trust and "requirements.txt" not in archive.files:
            # The run stopped before it had packages, perhaps for lack of a GPU that this machine has.
            changes = tuple(text for text in original.request.with_packages if "/" not in text and text[:1] != ".")
            result = run_as_asked(repro, replace(options, with_packages=options.with_packages or changes), progress)
        else:
            result = run_as_asked(repro, _locked(archive, "", options, trust), progress)
    differences = [*_differences(original, result), *archive.manifest.left_out]
    altered = sorted({path.rpartition("/")[2] for path in archive.manifest.altered})
    differences += [f"{name} was altered by redaction, so it is not as it ran." for name in altered]
    differences += [
        f"The run had a value for {name} that was not stored; pass yours with --env {name}."
        for name in sorted(original.request.variables.keys() - options.env.names)
    ]
    return Replay(result, result.agrees_with(original), differences)


def _confined(options: RunOptions, original: Stored) -> RunOptions:
    why = "An archive is a stranger's code, and so are its packages, so a replay runs in Docker."
    remedy = "To run it on this machine as it is, read it (`lab show`, `tar -xf`) and pass --trust."
    return confined(options, why, remedy, _without_a_card(original))


def _without_a_card(original: Stored) -> DeviceChoice:
    """A run that had no GPU at all, as before there was a virtual one, gets none again."""
    return "cpu" if original.virtual_gpu is None and original.evidence in ("cpu", "cpu-check") else "virtual"


def _as_recorded(original: Stored, archive: Archive, options: RunOptions) -> RunOptions:
    """The options that the user gives now override the recorded ones."""
    request = original.request
    patch = patch_of(PATCH_FILE, archive.files[PATCH_FILE]) if PATCH_FILE in archive.files else None
    device = options.device
    if device == "auto" and _without_a_card(original) == "cpu" and not (options.card or visible_gpus()):
        device = "cpu"
    options = original.options_to_repeat(
        options, sanitizer=request.sanitizer, grow=request.grow, no_launch_blocking=not request.launch_blocking
    )
    return replace(
        options,
        device=device,
        without=(*request.without, *options.without),
        env=options.env.updated(_variables(original, options)),
        accept=options.accept or (Accepted(request.accepted) if request.accepted else None),
        patch=options.patch or patch,
        indexes=(*options.indexes, *filter(is_reachable, request.indexes)),
    )


def _variables(run: Stored, options: RunOptions) -> dict[str, str]:
    stored = {
        name: value
        for name, value in run.request.variables.items()
        if HIDDEN not in value and VARIABLE_NAME.fullmatch(name) and name not in options.env.passed_through
    }
    return {**stored, **options.env.given}


def _prepared(archive: Archive, options: RunOptions, scratch: Path) -> tuple[Repro, RunOptions]:
    """An archive with added files runs in a fresh folder that holds them, so they replace no file of the user's."""
    if not archive.manifest.added:
        return _repro(archive, scratch), options
    work = scratch / "work"
    repro = _repro(archive, lay_out(archive, work))
    # The links are made last, so that nothing is written through one.
    if os.getcwd() in options.mounts:
        link_missing(Path.cwd(), work)
    return repro, replace(options, working_folder=str(work))


def _repro(archive: Archive, folder: Path) -> Repro:
    request = archive.result.request
    if request.command:
        return command_repro(request.command)
    if request.script not in archive.files:
        raise LabError("The archive has no script.")
    script = folder / f"{folder_name(archive.result.repro).lstrip('.-') or 'repro'}.py"
    script.write_bytes(archive.files[request.script])
    script.chmod(0o644)
    return read_repro(script)


def _locked(archive: Archive, folder: str, options: RunOptions, trust: bool) -> RunOptions:
    run = parse_result(archive.files.get(f"{folder}result.json", b""), f"the archive's {folder or 'run'}")
    pins = archive.files.get(f"{folder}requirements.txt")
    result = archive.result
    changes = result.changes if isinstance(result, Bisection) and result.of_commits else ()
    home = next((change.repository for change in changes if change.repository), None)
    if pins and home and isinstance(result, Bisection):
        # A commit's wheel stayed behind, but its source is public.
        commit = next(probe.version[:40] for probe in result.runs if f"{probe.folder}/" == folder)
        pins = re.sub(rb"(?m) @ file:(.*\\\n)*.*", lambda _: f" @ git+{home}@{commit}".encode(), pins)
    series = re.match(r"3\.\d{1,2}", run.python or "") if isinstance(run, Result) else None
    text, obstacle = _installable(pins)
    locked = Locked(text, series[0] if series else None, trust, obstacle=obstacle)
    # A matrix gives each run variables of its own.
    return replace(options, locked=locked, env=options.env.updated(_own_variables(run, archive.result)))


def _own_variables(run: Stored, whole: Stored) -> dict[str, str]:
    variables = _variables(run, RunOptions())
    return {name: value for name, value in variables.items() if whole.request.variables.get(name) != value}


def _installable(content: bytes | None) -> tuple[str, str | None]:
    """Return the pins and hashes, or why they cannot be used. They may not steer the installer or name a local file."""
    if content is None:
        return "", "this run never got its packages, and resolving them needs --trust"
    try:
        pins = read_pins(content.decode())
    except (InvalidRequirement, UnicodeDecodeError):
        return "", "its pins cannot be read, or redaction took an address out of them"
    for name, pin in pins.items():
        line = pin.text.split(" \\")[0]
        url = Requirement(line).url
        if url and not re.match(r"(git\+)?https://", url):
            return "", f"{name} came from a file or a folder that the archive does not hold"
        if re.search(r"\s-|\$\{", line) or not _HASHES.fullmatch(pin.text.removeprefix(line)):
            raise UsageError(f"The archive's pin of {name} has more in it than a version and hashes.")
    return write_pins(pins), None


def _differences(then: Stored, now: Stored) -> Iterator[str]:
    old, new = _facts(then), _facts(now)
    for name in old:
        if old[name] != new[name]:
            yield f"{name}: {old[name] or 'none'} there, {new[name] or 'none'} here"


def _facts(result: Stored) -> dict[str, object]:
    machine = result.machine
    return {
        "GPU": ", ".join(gpu.name for gpu in machine.gpus),
        "driver": next((gpu.driver for gpu in machine.gpus), None),
        "system": machine.system,
        "processor": machine.processor,
        "cores": machine.cores,
        "GiB of memory": round(machine.memory_mib / 1024),
        "Python": result.python if isinstance(result, Result) else None,
        "backend": result.backend,
        "evidence": result.evidence,
        "gpu-repro-lab": result.lab_version,
        "virtual GPU": result.virtual_gpu,
    }

"""Calls uv's installer, for an environment or an overlay."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from lab.environments.compiled import Installation
from lab.environments.installed_files import damaged_packages
from lab.environments.pins import write_pins
from lab.environments.uv import run_uv
from lab.support.errors import CannotInstall, MachineFault
from lab.support.progress import Progress


def install_pins(
    installation: Installation,
    folder: Path,
    target: Sequence[str | Path],
    progress: Progress,
    variables: Mapping[str, str] = {},
) -> None:
    """Install into the folder. `target` has the options that point uv to it."""
    (requirements := folder / "requirements.txt").write_text(write_pins(installation.pins))
    command = ("pip", "install", "--no-deps", *target, "-r", requirements)
    run = partial(run_uv, *command, settings=installation.settings, variables=variables)

    def install(*options: str) -> None:
        # A hash identifies a file, so the index need not be asked if uv's cache has them all.
        if all("--hash=" in pin.text for pin in installation.pins.values()):
            with suppress(MachineFault, CannotInstall):
                run(*options, "--offline", "--no-build", progress=Progress())
                return
        run(*options, progress=progress)

    install()
    # uv hard-links files from its cache, so an edit in any environment reaches the cache and every later install.
    if damaged := sorted(set(damaged_packages(folder))):
        progress.stage(f"Fetching {', '.join(damaged)} again, since the files in uv's cache were changed")
        # Without --force it would wait for every other uv process to end, even one that started the lab.
        run_uv("cache", "clean", "--force", *damaged, progress=progress)
        try:
            install(*(f"--reinstall-package={name}" for name in damaged))
        except MachineFault as fault:
            raise MachineFault(f"The cached files of {', '.join(damaged)} were damaged, and {fault}") from None

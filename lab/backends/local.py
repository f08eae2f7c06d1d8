"""Runs a script as a process of this machine."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lab.backends.base import Launch, guest_command, guest_variables
from lab.environments.interpreter import Interpreter
from lab.environments.toolchain import with_the_compilers_folders
from lab.model.machine import find_cuda_program
from lab.support.cache import cached_folder, content_key
from lab.support.errors import MachineFault
from lab.support.paths import GUEST
from lab.support.progress import Progress

# All else is dropped. PYTHONOPTIMIZE strips asserts and PYTHONPATH hides the package under test, each a
# false "clean"; and a token that the script never sees cannot reach its logs.
INHERITED = (
    # The account.
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "PYTHONUSERBASE"),
    # Which GPU, and where CUDA is.
    *("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"),
    *("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "LD_LIBRARY_PATH", "LIBRARY_PATH", "TRITON_LIBCUDA_PATH"),
    # The compilers with which Triton and torch build their helpers.
    *("CC", "CXX"),
    # Where models are cached.
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE"),
    *("TRANSFORMERS_CACHE", "HF_HUB_OFFLINE", "TORCH_HOME", "MODELSCOPE_CACHE"),
    # Which mirror has them, and how to reach it.
    *("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"),
    *("MODELSCOPE_ENDPOINT", "MODELSCOPE_DOMAIN"),
    # What this machine needs for TLS, and for OpenBLAS to be right on its processor.
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"),
)


def inherited_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in INHERITED if name in os.environ}


@contextmanager
def shared_bytecode(python: Interpreter, progress: Progress) -> Iterator[dict[str, Any]]:
    """The setting with which the guest keeps bytecode in the lab's cache, for packages that have none."""
    with cached_folder("bytecode", content_key(python), lambda _: None, progress) as folder:
        yield {"bytecode_folder": str(folder)}


@dataclass(frozen=True)
class LocalRuntime:
    """A Python of this machine that is ready to run scripts."""

    python: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the guest's `Settings`."""
    overlay: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    def find_sanitizer(self) -> str | None:
        return find_cuda_program("compute-sanitizer")

    def variables_for(self, launch: Launch) -> dict[str, str]:
        inherited = inherited_variables()
        # So that `python`, `torchrun` and `ninja` are this environment's.
        inherited["PATH"] = f"{os.path.dirname(self.python)}:{inherited.get('PATH', os.defpath)}"
        if self.overlay:
            inherited["PATH"] = f"{self.overlay}/bin:{inherited['PATH']}"
        # An empty cache keeps Triton from loading a kernel that another run compiled.
        inherited["TRITON_CACHE_DIR"] = str(launch.output.with_name("triton-cache"))
        if launch.settings.card:
            # The shell's choice of cards and Inductor's cache are both meant for real cards.
            inherited.pop("CUDA_VISIBLE_DEVICES", None)
            inherited["TORCHINDUCTOR_CACHE_DIR"] = str(launch.output.with_name("inductor-cache"))
        launch = replace(launch, settings=with_the_compilers_folders(replace(launch.settings, **self.settings)))
        return {**inherited, **self.variables, **guest_variables(GUEST, launch.output, launch, self.overlay)}

    def execute(self, launch: Launch) -> None:
        with (
            tempfile.TemporaryFile("w+", errors="replace") as complaints,
            # Leaving this block, or dying, closes the supervisor's input, and it kills the script.
            subprocess.Popen(
                guest_command(self, self.python, GUEST, launch.script, launch.output, launch),
                env=self.variables_for(launch),
                cwd=launch.working_folder,
                stdin=subprocess.PIPE,
                stdout=complaints,
                stderr=complaints,
                start_new_session=True,
            ) as supervisor,
        ):
            if code := supervisor.wait():
                complaints.seek(0)
                last_words = complaints.read().strip().rpartition("\n")[2] or f"exit code {code}"
                raise MachineFault(f"The process that watches the script failed: {last_words}")


@contextmanager
def compiling_ahead(runtime: LocalRuntime) -> Iterator[None]:
    """While the block runs, a process of low priority fills the shared bytecode cache."""
    folder, nothing = runtime.settings["bytecode_folder"], subprocess.DEVNULL
    command = [runtime.python, "-B", str(GUEST / "boot" / "_lab_precompile.py"), folder]
    with subprocess.Popen(
        command, env={}, stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True
    ) as compiler:
        try:
            yield
        finally:
            compiler.kill()

"""Builds a project with a `CUDAExtension` for the virtual GPU, with the guest attached and its stand-in for nvcc."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from lab.environments.compiled import COMPILED
from lab.environments.toolchain import install_toolchain, with_the_compilers_folders
from lab.environments.uv_table import UvTable
from lab.environments.wanted import KernelSource
from lab.guest.protocol import EVENTS_FILE, Unsupported
from lab.guest.protocol.patches import DoesNotApply, file_within, patched_text
from lab.guest.protocol.settings import SETTINGS_VARIABLE, Settings, cuda_of_torch_in
from lab.model.packages import module_of
from lab.support.cache import content_key
from lab.support.errors import CannotInstall, CannotTest
from lab.support.paths import GUEST
from lab.support.progress import Progress

WITH_A_REFERENCE = ("causal-conv1d", "mamba-ssm")
"""These packages have kernels that can be built here, and references that run otherwise."""
# Their kernels need the tensor cores or CUTLASS, or they are torch's own in all but name.
_NEVER_BUILT = ("flash_attn", "flashinfer", "sgl_kernel", "torchvision", "vllm", "xformers")


@dataclass(frozen=True)
class Extension:
    """The source of such a project. It lies within `SOURCES_FOLDER` of the scratch folder."""

    source: Path
    scratch: Path
    kernels: KernelSource

    def apply_patch(self) -> Iterator[str]:
        """Yields the files of the patch that are this project's."""
        for edit in self.kernels.edits:
            if edit.old_path and (file := file_within(self.source, edit.old_path)):
                try:
                    text = patched_text(file, asdict(edit))
                except DoesNotApply as error:
                    raise CannotTest(f"the patch does not apply: {error}") from None
                # It may be a link into the user's own files.
                file.unlink()
                file.write_text(text, "utf-8", "surrogateescape")
                yield edit.old_path

    def variables(self, site: Path, table: UvTable, progress: Progress) -> dict[str, str]:
        """`site` is the folder that has torch."""
        cuda = cuda_of_torch_in(site / "torch")
        if cuda is None:
            raise CannotInstall(f"building the kernels of {self.source.name} needs a CUDA build of torch")
        install_toolchain(cuda, table, progress)
        settings = with_the_compilers_folders(Settings(str(self.scratch), card=self.kernels.card))
        return {
            SETTINGS_VARIABLE: settings.as_text(),
            "PYTHONPATH": f"{GUEST / 'boot'}:{site}",
            "CUDA_VISIBLE_DEVICES": "0",
            "TORCH_CUDA_ARCH_LIST": "{}.{}".format(*self.kernels.card.capability),
            "PYTHONDONTWRITEBYTECODE": "1",
            **{f"{COMPILED[name].variable_prefix}_FORCE_BUILD": "TRUE" for name in WITH_A_REFERENCE},
        }

    def explained(self, obstacle: CannotTest, log: list[str]) -> CannotTest:
        """uv's last words about a failed build are only those of setuptools."""
        events = self.scratch / EVENTS_FILE
        sent = map(json.loads, events.read_text().splitlines() if events.exists() else ())
        reasons = [each["event"]["reason"] for each in sent if each["type"] == Unsupported.__name__]
        errors = (re.search(r"[^/\s]+:\d+:\d+: (?:fatal )?error: .*", line) for line in log)
        reason = next(iter([*reasons, *(each[0] for each in errors if each)]), None)
        return CannotInstall(f"{self.source.name} does not build: {reason}") if reason else obstacle


def package_in(source: Path, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if (source / module_of(name) / "__init__.py").is_file()), None)


def has_kernels_to_build(source: Path) -> bool:
    setup = source / "setup.py"
    has_extension = setup.is_file() and b"CUDAExtension" in setup.read_bytes() and any(source.rglob("*.cu"))
    return has_extension and not package_in(source, _NEVER_BUILT)


@cache
def toolkit_version() -> str:
    """The stand-in can change in a checkout while the lab's version stays."""
    files = (GUEST / "executors/cuda/toolkit").rglob("*")
    return content_key([file.read_text() for file in sorted(files) if file.suffix in (".py", ".h")])

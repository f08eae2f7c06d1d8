"""The commands in an archive's README, which make a run again without the lab."""

import re
import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath

from lab.environments.checkouts import tags_of
from lab.environments.compiled import BUILD_TOOLS, COMPILED, GITHUB
from lab.model.packages import REPOSITORIES, module_of
from lab.results.archive import ADDED_FOLDER, Manifest
from lab.results.record import Result
from lab.sharing.redaction import is_reachable
from lab.support.secrets import HIDDEN

# Only the lab's own guest and logs need these.
_FOR_THE_LAB = ("PYTHONUNBUFFERED", "LAB_REAL_KERNELS", "LAB_VIRTUAL_GPU")


@dataclass(frozen=True)
class Rerun:
    """The shell commands that make one run again."""

    run: Result
    pins_file: str
    pins: str
    manifest: Manifest

    @property
    def needs_gpu(self) -> bool:
        """Without the lab there are no checkers, so a run that used them needs a GPU too."""
        return self.run.device == "cuda" or self.run.evidence != "cpu"

    def with_uv(self) -> str:
        python = ["--python", self.run.python.rpartition(".")[0]] if self.run.python else []
        return f"{shlex.join(['uv', 'venv', *python])} && . .venv/bin/activate\n{self._steps()}"

    def with_docker(self) -> str:
        options = ["--gpus", "all"] if self.needs_gpu else []
        options += [word for name in self.unstored for word in ("--env", name)]
        steps = shlex.quote(f"\n{self._steps()}")
        return (
            "docker build --target environment --tag repro docker\n"
            f'{shlex.join(["docker", "run", "--rm", *options])} --volume "$PWD:/repro:ro" --workdir /repro '
            f"repro bash -ec {steps}"
        )

    def _steps(self) -> str:
        request, file = self.run.request, shlex.quote(self.pins_file)
        indexes = (word for url in filter(is_reachable, request.indexes) for word in ("--index", url))
        install = shlex.join(["uv", "pip", "install", "--no-deps", *indexes])
        steps = [f"{install} -r {file}"]
        if compiled := r"\|".join(name for name in COMPILED if re.search(rf"^{name}==", self.pins, re.MULTILINE)):
            # They compile against the others.
            others = rf"<(sed '/^\({compiled}\)==/,/[^\\]$/d' {file})"
            steps = [
                f"{install} -r {others} setuptools {' '.join(BUILD_TOOLS)}",
                f"{install} --no-build-isolation -r {file}",
            ]
        # A value that was not stored comes from the reader's own shell.
        known = (f"{name}={value}" for name, value in self._variables().items() if HIDDEN not in value)
        script = f"./{request.script}"
        if request.checkout or self.manifest.added:
            # The files are copied, since the job may write there and Docker mounts the archive read-only.
            steps += ["work=$(mktemp -d)", *(_steps_to_clone(request.checkout) if request.checkout else ())]
            steps += [f'cp -r {ADDED_FOLDER}/. "$work"'] if self.manifest.added else []
            if not request.command:
                script = str(PurePosixPath(self.manifest.script_folder, request.script))
                steps.append(f'cp {shlex.quote(f"./{request.script}")} "$work"/{shlex.quote(script)}')
                script = f"./{script}"
            steps.append('cd "$work"')
        program = ["bash", "-o", "pipefail", "-c", request.command] if request.command else ["python", script]
        return "\n".join([*steps, shlex.join(["env", *known, *program])])

    def _variables(self) -> dict[str, str]:
        """The variables that this run had from the header, the command line and its cell of a matrix."""
        had = self.run.passes[0].variables if self.run.passes else self.run.request.variables
        variables = {name: value for name, value in had.items() if not name.startswith(_FOR_THE_LAB)}
        if self.needs_gpu:
            if not self.run.virtual_gpu:
                # The lab had hidden the cards. On the virtual GPU, the choice among them was the user's own.
                variables.pop("CUDA_VISIBLE_DEVICES", None)
            variables |= {"LAB_DEVICE": "cuda", "CUDA_LAUNCH_BLOCKING": str(int(self.run.request.launch_blocking))}
        return variables

    @property
    def unstored(self) -> list[str]:
        """The variables whose values the archive does not hold."""
        return [name for name, value in self._variables().items() if HIDDEN in value]


def _steps_to_clone(release: str) -> list[str]:
    name, _, version = release.partition("==")
    address = f"{GITHUB}/{REPOSITORIES[name]}"
    clones = (shlex.join(["git", "clone", "--depth=1", "--branch", tag, address]) for tag in tags_of(version))
    # Without its __init__.py, the repository's own source no longer hides the installed release.
    removal = f'rm -f "$work"/{module_of(name)}/__init__.py'
    return [" || ".join(f'{clone} "$work"' for clone in clones), removal]

"""Images, tagged by content: one for each environment, and a thin one on top for each set of packages."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from lab.backends.docker.engine import REPOSITORY, VOLUMES, Container, Engine
from lab.environments.compiled import COMPILED, Installation
from lab.environments.dockerfile import PYTHON, STAGE, plain_dockerfile
from lab.environments.index_settings import Index, index_settings
from lab.environments.pins import write_pins
from lab.environments.toolkit import toolkit_in
from lab.environments.uv import compile_jobs, uv_error
from lab.model.catalog import Environment
from lab.support.cache import content_key, only_builder, recall, remember
from lab.support.errors import MachineFault
from lab.support.progress import Progress

_DESCRIBE = f"{PYTHON} --version && echo sanitizer=$(command -v compute-sanitizer) && (nvcc --version || true)"


@dataclass(frozen=True)
class Image:
    """A built image, and the tools that it has."""

    tag: str
    id: str
    python: str
    sanitizer: str | None
    toolkit: str | None


@dataclass(frozen=True)
class Recipe:
    """The files from which an image is built."""

    name: str
    files: dict[str, bytes]

    @classmethod
    def of(cls, environment: Environment) -> "Recipe":
        return cls(
            environment.name, {file.name: file.read_bytes() for file in (environment.dockerfile, environment.lock)}
        )

    @classmethod
    def plain(cls, python: str) -> "Recipe":
        return cls(f"python{python}", {"Dockerfile": plain_dockerfile(python).encode()})

    @property
    def tag(self) -> str:
        return f"{REPOSITORY}/{self.name}:{content_key(self.files, os.environ.get('LAB_BASE_IMAGE'))}"


def base_image(engine: Engine, recipe: Recipe, progress: Progress) -> Image:
    with only_builder("images", content_key(recipe.tag), progress):
        if engine.image_id(recipe.tag) is None:
            progress.stage(f"Building the image {recipe.name}")
            engine.build(recipe.tag, recipe.files, STAGE, _build_arguments(), progress)
    image_id = str(engine.image_id(recipe.tag))
    if (facts := recall("images", content_key(image_id))) is None:
        facts = _describe(engine, recipe.tag)
        remember("images", content_key(image_id), facts)
    return Image(recipe.tag, image_id, **facts)


def image_with(engine: Engine, base: Image, installation: Installation, progress: Progress, *, is_trusted: bool) -> str:
    """The base with exactly these packages: what it has already stays, and what is not wanted goes."""
    key = content_key(base.id, installation, is_trusted)
    tag = f"{REPOSITORY}/packages:{key}"
    with only_builder("images", key, progress):
        if engine.image_id(tag) is None:
            progress.stage(f"{installation.description} on top of {base.tag}")
            _install(engine, base, installation, tag, is_trusted, progress)
    return tag


def _install(
    engine: Engine, base: Image, installation: Installation, tag: str, is_trusted: bool, progress: Progress
) -> None:
    requirements = write_pins(installation.pins)
    *extra, default = index_settings().indexes
    variables = {
        "UV_CACHE_DIR": "/opt/uv-cache",
        "UV_INDEX": " ".join(map(_address, extra)),
        "UV_DEFAULT_INDEX": _address(default),
        "MAX_JOBS": compile_jobs(),
        # uv has these from its settings. Here they decide on the network, the mounts and what may be built.
        "LAB_INDEXES": " ".join(installation.addresses),
    }
    local_files = map(url2pathname, re.findall(r"file://(/[^\s#]+)", " ".join([requirements, *variables.values()])))
    # A stranger's setup.py must not get to read the index's password, or to spoil the cache of other installs.
    has_password = any("@" in value for value in variables.values())
    unbuilt = [] if is_trusted or not has_password else sorted(set(installation.pins) - set(COMPILED))
    command = ["uv", "--directory=/opt/request", "pip", "sync", "--allow-empty-requirements", "requirements.txt"]
    with tempfile.TemporaryDirectory(prefix="lab-install-") as folder:
        Path(folder, "requirements.txt").write_text(requirements)
        Path(folder, "uv.toml").write_text(installation.settings)
        container = Container(
            image=base.tag,
            command=[*command, *(f"--only-binary={name}" for name in unbuilt)],
            user="0:0",
            variables={name: value for name, value in variables.items() if value},
            read_only_folders={"/opt/request": Path(folder), **{path: Path(path) for path in local_files}},
        )
        ending = engine.extend(container, tag, VOLUMES[not is_trusted], variables["UV_CACHE_DIR"], progress.detail)
    if ending.code and ending.out_of_memory:
        raise MachineFault("The install was killed for lack of memory. If it compiles, set MAX_JOBS=1.")
    if ending.code:
        raise uv_error(ending.output)


def _describe(engine: Engine, tag: str) -> dict[str, str | None]:
    output = engine.run(Container(tag, ["sh", "-c", _DESCRIBE])).output
    found = re.search(r"Python (\d+\.\d+\.\d+).*sanitizer=(\S*)", output, re.DOTALL)
    if found is None:
        raise MachineFault(f"The image {tag} has no working Python: {output.strip()}")
    return {"python": found[1], "sanitizer": found[2] or None, "toolkit": toolkit_in(output)}


def _build_arguments() -> dict[str, str]:
    url = _address(index_settings().indexes[-1])
    arguments = {"BASE_IMAGE": os.environ.get("LAB_BASE_IMAGE"), "PIP_INDEX_URL": url, "UV_DEFAULT_INDEX": url}
    return {name: value for name, value in arguments.items() if value}


def _address(index: Index) -> str:
    if not (index.url and index.credentials):
        return index.url or ""
    parts = urlsplit(index.url)
    login = ":".join(quote(part, safe="") for part in index.credentials)
    return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()

"""The text of the Dockerfiles. They use no BuildKit feature, since the Docker SDK has none."""

from packaging.requirements import Requirement

from lab.environments.compiled import BUILD_TOOLS, COMPILED, GITHUB, makers_wheel
from lab.environments.pins import Pins, exact_version, name_of, read_pins
from lab.model.catalog import Environment

STAGE = "environment"
LABEL = "gpu-repro-lab"
PYTHON = "/opt/venv/bin/python"
UV_VERSION = "0.13.15"

_START = f"""\
FROM ${{BASE_IMAGE}} AS {STAGE}
LABEL {LABEL}=""

# Triton compiles a C launcher at run time. A python image has its own Python already.
RUN apt-get update \\
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates g++ git \\
    $(test -x /usr/local/bin/python3 || echo python3 python3-dev python3-venv) \\
 && rm -rf /var/lib/apt/lists/*

# For a mirror of the package index.
ARG PIP_INDEX_URL
ARG UV_DEFAULT_INDEX
ENV UV_SYSTEM_CERTS=1 UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy
RUN python3 -m venv /opt/uv \\
 && /opt/uv/bin/pip install --no-cache-dir uv=={UV_VERSION} \\
 && ln -s /opt/uv/bin/uv /usr/local/bin/uv \\
 && uv venv --no-cache --python python3 /opt/venv

# The CUDA toolkit's folder holds compute-sanitizer and nvcc.
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:/usr/local/cuda/bin:$PATH
"""


def plain_dockerfile(python: str) -> str:
    return f"ARG BASE_IMAGE=python:{python}-slim\n{_START}"


def environment_dockerfile(environment: Environment) -> str:
    return f"""\
# {environment.description}. Written by `nox -s lock` from environment.toml.
ARG BASE_IMAGE=nvidia/cuda:{environment.cuda}-devel-ubuntu24.04
{_START}
COPY requirements.lock /opt/
RUN uv pip install --no-cache --link-mode hardlink --no-deps --require-hashes --requirement /opt/requirements.lock


# The lab stops above. This stage adds what the reporters had.
FROM {STAGE} AS report
{_report_steps(environment)}"""


def _report_steps(environment: Environment) -> str:
    lock = read_pins(environment.lock.read_text())
    requirements = list(map(Requirement, environment.report_packages))
    compiled = [requirement for requirement in requirements if name_of(requirement) in COMPILED]
    needed = {need for requirement in compiled for need in COMPILED[name_of(requirement)].requires}
    plain = [*(str(r) for r in requirements if r not in compiled), *sorted({*needed, *BUILD_TOOLS} - {"torch"})]
    return f"""\
ARG PIP_INDEX_URL
ARG UV_DEFAULT_INDEX
RUN uv pip install --no-cache --exclude-newer {environment.report_date}T23:59:59Z torch=={lock["torch"].version} \\
    {" ".join(plain)}

# Compiled packages: the makers' wheel if there is one for this torch, or else a build that can take hours.
# A job takes up to 9 GB. Name only your own GPU's architecture to save most of the time.
ARG MAX_JOBS=2
ARG FLASH_ATTN_CUDA_ARCHS="80;90;100;120"
# TRUE installs their Python layers alone, for a machine without a GPU.
ARG SKIP_CUDA_BUILD=FALSE
{"".join(_compiled_step(requirement, lock, environment.python) for requirement in compiled)}"""


def _compiled_step(requirement: Requirement, lock: Pins, python: str) -> str:
    name = name_of(requirement)
    prefix = COMPILED[name].variable_prefix
    wheel = makers_wheel(name, str(exact_version(requirement)), lock, python, "x86_64")
    return f"""\
RUN test "$SKIP_CUDA_BUILD" = FALSE && uv pip install --no-cache --no-deps \\
    {GITHUB}/{wheel} \\
 || {prefix}_FORCE_BUILD=TRUE {prefix}_SKIP_CUDA_BUILD="$SKIP_CUDA_BUILD" \\
    uv pip install --no-cache --no-deps --no-build-isolation {requirement}
"""

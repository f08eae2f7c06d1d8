# CUDA 13.2, torch 2.16.0. Written by `nox -s lock` from environment.toml.
ARG BASE_IMAGE=nvidia/cuda:13.2.1-devel-ubuntu24.04
FROM ${BASE_IMAGE} AS environment
LABEL gpu-repro-lab=""

# Triton compiles a C launcher at run time. A python image has its own Python already.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates g++ git \
    $(test -x /usr/local/bin/python3 || echo python3 python3-dev python3-venv) \
 && rm -rf /var/lib/apt/lists/*

# For a mirror of the package index.
ARG PIP_INDEX_URL
ARG UV_DEFAULT_INDEX
ENV UV_SYSTEM_CERTS=1 UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy
RUN python3 -m venv /opt/uv \
 && /opt/uv/bin/pip install --no-cache-dir uv==0.13.15 \
 && ln -s /opt/uv/bin/uv /usr/local/bin/uv \
 && uv venv --no-cache --python python3 /opt/venv

# The CUDA toolkit's folder holds compute-sanitizer and nvcc.
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:/usr/local/cuda/bin:$PATH

COPY requirements.lock /opt/
RUN uv pip install --no-cache --link-mode hardlink --no-deps --require-hashes --requirement /opt/requirements.lock


# The lab stops above. This stage adds what the reporters had.
FROM environment AS report
ARG PIP_INDEX_URL
ARG UV_DEFAULT_INDEX
RUN uv pip install --no-cache --exclude-newer 2026-12-24T23:59:59Z torch==2.16.0 \
    transformers==5.27.1 ninja packaging psutil wheel

# Compiled packages: the makers' wheel if there is one for this torch, or else a build that can take hours.
# A job takes up to 9 GB. Name only your own GPU's architecture to save most of the time.
ARG MAX_JOBS=2
ARG FLASH_ATTN_CUDA_ARCHS="80;90;100;120"
# TRUE installs their Python layers alone, for a machine without a GPU.
ARG SKIP_CUDA_BUILD=FALSE

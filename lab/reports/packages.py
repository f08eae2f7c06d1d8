"""The packages that reports speak of: their distributions, import names and nicknames."""

import re
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from lab.environments.groups import members


@dataclass(frozen=True)
class Package:
    name: str
    module: str
    nicknames: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    """Its part of an import name that it shares with another distribution."""


# Lists and `name==version` may name any package. Prose, labels and source checkouts are read only for these.
_IRREGULAR = (
    Package("torch", "torch", ("pytorch",)),
    Package("flash-attn", "flash_attn", ("flash-attention", "flash-attention-2", "flash-attn-2", "fa2", "fa")),
    Package("flash-attn-3", "flash_attn_3", ("flash-attention-3", "fa3")),
    Package("flash-attn-4", "flash_attn", ("flash-attention-4", "fa4"), ("flash_attn/cute/",)),
    Package("flash-linear-attention", "fla", ("fla", "flash-linear-attn")),
    Package("fla-core", "fla", (), ("fla/ops/", "fla/modules/", "fla/utils")),
    Package("flashinfer-python", "flashinfer", ("flashinfer",)),
    Package("ms-swift", "swift", ("swift",)),
    Package("causal-conv1d", "causal_conv1d", ("casual-conv1d",)),
    Package("liger-kernel", "liger_kernel", ("liger",)),
    Package("mamba-ssm", "mamba_ssm", ("mamba",)),
    Package("megatron-core", "megatron", ("mcore", "megatron")),
    Package("transformer-engine", "transformer_engine", ("te",)),
    Package("bitsandbytes", "bitsandbytes", ("bnb",)),
    Package("tensorrt-llm", "tensorrt_llm", ("trtllm",)),
    Package("llamafactory", "llamafactory"),
    Package("nvidia-cutlass-dsl", "cutlass"),
    Package("autoawq", "awq"),
    Package("scikit-learn", "sklearn", ("sklearn",)),
    Package("pillow", "PIL"),
    Package("pyyaml", "yaml"),
    Package("opencv-python", "cv2"),
)
_REGULAR = """
    accelerate apex auto-gptq axolotl colossalai cupy datasets deep-ep deep-gemm deepspeed diffusers einops gptqmodel
    huggingface-hub jax jaxlib keras lightning lmdeploy mmcv mmengine modelscope natten numba numpy onnxruntime
    openrlhf optimum pandas peft pytest pytorch-lightning ray safetensors sageattention scipy sentence-transformers
    sgl-kernel sglang tensordict tensorflow tilelang timm tokenizers torch-geometric torchao torchaudio torchtitan
    torchtune torchvision transformers triton trl ultralytics unsloth unsloth-zoo verl vllm xformers
"""
KNOWN = (*_IRREGULAR, *(Package(name, name.replace("-", "_")) for name in _REGULAR.split()))
# Not packages, but stated in the same ways.
PLATFORM = ("python", "cuda")


def _squeezed(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


_SPELLINGS = {
    **{name: name for name in PLATFORM},
    **{word: package.name for package in KNOWN for word in (package.name, *package.nicknames)},
}
_NAMES = {_squeezed(word): name for word, name in _SPELLINGS.items()}
_MODULES = {package.module for package in KNOWN}
NAME_PATTERN = "|".join(word.replace("-", "[-_ ]?") for word in sorted(_SPELLINGS, key=len)[::-1])

_NOT_THE_PACKAGE = re.compile(r"tests?|examples?|benchmarks?|scripts?|recipes?|tools|tutorials|\.?v?env|lib|bin")
_NOT_A_CHECKOUT = re.compile(r"(?:site|dist)-packages/|/lib(?:64)?/python3|transformers_modules/")
# People give these names to folders of their own.
_COMMON_FOLDERS = frozenset({"datasets", "ray", "swift", "lightning", "apex", "yaml", "optimum"})


def known_name(word: str) -> str | None:
    return _NAMES.get(_squeezed(word))


def listed_name(word: str) -> str:
    """In a list, a short name is a distribution's own, and no nickname."""
    return (
        canonicalize_name(word)
        if word.lower() in ("fa", "te", "mamba")
        else known_name(word) or canonicalize_name(word)
    )


def module_of(distribution: str) -> str:
    name = canonicalize_name(distribution)
    return next((p.module for p in KNOWN if name in (p.name, *p.nicknames)), name.replace("-", "_"))


def distributions_of(module: str, file: str = "") -> list[str]:
    """Those that may hold the file, the likeliest first."""
    path = path_in_package(file, module)
    sharing = [package for package in KNOWN if package.module == module]
    owners = [package.name for package in sharing if path.startswith(package.folders)]
    return owners + [package.name for package in sharing if not package.folders] or [canonicalize_name(module)]


def group_name(distribution: str) -> str:
    """The name that moves a distribution together with its companions: fla."""
    module = module_of(distribution)
    return module if distribution in members(module) and len(members(module)) > 1 else distribution


def is_known_module(module: str) -> bool:
    return module in _MODULES


def checkout_owner(file: str) -> str | None:
    """The known package that holds a file outside site-packages: in a source checkout, or by a shortened path."""
    path = file.replace("\\", "/")
    if _NOT_A_CHECKOUT.search(path):
        return None
    *folders, _ = path.split("/")
    for index, folder in enumerate(folders):
        below = folders[index + 1 :]
        if folder not in _MODULES or folder in below[:2] or any(map(_NOT_THE_PACKAGE.fullmatch, below[:1])):
            continue
        parent = folders[index - 1] if index else "."
        spellings = (word for word, name in _NAMES.items() if module_of(name) == folder)
        if parent in (".", "..", "...", "…") or any(word in _squeezed(parent) for word in spellings):
            return folder
        if folder not in _COMMON_FOLDERS and (parent in ("src", "python") or below):
            return folder
    return None


def path_in_package(file: str, module: str) -> str:
    """The file's path as a wheel has it."""
    path = "/" + file.replace("\\", "/").rpartition("-packages/")[2].rpartition(".egg/")[2]
    inside = path[path.find(f"/{module}/") + 1 :]
    if "-packages" in file.replace("\\", "/"):
        return inside
    # A checkout's folder often has the package's name too.
    return re.sub(rf"^{re.escape(module)}/(?:src/|python/)?(?={re.escape(module)}/)", "", inside)

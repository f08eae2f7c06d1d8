"""Reads and saves checkpoints without their values, at the level of the file formats and of the hubs' clients.

An *outline* is a checkpoint file that has its tensors' names and shapes, and leaves out some of their values. No real
reader accepts one. Outlines are among the run's private files, so they reach neither the user's folders nor a cache.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType

from ...imports import after_import
from ...torch_ops import can_take_over
from ..call import Package
from . import file_hooks

# A package's module, and the module and function here that adapt it. Every process starts by reading this table, so
# they are imported only when they are needed.
_ADAPTERS = (
    ("torch", "torch_files.adapt"),
    ("safetensors", "safetensors_files.adapt"),
    ("safetensors.torch", "safetensors_files.adapt_for_torch"),
    ("tokenizers", "file_hooks.adapt_tokenizers"),
    ("huggingface_hub.file_download", "hugging_face.adapt_downloads"),
    ("huggingface_hub._snapshot_download", "hugging_face.adapt_snapshots"),
    ("huggingface_hub.hf_api", "uploads.adapt"),
    ("modelscope.hub.file_download", "modelscope.adapt"),
    ("modelscope_hub._download", "modelscope.adapt_client"),
    ("modelscope.hub.api", "uploads.adapt_modelscope"),
    ("modelscope_hub.api", "uploads.adapt_modelscope"),
    ("transformers.modeling_utils", "skipping.adapt_transformers"),
    ("transformers.modeling_utils", "config_only.adapt_transformers"),
    ("diffusers.models.modeling_utils", "config_only.adapt_diffusers"),
    ("peft.utils.save_and_load", "config_only.adapt_peft"),
)


def _stand_in() -> None:
    file_hooks.install()
    for name, adapter in _ADAPTERS:

        def adapt(module: ModuleType, adapter: str = adapter) -> None:
            if "torch" in sys.modules and not can_take_over(sys.modules["torch"]):
                return
            file, function = adapter.split(".")
            getattr(import_module(f".{file}", __name__), function)(module)

        after_import(name, adapt)


PACKAGE = Package("checkpoints", stand_in=_stand_in)

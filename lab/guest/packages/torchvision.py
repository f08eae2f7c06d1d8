"""torchvision's compiled operators have CPU kernels, so they run as torch's own do."""

from __future__ import annotations

from types import ModuleType

from ..imports import after_import
from .call import Package


def _replace_kernels(torchvision: ModuleType) -> None:
    import torch

    if torch.version.cuda:
        from ..torch_ops.registration import replace_kernels

        replace_kernels("torchvision")


PACKAGE = Package("torchvision", stand_in=lambda: after_import("torchvision", _replace_kernels))

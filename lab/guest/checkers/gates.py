"""Opens the gates where a library refuses a kernel package because it sees no GPU."""

from __future__ import annotations

from contextlib import ExitStack
from functools import cache, wraps
from types import ModuleType
from typing import Any

from ..imports import after_import


def open_transformers_gate(gate: str) -> None:
    """Let one `is_..._available` of transformers see a GPU. Its other checks, and all other code, do not."""

    def open_gate(import_utils: ModuleType) -> None:
        is_available = getattr(import_utils, gate, None)
        if is_available is None:
            return

        @cache
        @wraps(is_available)
        def as_on_a_gpu(*args: Any, **kwargs: Any) -> Any:
            from unittest.mock import patch

            if not import_utils.is_torch_available():
                return False
            import torch

            with ExitStack() as pretence:
                for owner, name, value in (
                    (import_utils, "is_torch_cuda_available", lambda: True),
                    (torch.cuda, "is_available", lambda: True),
                    (torch.version, "cuda", torch.version.cuda or "12"),
                ):
                    pretence.enter_context(patch.object(owner, name, value, create=True))
                return is_available(*args, **kwargs)

        setattr(import_utils, gate, as_on_a_gpu)

    after_import("transformers.utils.import_utils", open_gate)

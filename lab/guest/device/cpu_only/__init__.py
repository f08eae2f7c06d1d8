"""What `--device cpu` and shapes-only runs need, so that kernel packages accept tensors that are not on a GPU.

The script sees no GPU, so each package is told of one separately, by guessing from the caller who should hear of it.
The virtual GPU needs none of this. It is kept as released, and is not to be extended.
"""

from __future__ import annotations

from . import attention_packages, gates, triton_code


def install() -> None:
    gates.await_torch()
    attention_packages.install()
    triton_code.install()

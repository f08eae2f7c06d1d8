"""What the packages share that register their compiled kernels as torch's operators.

An operator without a reference keeps its real code, so the run is untestable at its first kernel, which is named.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Optional

from ..internals.overrides import KERNELS_FOR_A_CARD, Override
from ..internals.torch_names import on_host, operators_with_a_kernel, untraced
from ..reporting import unsupported
from ..torch_ops import probes
from ..torch_ops.schemas import Call, Schema
from .call import Handler, KernelCall
from .serving import launching

Reference = Optional[launching.Reference]
"""None for an operator whose result only schedules another's work, so that its host code is all that matters."""


def intercept(entry: str, package: str, references: Mapping[str, Reference], handle: Handler) -> None:
    """Call this after each library of the package has loaded. `references` has operators' names, with namespaces."""
    for name in set(references) & set(operators_with_a_kernel("CUDA")) - set(KERNELS_FOR_A_CARD):
        _Operator(entry, package, name, references[name], handle)


class _Operator:
    def __init__(self, entry: str, package: str, name: str, reference: Reference, handle: Handler) -> None:
        self._entry, self._schema, self._reference = entry, Schema(name), reference
        self._accepted: set[object] = set()

        @untraced
        def kernel(*args: Any, **kwargs: Any) -> Any:
            if probes.state.is_probing:
                return self._real_kernel(args, kwargs)
            return handle(KernelCall(entry, package, self._schema.base, self._check, args, kwargs))

        self._real_kernel: Callable[..., Any] = Override(name, kernel).call_real_kernel

    def _check(self, *args: Any, **kwargs: Any) -> Any:
        """The operator's real host code runs first, without its kernels, and raises whatever it would on a card."""
        call = Call(args, kwargs)
        with on_host():
            if self._reference is None:
                outcome = probes.probe(self._schema, self._real_kernel, call)
                if not outcome.is_complete:
                    unsupported(f"the virtual GPU cannot run the host code of {self._schema}")
                return outcome.result
            if (signature := self._schema.signature(call)) not in self._accepted:
                probes.probe(self._schema, self._real_kernel, call)
                self._accepted.add(signature)
        return launching.run(self._entry, self._reference, self._schema.named(call))

"""Runs Triton's real front end, which needs no GPU. Its parameters vary by release, so they are filled by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from triton.compiler import compiler
from triton.compiler.compiler import make_backend

from ...internals.compilers import native_compiler
from ...reporting.own_errors import forwards_a_call
from . import stored
from .mlir import Module

ir = native_compiler().ir

# For a card without the hardware for tensor descriptors, the compiler turns them into pointers and masks.
_CAPABILITY_WITHOUT_DESCRIPTORS = 80


class Source:
    """A kernel with the types and constants of one launch, for one card."""

    @forwards_a_call
    def __init__(self, src: Any, target: Any, options: dict[str, Any]) -> None:
        self._src, self.target = src, target
        self.backend = make_backend(target)
        if "sanitize_overflow" in options and not options.get("debug"):
            # Without `debug`, the front end would build a check for each sum, only to drop it again.
            options = {**options, "sanitize_overflow": False}
        self.options = self.backend.parse_options(dict(options))

    @cached_property
    def key(self) -> str | None:
        return stored.key_of(self._src, self.target, self.options)

    def module(self) -> Module:
        return _parsed(stored.remembered(self.key, "ttir", self._generic_text))

    def make_ir(self) -> Any:
        """The front end's own output, before any pass."""
        context = ir.context()
        ir.load_dialects(context)
        self.backend.load_dialects(context)
        module = call_by_name(
            self._src.make_ir,
            target=self.target,
            options=self.options,
            context=context,
            codegen_fns=call_by_name(self.backend.get_codegen_implementation, options=self.options),
            module_map=getattr(self.backend, "get_module_map", dict)(),
        )
        module.context = context
        return module

    def compiled_to(self, last: str, before_stage: Callable[[Any], None] = lambda code: None) -> Any:
        """The output of the real compiler's stage with this name. `before_stage` is shown each stage's input."""
        stages: dict[str, Any] = {}
        language = getattr(getattr(compiler, "Language", None), "TRITON", None)
        call_by_name(self.backend.add_stages, stages=stages, options=self.options, language=language)
        metadata, code = {**vars(self.options), "target": self.target}, self.make_ir()
        for name, stage in stages.items():
            before_stage(code)
            code = stage(code, metadata)
            if name == last:
                break
        return code

    def _generic_text(self) -> str:
        module = self.make_ir()
        call_by_name(
            self.backend.make_ttir,
            mod=module,
            metadata={},
            opt=self.options,
            capability=_CAPABILITY_WITHOUT_DESCRIPTORS,
        )
        # No option asks for the generic form, but a module that does not verify is printed in it.
        module.set_attr("generic", ir.builder(module.context).get_int32_attr(1))
        return str(module.str())


@forwards_a_call
def call_by_name(function: Callable[..., Any], **offered: Any) -> Any:
    return function(**{name: offered[name] for name in inspect.signature(function).parameters if name in offered})


# Configurations that differ only in warps or stages have the same text.
_parsed = lru_cache(maxsize=64)(Module)

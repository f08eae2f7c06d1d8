"""Runs Triton's real front end, which needs no GPU. Its parameters vary by release, so they are filled by name."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from triton.compiler.compiler import make_backend

from ...internals.compilers import native_compiler
from ...reporting.own_errors import forwards_a_call
from . import descriptors, stored
from .mlir import Module

ir = native_compiler().ir

# For a card without the hardware for tensor descriptors, the compiler turns them into pointers and masks.
_CAPABILITY_WITHOUT_DESCRIPTORS = 80


class Source:
    """A kernel with the types and constants of one launch, for one card."""

    def __init__(self, src: Any, target: Any, options: dict[str, Any]) -> None:
        """`src` may also be the path of a file of IR."""
        if "sanitize_overflow" in options and not options.get("debug"):
            # Without `debug`, the front end would build a check for each sum, only to drop it again.
            options = {**options, "sanitize_overflow": False}
        self.src, self.target, self.given_options = src, target, options
        self.compiled_ttir: str | None = None
        """Set if the whole compiler has run, which spares a second run of the front end."""

    @cached_property
    def key(self) -> str | None:
        is_from_a_file = not hasattr(self.src, "fn") or self.given_options.get("ir_override")
        return None if is_from_a_file else stored.key_of(self.src, self.target, self._options)

    def module(self) -> Module:
        return _parsed(stored.remembered(self.key, "ttir", self._text_for_the_checker))

    @cached_property
    @forwards_a_call
    def _backend(self) -> Any:
        return make_backend(self.target)

    @cached_property
    @forwards_a_call
    def _options(self) -> Any:
        return self._backend.parse_options(dict(self.given_options))

    def _text_for_the_checker(self) -> str:
        if self.compiled_ttir:
            module = self._read(self.compiled_ttir)
        else:
            module = self._optimised(self._make_ir(), self.target.arch)
        text = _generic(module)
        if "!tt.tensordesc" not in text:
            return text
        checked = descriptors.with_checks(text.replace(_NOT_VERIFIED, ""))
        return _generic(self._optimised(self._read(checked), _CAPABILITY_WITHOUT_DESCRIPTORS))

    def _context(self) -> Any:
        context = ir.context()
        ir.load_dialects(context)
        self._backend.load_dialects(context)
        return context

    def _make_ir(self) -> Any:
        context = self._context()
        module = call_by_name(
            self.src.make_ir,
            target=self.target,
            options=self._options,
            context=context,
            codegen_fns=call_by_name(self._backend.get_codegen_implementation, options=self._options),
            module_map=getattr(self._backend, "get_module_map", dict)(),
        )
        module.context = context
        return module

    def _read(self, text: str) -> Any:
        context = self._context()
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".ttir") as file:
            file.write(text)
            file.flush()
            module = ir.parse_mlir_module(file.name, context)
        module.context = context
        return module

    def _optimised(self, module: Any, capability: int) -> Any:
        call_by_name(self._backend.make_ttir, mod=module, metadata={}, opt=self._options, capability=capability)
        return module


_NOT_VERIFIED = "{generic = 1 : i32}"


def _generic(module: Any) -> str:
    # No option asks for the generic form, but a module that does not verify is printed in it.
    module.set_attr("generic", ir.builder(module.context).get_int32_attr(1))
    return str(module.str())


@forwards_a_call
def call_by_name(function: Callable[..., Any], **offered: Any) -> Any:
    return function(**{name: offered[name] for name in inspect.signature(function).parameters if name in offered})


# Configurations that differ only in warps or stages have the same text.
_parsed = lru_cache(maxsize=64)(Module)

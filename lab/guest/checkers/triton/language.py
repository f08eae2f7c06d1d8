"""What each operation of a rewritten kernel does, by the rules of Triton's compiler.

Constants are plain Python values here, and tuples are Python's.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from types import MethodType
from typing import Any, NoReturn

import triton.language as tl
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.language.extra import cuda
from triton.runtime.jit import JITFunction

from .builder import Builder
from .loops import Loop, Variables, Watch
from .memory import BadAccess
from .reductions import BranchOnBlock, Semantic
from .rewriting import rewritten
from .values import Unfollowable, is_unknown

Report = Callable[[BadAccess], NoReturn]

_BINARY = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod", "Pow": "pow",
    "LShift": "lshift", "RShift": "rshift", "BitAnd": "and", "BitOr": "or", "BitXor": "xor",
    "Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge",
}  # fmt: skip
_UNARY = {"USub": "__neg__", "UAdd": "__pos__", "Not": "__not__", "Invert": "__invert__"}
_ON_ANY_VALUES: dict[str, Callable[[Any, Any], bool]] = {
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda item, items: item in items,
    "NotIn": lambda item, items: item not in items,
}


def plain(value: Any) -> Any:
    if isinstance(value, tl.constexpr):
        return plain(value.value)
    if isinstance(value, (tl.tuple, list)):
        return tuple(map(plain, value))
    return value


class Language:
    slice = slice
    locals = locals
    watch = Watch

    def __init__(self, builder: Builder, report: Report) -> None:
        self.memory = builder.memory
        self._report = report
        self.semantic = Semantic(builder, self.call)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = plain(function)
        if isinstance(function, JITFunction):
            return rewritten(function)(self, *args, **kwargs)
        if not isinstance(function, MethodType):
            if replacement := _replacements().get(id(function)):
                return replacement(self, *map(plain, args), **kwargs)
            if getattr(function, "__module__", None) == "triton.language.extra.libdevice":
                function = getattr(cuda.libdevice, function.__name__)
        if not tl.core.is_builtin(function):
            return plain(function(*map(plain, args), **kwargs))
        try:
            return plain(function(*args, **kwargs, _semantic=self.semantic))
        except BadAccess as access:
            # Here the kernel's own lines are still on the stack.
            self._report(access)

    def attribute(self, owner: Any, name: str) -> Any:
        owner = plain(owner)
        if name == "T" and isinstance(owner, tl.tensor):
            return self.semantic.permute(owner, (1, 0))
        if name == "value" and not hasattr(owner, name):
            return owner
        found = getattr(owner, name)
        if isinstance(found, JITFunction) and isinstance(owner, tl.core.base_value):
            return partial(self.call, found, owner)
        return plain(found)

    def item(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, tl.tensor):
            return owner.__getitem__(index, _semantic=self.semantic)
        return plain(plain(owner)[plain(index)])

    def binary(self, operation: str, lhs: Any, rhs: Any) -> Any:
        lhs, rhs = plain(lhs), plain(rhs)
        if operation in _ON_ANY_VALUES:
            return _ON_ANY_VALUES[operation](lhs, rhs)
        name = _BINARY[operation]
        if isinstance(lhs, tl.tensor):
            return getattr(lhs, f"__{name}__")(rhs, _semantic=self.semantic)
        if isinstance(rhs, tl.tensor):
            return getattr(rhs, f"__r{name}__")(lhs, _semantic=self.semantic)
        return plain(getattr(operator, f"__{name}__")(lhs, rhs))

    def unary(self, operation: str, value: Any) -> Any:
        if isinstance(value, tl.tensor):
            return getattr(value, _UNARY[operation])(_semantic=self.semantic)
        return getattr(operator, _UNARY[operation])(plain(value))

    def logical(self, operation: str, *operands: Callable[[], Any]) -> Any:
        """Only a constant cuts `and` and `or` short."""
        tensors = []
        for operand in operands:
            value = plain(operand())
            if isinstance(value, tl.tensor):
                tensors.append(value)
            elif bool(value) == (operation == "Or"):
                return value
        combine = self.semantic.logical_or if operation == "Or" else self.semantic.logical_and
        return reduce(combine, tensors) if tensors else value

    def truth(self, value: Any) -> bool:
        value = plain(getattr(value, "condition", value))
        if not isinstance(value, tl.tensor):
            return bool(value)
        if value.handle.data.size > 1:
            raise BranchOnBlock("the condition of an `if` is a block")
        return bool(_number(self.semantic.cast(value, tl.int1), "branches on"))

    def choose(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        value = if_true() if self.truth(condition) else if_false()
        return self.variable(value) if isinstance(condition, tl.tensor) else value

    def variable(self, value: Any) -> Any:
        """A number that is assigned or returned stops being a constant, and from then on can wrap."""
        value = plain(value)
        if isinstance(value, tuple):
            items = map(self.variable, value)
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        return self.semantic.to_tensor(value) if isinstance(value, (int, float)) else value

    def loop(self, changes: dict[str, int], variables: Variables, kind: Any, /, *args: Any, **kwargs: Any) -> Loop:
        if kind not in (range, tl.range, tl.static_range):
            raise Unfollowable("loops over something other than a range")
        given = tl.range(*args, **kwargs)
        bounds = [plain(bound) for bound in (given.start, given.end, given.step)]
        if kind is tl.static_range:
            return Loop(range(*bounds), None, None, variables)
        tensors = [self.semantic.to_tensor(bound) for bound in bounds]
        turns = range(*(_number(tensor, "loops up to") for tensor in tensors))
        if turns.step < 0 and isinstance(bounds[2], tl.tensor):
            raise Unfollowable("loops with a negative step that is not a constant, which the compiler does not expect")
        dtype = reduce(self.semantic.integer_promote_impl, [tensor.dtype for tensor in tensors])
        return Loop(turns, dtype, changes if self.memory.is_shapes_only else None, variables)

    def device_assert(self, condition: Any, message: str) -> None:
        self.call(tl.device_assert, condition, message)


def _number(tensor: Any, use: str) -> int:
    if is_unknown(tensor.handle):
        raise Unfollowable(f"{use} a value that a shapes-only run does not have")
    return int(tensor.handle.data.item())


def _extreme(of_constants: Any, of_tensors: Any, language: Language, *values: Any, **kwargs: Any) -> Any:
    if not any(isinstance(value, tl.tensor) for value in values):
        return of_constants(*values)
    return reduce(partial(language.call, of_tensors, **kwargs), values)


def _static_assert(language: Language, cond: Any, msg: str = "") -> None:
    if isinstance(cond, tl.tensor):
        raise Unfollowable("gives `tl.static_assert` something that is not a constant")
    if not cond:
        raise CompileTimeAssertionFailure(None, None, msg)


def _hint(language: Language, input: Any, values: Any) -> Any:
    return input


@cache
def _replacements() -> dict[int, Callable[..., Any]]:
    """The functions that the compiler handles itself. By identity: not all that is called can be hashed."""
    return {
        id(min): partial(_extreme, min, tl.minimum),
        id(max): partial(_extreme, max, tl.maximum),
        id(print): lambda language, *args, **kwargs: language.call(tl.device_print, *args, **kwargs),
        id(tl.static_assert): _static_assert,
        **dict.fromkeys(map(id, (tl.multiple_of, tl.max_contiguous, tl.max_constancy)), _hint),
        # These two only order one launch after another.
        **dict.fromkeys(map(id, (cuda.gdc_wait, cuda.gdc_launch_dependents)), lambda language: None),
    }

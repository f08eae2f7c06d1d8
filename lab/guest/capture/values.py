"""Describes a call's target and arguments as data. It holds no weights, and nothing in it is ever unpickled."""

from __future__ import annotations

import enum
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch

from ..protocol.calls import Argument, Built, Constant, Container, Imported, Opaque, OwnCode, Value
from ..reporting.frames import GUEST_FOLDER
from . import names, own_code, read_plan
from .strings import LONGEST_STRING, declared
from .tensors import describe_tensor

MOST_ITEMS = 256
# A configuration's sizes are listed even at their defaults, so that they can be made smaller.
_SIZE = re.compile(r"(hidden|intermediate|vocab)_size$|layers?$|heads?$|experts$|_dim$|^(n_embd|d_model|d_ff|depth)$")
_NOT_SETTINGS = re.compile(r"^_|^(architectures|auto_map|id2label|label2id|model_type|transformers_version)$|dtype$")
_CONSTRUCTION = "_lab_construction"

_parameters: WeakKeyDictionary[Any, list[inspect.Parameter]] = WeakKeyDictionary()
_modules: WeakKeyDictionary[Any, tuple[object, Value]] = WeakKeyDictionary()


class _Construction:
    """How an object was built. A copy of the object has this too. A pickle, such as a checkpoint, does not."""

    def __init__(self, built: Built) -> None:
        self.built = built

    def __deepcopy__(self, memo: object) -> _Construction:
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()


def describe(value: Any, *, with_floats: bool = False) -> Value:
    if isinstance(value, torch.Tensor):
        return describe_tensor(value, with_floats=with_floats)
    if isinstance(value, enum.Enum):
        return describe(value.value)
    if value is None or type(value) in (bool, int, float):
        return Constant(value)
    if type(value) is str:
        return Constant(value) if len(value) <= LONGEST_STRING else Opaque("text")
    if isinstance(value, torch.dtype):
        return Constant(None, str(value))
    if isinstance(value, torch.device):
        return Constant(value.type)
    if isinstance(value, (list, tuple, dict)) and len(value) <= MOST_ITEMS:
        return _container(value, with_floats)
    if inspect.isfunction(value) or isinstance(value, type):
        return names.imported(value) or Opaque(value.__name__)
    return _describe_object(value)


def describe_target(target: Any) -> tuple[Value, str, Literal["model", "module", "function", "kernel"]]:
    """Describe what is called, and return that with the call's title and level."""
    if isinstance(target, torch.nn.Module):
        # A job calls each module at every step. Its mode and its dtype are what may change between those.
        state = target.training, getattr(next(target.parameters(), None), "dtype", None)
        if target not in _modules or _modules[target][0] != state:
            _modules[target] = state, describe(target)
        built = _modules[target][1]
        title = built.maker.name if isinstance(built, Built) else type(target).__name__
        return built, title, "model" if _is_config(vars(target).get("config")) else "module"
    if own_code.is_kernel(target):
        return own_code.describe_kernel(target), target.fn.__name__, "kernel"
    if isinstance(target, (OwnCode, Opaque)):
        return target, getattr(target, "name", "a function"), "function"
    is_own = isinstance(target, type) and names.is_jobs_class(target)
    title = getattr(target, "__name__", type(target).__name__)
    return own_code.describe_class(target) if is_own else describe(target), title, "function"


def arguments_of(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], *, with_floats: bool = False
) -> list[Argument]:
    if function not in _parameters:
        _parameters[function] = list(inspect.signature(function).parameters.values())
        declared.update(each.name for each in _parameters[function])
    positional = [each for each in _parameters[function] if each.kind <= each.POSITIONAL_OR_KEYWORD]
    required = {each.name for each in _parameters[function] if each.default is each.empty}
    arguments = []
    for index, value in enumerate(args):
        name = positional[index].name if index < len(positional) else f"argument_{index}"
        is_optional = index < len(positional) and name not in required
        arguments.append(Argument(name, describe(value, with_floats=with_floats), False, is_optional))
    for name, value in kwargs.items():
        arguments.append(Argument(name, describe(value, with_floats=with_floats), True, name not in required))
    return arguments


def remember_construction(module: torch.nn.Module, frame: FrameType | None) -> None:
    """`Module.__init__` comes first in a constructor, so the constructor's frame still has its arguments as given."""
    outermost = None
    while frame is not None:
        # torch.compile wraps `Module.__init__` too.
        if not frame.f_code.co_filename.startswith(GUEST_FOLDER) and frame.f_code.co_name != "patched_init":
            if frame.f_code.co_name != "__init__" or frame.f_locals.get("self") is not module:
                break
            outermost = frame
        frame = frame.f_back
    if outermost is None and _is_carried(type(module)):
        remember_arguments(module, [])
    elif outermost is not None and (names.package_of(type(module)) or _is_carried(type(module))):
        (_, *given), extra, keywords, variables = inspect.getargvalues(outermost)
        defaults = inspect.signature(type(module).__init__).parameters
        kwargs = {
            name: variables[name]
            for name in given
            if name in variables and not (name in defaults and variables[name] is defaults[name].default)
        }
        args = (None, *variables.get(extra or "", ()))
        kwargs |= variables.get(keywords or "", {})
        remember_arguments(module, arguments_of(type(module).__init__, args, kwargs)[1:])


def remember_arguments(thing: Any, arguments: list[Argument]) -> None:
    maker = own_code.describe_class(type(thing)) if _is_carried(type(thing)) else names.imported(type(thing))
    if isinstance(maker, (Imported, OwnCode)) and hasattr(thing, "__dict__"):
        vars(thing)[_CONSTRUCTION] = _Construction(Built(maker, arguments))


def _is_carried(kind: type) -> bool:
    """Only `--grow` rebuilds a module of the user's, and only one whose method it records."""
    planned = (f"{kind.__module__}:{name}" in read_plan().functions for name in dir(kind))
    return read_plan().every_call and names.is_jobs_class(kind) and any(planned)


def _construction_of(thing: Any) -> Built | None:
    construction = getattr(thing, "__dict__", {}).get(_CONSTRUCTION)
    return construction.built if construction else None


def package_of_object(thing: Any) -> str | None:
    # FSDP gives a module another class after it has been built.
    built = _construction_of(thing)
    return package_in(built) or None if built else None


def package_in(target: Value) -> str:
    maker = target.maker if isinstance(target, Built) else target
    return maker.module.partition(".")[0] if isinstance(maker, Imported) else ""


def can_be_rebuilt(value: Value) -> bool:
    if isinstance(value, Container):
        return all(can_be_rebuilt(item.value) for item in value.items)
    if isinstance(value, Built):
        return all(each.is_optional or can_be_rebuilt(each.value) for each in value.arguments)
    return not isinstance(value, Opaque)


def _container(value: Any, with_floats: bool) -> Value:
    if not isinstance(value, dict):
        items = [Argument("", describe(item, with_floats=with_floats), False) for item in value]
        return Container("list" if isinstance(value, list) else "tuple", items)
    if not all(type(key) is str and len(key) <= LONGEST_STRING for key in value):
        return Opaque("dict")
    return Container("dict", [Argument(key, describe(each), True, True) for key, each in value.items()])


def _describe_object(thing: Any) -> Value:
    if _is_config(thing):
        return _describe_config(thing)
    if type(thing).__module__.startswith("triton.language") and hasattr(thing, "primitive_bitwidth"):
        return Constant(None, repr(thing).replace("triton.language.", "tl."))
    built = _construction_of(thing)
    if built is None:
        if names.package_of(type(thing)) and not isinstance(thing, torch.nn.Module):
            names.report(f"{type(thing).__module__}:{type(thing).__name__}")
        return Opaque(type(thing).__name__)
    if not isinstance(thing, torch.nn.Module):
        return built
    # A loader chooses a model's attention by changing its configuration.
    config = vars(thing).get("config")
    arguments = [
        Argument(each.name, _describe_config(config), False) if each.name == "config" and _is_config(config) else each
        for each in built.arguments
    ]
    floats = (str(each.dtype) for each in thing.parameters() if each.is_floating_point() and each.dim() > 1)
    weights = next(floats, None) or next((str(each.dtype) for each in thing.parameters()), None)
    return Built(built.maker, arguments, weights, thing.training)


def _is_config(thing: Any) -> bool:
    return hasattr(type(thing), "model_type") and hasattr(thing, "to_diff_dict")


def _describe_config(config: Any) -> Value:
    """Describe a transformers configuration by the fields that differ from the defaults of its class."""
    maker = names.imported(type(config))
    if maker is None:
        return Opaque(type(config).__name__)
    defaults, arguments = _defaults_of(config.__class__), []
    for name, value in vars(config).items():
        is_size = type(value) is int and _SIZE.search(name) is not None
        is_plain = not _NOT_SETTINGS.search(name) and not isinstance(value, torch.Tensor)
        if is_plain and (is_size or _is_config(value) or name not in defaults or defaults[name] != value):
            arguments.append(Argument(name, describe(value), True, not (is_size or _is_config(value))))
    if attention := getattr(config, "_attn_implementation", None):
        arguments.append(Argument("attn_implementation", describe(attention), True, True))
    return Built(maker, arguments)


@cache
def _defaults_of(config_class: type) -> dict[str, Any]:
    # Some configurations have no defaults, and refuse in their own ways.
    with suppress(Exception):
        defaults = dict(vars(config_class()))
        declared.update(defaults)
        return defaults
    return {}

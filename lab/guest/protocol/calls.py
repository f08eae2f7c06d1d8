"""The calls that the guest captures for `lab shrink` and `--grow`.

These are not events. They go to files of their own, which the lab reads and does not store.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, Union

CALLS_FILE = "calls.{pid}.{part}"
"""Lines of `{"Call": …}`, `{"Returned": …}`, `{"Launched": …}` and `{"Moment": …}`."""
TRIAL_FILE = "trial.py"
"""The lab puts a script here for a process that serves trials, which removes it when the script has ended."""
STOP_FILE = "stop"
SLOW_TRIAL = "# This trial may be slow.\n"
"""A trial that ends in this line gets more time."""


@dataclass(frozen=True)
class CapturePlan:
    """What to record, beyond modules, autograd functions and the launches of the user's own kernels."""

    functions: list[str]
    """As `module:name`. A call of a plain function can be seen only if the function is wrapped beforehand."""
    floats_of: list[str]
    """The titles of the calls whose floats are recorded too."""
    every_call: bool
    """Keep each distinct call, and not only the latest ones."""


@dataclass(frozen=True)
class Constant:
    """A value that a literal gives. A dtype or a device is in `code`."""

    value: bool | int | float | str | None
    code: str | None = None


@dataclass(frozen=True)
class Tensor:
    """A view of a storage. Its integers are kept, since they decide addresses."""

    shape: list[int]
    strides: list[int]
    offset: int
    storage: int
    """Its length, in elements."""
    dtype: str
    device: str
    requires_grad: bool
    identity: int
    """The same for a tensor that is passed twice."""
    values: list[float] | None = None
    """In the order of `flatten`, unless there are too many."""
    bounds: list[float] | None = None
    """The lowest and the highest value. None if the values were not looked at, or were never written."""


@dataclass(frozen=True)
class Argument:
    """An argument of a call, or an item of a container."""

    name: str
    value: Value
    by_keyword: bool
    is_optional: bool = False


@dataclass(frozen=True)
class Container:
    """A list, a tuple or a dict."""

    kind: Literal["list", "tuple", "dict"]
    items: list[Argument]


@dataclass(frozen=True)
class Imported:
    """A function or a class of an installed package."""

    module: str
    name: str


@dataclass(frozen=True)
class Built:
    """An object of an installed package, by the call that made it."""

    maker: Imported | OwnCode
    arguments: list[Argument]
    weights: str | None = None
    """For a module, the dtype of its parameters."""
    is_training: bool | None = None
    """None unless it is a module."""


@dataclass(frozen=True)
class OwnCode:
    """A Triton kernel of the user's, or for `--grow` its wrapper, with the constants and the code that it names."""

    name: str
    imports: list[str]
    source: str
    strings: list[str] = field(default_factory=list)
    """The values of those constants that are strings."""


@dataclass(frozen=True)
class Opaque:
    """A value that no script could make again."""

    what: str


Value = Union[Constant, Tensor, Container, Imported, Built, OwnCode, Opaque]


@dataclass(frozen=True)
class Call:
    """A call into an installed package, or of the user's own code. It is written before it is made."""

    number: int
    title: str
    level: Literal["model", "module", "function", "kernel"]
    target: Value
    method: str | None
    arguments: list[Argument]
    grid: list[int] | None
    grad_enabled: bool
    autocast: str | None
    is_below_a_function: bool
    """The user's code got here through a function whose call was not recorded."""
    users_strings: list[str] = field(default_factory=list)
    """Its strings, keys and keywords that the source of its packages does not have."""
    guard: str | None = None
    """For `--grow`, a line of one of its callers that may keep larger sizes from it."""
    narrow: list[str] = field(default_factory=list)
    """For `--grow`, its arguments of 64-bit integers for which the package's own callers pass 32 bits."""


@dataclass(frozen=True)
class Launched:
    """For `--grow`, a call has launched a kernel. The code on the stack had these names for its integers."""

    number: int
    kernel: str
    names: list[tuple[str, int]]
    jobs_names: list[tuple[str, int]]
    """Those of the test or the script around the call, which may be about other things."""


@dataclass(frozen=True)
class Returned:
    """A call has returned these tensors, each named by the code that picks it from the result, such as `[0]`."""

    number: int
    outputs: list[str]


@dataclass(frozen=True)
class Moment:
    """The calls that a process is in, outermost first. In a backward pass, those that made what it is working on."""

    calls: list[int]
    gradients: list[dict[str, Tensor]]
    """For each of the calls, the gradients that its outputs have been given."""
    has_failed: bool
    rank: int | None
    test: str | None
    time: float

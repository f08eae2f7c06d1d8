"""What a package's entry in the registry holds, and the one description of a kernel call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..reporting.own_errors import forwards_a_call


@dataclass(frozen=True)
class KernelCall:
    """A call that is about to reach a GPU kernel."""

    entry: str
    """The name of the registry's entry that saw it."""
    package: str
    """The import name of the package that the kernel belongs to; `__main__` for the script."""
    name: str
    function: Callable[..., Any]
    """The package's own function. `function(*args, **kwargs)` makes the real call."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_launch: bool = True
    """False if the kernel is only compiled, or its grid is empty."""

    @forwards_a_call
    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


Handler = Callable[[KernelCall], Any]
"""Takes a call in the kernel's place, and returns what the kernel would."""


@dataclass(frozen=True)
class Package:
    """One entry of the registry. Its functions are called at the start of each process, and only set import hooks."""

    name: str
    intercept: Callable[[Handler], None] = lambda handle: None
    """Turn the package's calls into `KernelCall`s, with any kind of GPU or with none."""
    stand_in: Callable[[], None] = lambda: None
    """Let the package load, and reach its kernels, on the virtual GPU."""
    let_import: Callable[[], None] = lambda: None
    """Let the package load without any GPU."""
    check: Handler = KernelCall.run
    """On the virtual GPU, check a call against the kernel's contract, and return what the kernel would."""

"""The one description of a kernel call, whichever package makes it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..own_errors import forwards_a_call


@dataclass(frozen=True)
class KernelCall:
    """A call that is about to reach a GPU kernel."""

    adapter: str
    """The adapter that saw it, by its name in the registry."""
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

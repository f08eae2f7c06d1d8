"""What `triton.compile` returns here: a kernel that Triton's own front end has compiled to TTIR, and no further."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn

import triton
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources

from ...device.card import WARP_SIZE, current_card
from ...internals.compilers import package_of_kernel
from ...protocol import KernelCalled, WorkNotDone
from ...reporting import note, send_once, send_once_per_test, unsupported
from . import autotune, front_end, shared_memory, widths
from .faults import UnsupportedKernel
from .launch import TritonLaunch
from .mlir import Module, Operation
from .plan import Plan

MOST_THREADS = 1024


class CompiledKernel:
    """It has the parts of Triton's class of this name that a launch uses."""

    function = packed_metadata = None

    def __init__(self, src: Any, target: Any = None, options: Any = None, **unused: Any) -> None:
        if not hasattr(src, "fn"):
            unsupported("the Triton checker does not support a kernel that is given as a file of IR")
        self.src, self.name = src, str(src.fn.__name__)
        if getattr(src.fn, "is_gluon", bool)():
            unsupported(f"the Triton checker does not support {self.name}: it is written in Gluon")
        self._source = front_end.Source(src, target or triton.runtime.driver.active.get_current_target(), options or {})
        self._plans: dict[bool, Plan] = {}
        try:
            self.module: Module = self._source.module()
        except CompilationError as error:
            if "not supported in this architecture" in f"{error} {error.__cause__}":
                note(f"{self.name} does not compile for the {current_card().name}; `--card` chooses another card.")
            # A card would get the same error.
            raise
        except Exception as error:
            unsupported(f"the Triton checker cannot compile {self.name}: {type(error).__name__}: {error}")

    def plan(self, *, only_addresses: bool) -> Plan:
        if only_addresses not in self._plans:
            self._plans[only_addresses] = Plan(self.module, only_addresses=only_addresses)
        return self._plans[only_addresses]

    def width_of(self, access: Operation) -> int:
        known = [self._widths[line.short] for line in self.module.lines_of(access) if line.short in self._widths]
        if not known:
            raise UnsupportedKernel("has a false `tl.multiple_of`, and what the compiler makes of it is not known")
        return known[0]

    @cached_property
    def _widths(self) -> dict[str, int]:
        return widths.widths_by_line(self._source)

    def require_fit(self) -> None:
        """Raise what Triton raises when it loads a kernel that is too large for the card."""
        if self._shortage:
            raise OutOfResources(*self._shortage)

    @cached_property
    def _shortage(self) -> tuple[int, int, str] | None:
        most, options = current_card().shared_kib * 1024, self._source.options
        if options.num_warps * WARP_SIZE > MOST_THREADS:
            return options.num_warps * WARP_SIZE, MOST_THREADS, "threads"
        if shared_memory.upper_bound(self.module, options.num_stages) <= most:
            return None
        try:
            needed = shared_memory.needed_by(self._source)
        except Exception as error:
            reason = f"the shared memory of {self.name} was not checked, as Triton's compiler failed: {error}"
            send_once_per_test(WorkNotDone(reason[:300]))
            return None
        return (needed, most, "shared memory") if needed > most else None

    @cached_property
    def metadata(self) -> Any:
        return _Metadata(self._source, **vars(self._source.options), name=self.name, target=self._source.target)

    def run(self, x: int, y: int, z: int, *rest: Any) -> None:
        """After the grid come the stream, three handles, two hooks, and the kernel's arguments."""
        if not autotune.current_trial.get():
            self.require_fit()
        TritonLaunch(self, (x, y, z)).start(rest[6:])

    def launch_metadata(self, *args: Any) -> None:
        return None

    def _init_handles(self) -> None:
        self.require_fit()

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        """A kernel that was compiled ahead is launched without `JITFunction.run`, which counts all other launches."""

        def launch(*args: Any, stream: object = None) -> None:
            if 0 not in grid:
                send_once(KernelCalled(package_of_kernel(self.src.fn.fn), self.name))
            self.run(grid[0], grid[1], grid[2], *[None] * 6, *args)

        return launch

    def __getattr__(self, name: str) -> NoReturn:
        if name not in ("asm", "kernel", "n_regs", "n_spills", "n_max_threads", "hash"):
            raise AttributeError(name)
        unsupported(f"the Triton checker makes no machine code, so a kernel has no `{name}`")


class _Metadata(SimpleNamespace):
    """The options that the kernel was compiled with. Its shared memory is only worked out if somebody asks."""

    def __init__(self, source: front_end.Source, /, **fields: Any) -> None:
        super().__init__(_source=source, **fields)

    @property
    def shared(self) -> int:
        return shared_memory.needed_by(self._source)

"""Loads the native stand-ins for CUDA and NVML, gives them the card's profile, and reports unsupported calls."""

from __future__ import annotations

import atexit
import ctypes
import enum
import os
import sys
import traceback
from functools import cache
from typing import Any, NamedTuple

from ..protocol import MEMORY_FILE
from ..reporting import UnsupportedCall, unsupported
from ..reporting.frames import package_of
from ..settings import SETTINGS, hand_down
from . import BUILT
from .card import CUDA_VERSION, DRIVER_VERSION, card_count, current_card

# cudaErrorNotSupported, which every unsupported call returns.
NOT_SUPPORTED = 801

# These compile or load kernels of their own. The CUDA call at which that shows means nothing to their users.
_OTHER_LANGUAGES = {
    **dict.fromkeys(("cupy", "cupy_backends", "cupyx"), "CuPy"),
    **dict.fromkeys(("numba", "numba_cuda"), "Numba"),
    **dict.fromkeys(("jax", "jax_plugins"), "JAX"),
    **dict.fromkeys(("cutlass", "nvidia_cutlass_dsl"), "the CuTe DSL"),
    **{name.lower(): name for name in ("PyCUDA", "Taichi", "TensorFlow", "TileLang", "TVM", "Warp")},
}


class _Unraised(NamedTuple):
    """The last error that arose within a call of the library."""

    error: BaseException
    code: int
    test: str | None
    is_only_torchs: bool


_callbacks: list[object] = []
_unraised: _Unraised | None = None


class _Profile(ctypes.Structure):
    """`struct profile` of native/stand_in.h."""

    _fields_ = [
        ("name", ctypes.c_char * 96),
        ("driver", ctypes.c_char * 32),
        ("memory_file", ctypes.c_char * 4096),
        ("installed_bytes", ctypes.c_uint64),
        ("memory_bytes", ctypes.c_uint64),
        ("context_bytes", ctypes.c_uint64),
        ("count", ctypes.c_int),
        ("cuda_version", ctypes.c_int),
        ("major", ctypes.c_int),
        ("minor", ctypes.c_int),
        ("processors", ctypes.c_int),
        ("threads_per_processor", ctypes.c_int),
        ("blocks_per_processor", ctypes.c_int),
        ("shared_bytes_per_block", ctypes.c_int),
        ("l2_bytes", ctypes.c_int),
        ("clock_mhz", ctypes.c_int),
        ("memory_clock_mhz", ctypes.c_int),
        ("memory_bus_bits", ctypes.c_int),
        ("watts", ctypes.c_int),
        ("has_peers", ctypes.c_int),
    ]


class BlockCounts(ctypes.Structure):
    """`lab_blocks` of native/allocator.c. A large block has at least 1 MiB."""

    _fields_ = [("allocated", ctypes.c_uint64), ("freed", ctypes.c_uint64), ("large_allocated", ctypes.c_uint64)]


class BlockHistory(enum.IntEnum):
    """`enum history` of native/allocator.c. A block is freed in order if torch held it until a launch had ended."""

    NOT_FREED, FREED, FREED_IN_ORDER, FORGOTTEN = range(4)


@cache
def load() -> ctypes.CDLL:
    """The stand-in for CUDA. From now on, whoever opens the driver or NVML by name gets the stand-ins."""
    try:
        # PyDLL keeps the GIL during a call, which is faster for calls as short as these.
        cuda = ctypes.PyDLL(os.path.join(BUILT, "libcuda.so.1"), os.RTLD_GLOBAL)
        ctypes.CDLL(os.path.join(BUILT, "libnvidia-ml.so.1"))
    except OSError as error:
        unsupported(f"the virtual GPU's library does not load ({error}); installing the lab with pip or uv builds it")
    _describe_card(_Profile.in_dll(cuda, "lab_profile"))
    cuda.lab_block_around.restype = ctypes.c_bool
    cuda.lab_reaches.restype = cuda.lab_end_probe.restype = cuda.lab_end_rerun.restype = ctypes.c_bool
    for function in (cuda.lab_capture_of, cuda.lab_add_node):
        function.argtypes, function.restype = [ctypes.c_void_p], ctypes.c_uint64
    address, count, number, flag = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int, ctypes.c_bool
    for function in (cuda.lab_is_mapped, cuda.lab_is_pinned):
        function.argtypes, function.restype = [address], flag
    cuda.lab_has_probe_waited.restype, cuda.lab_mapped_run.restype, cuda.lab_known_time.restype = flag, flag, count
    cuda.lab_timeline.argtypes, cuda.lab_sleep.argtypes = [address, number], [number, ctypes.c_double]
    cuda.lab_history_of.argtypes = [address, count, number, count]
    cuda.lab_guard.argtypes = [address, address, flag, number, count, count]
    cuda.lab_is_guarding.argtypes, cuda.lab_is_guarding.restype = [count], flag
    cuda.lab_drop_guards.argtypes, cuda.lab_lift_guards.argtypes = [address, address], [address, address, flag]
    cuda.lab_zero.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    cuda.lab_used_bytes.restype, cuda.lab_take_workspace_bytes.restype = ctypes.c_uint64, ctypes.c_size_t
    set_callback(cuda, "lab_on_unsupported", ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_report_unsupported))
    return cuda


def recount_cards() -> None:
    """A script may name its cards in CUDA_VISIBLE_DEVICES after it has imported torch. No card ever disappears."""
    profile = _Profile.in_dll(load(), "lab_profile")
    profile.count = max(profile.count, card_count())


def add_cards_for_server(ranks: int) -> None:
    hand_down(server_ranks=max(ranks, SETTINGS.server_ranks))
    recount_cards()


def count_unmappings() -> int:
    """How often memory has gone back to the driver."""
    return int(_unmappings().value)


@cache
def _unmappings() -> ctypes.c_uint64:
    return ctypes.c_uint64.in_dll(load(), "lab_unmappings")


def block_counts() -> BlockCounts:
    """Its fields go on counting the blocks of torch's allocator."""
    return BlockCounts.in_dll(load(), "lab_blocks")


def history_of(address: int, blocks_freed: int, timeline: int = 0, time: int = 1) -> BlockHistory:
    """What became of the block at an address after a launch, before which so many blocks had been freed."""
    return BlockHistory(load().lab_history_of(address, blocks_freed, timeline, time))


def is_mapped(address: int) -> bool:
    return bool(load().lab_is_mapped(address))


def mapped_run(address: int) -> tuple[int, int, int] | None:
    """For memory that a program has mapped itself: the start and the size of what it can reach there, and the card."""
    return _range_from(load().lab_mapped_run, address)


def block_around(address: int) -> tuple[int, int, int] | None:
    """The same for one call of `cudaMalloc` or its like. The card is -1 for pinned and managed memory."""
    return _range_from(load().lab_block_around, address)


def _range_from(function: Any, address: int) -> tuple[int, int, int] | None:
    start, end, card = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_int()
    is_found = function(ctypes.c_void_p(address), *map(ctypes.byref, (start, end, card)))
    return (start.value, end.value - start.value, card.value) if is_found else None


def reaches(card: int, other: int) -> bool:
    """Whether a kernel on one card can touch the other's memory. torch turns that on at its first copy between them."""
    return card == other or bool(load().lab_reaches(card, other))


def set_callback(cuda: ctypes.CDLL, variable: str, callback: Any) -> None:
    _callbacks.append(callback)
    pointer = ctypes.c_void_p.in_dll(cuda, variable)
    pointer.value = ctypes.cast(callback, ctypes.c_void_p).value
    # Destructors of C++ objects call CUDA after Python has gone.
    atexit.register(setattr, pointer, "value", None)


def keep_for_next_launch(error: BaseException, code: int = NOT_SUPPORTED, *, is_only_torchs: bool = False) -> int:
    """An exception cannot pass through C, so the call returns this error code, which its caller may never check.

    With the code 0 the error comes late, as a kernel's fault does on a card. One that `is_only_torchs` does no harm
    unless torch takes it for that of its own next kernel.
    """
    global _unraised
    _unraised = _Unraised(error.with_traceback(None), code, SETTINGS.test, is_only_torchs)
    return code


def raise_unnoticed_error(*, is_torch: bool = True) -> None:
    """Many extensions never check their launches. The script must not go on with results that nothing has computed."""
    global _unraised
    if _unraised and (is_torch or not _unraised.is_only_torchs):
        (error, code, test, _), _unraised = _unraised, None
        if (load().cudaGetLastError() == code or not code) and test == SETTINGS.test:
            raise error


def _describe_card(profile: _Profile) -> None:
    card = current_card()
    profile.name, profile.driver = card.name.encode(), DRIVER_VERSION.encode()
    profile.memory_file = os.fsencode(os.path.join(SETTINGS.output, MEMORY_FILE))
    profile.installed_bytes, profile.memory_bytes = card.memory_mib << 20, card.usable_mib << 20
    profile.context_bytes = card.context_mib << 20
    profile.count = card_count()
    profile.cuda_version = 1000 * CUDA_VERSION[0] + 10 * CUDA_VERSION[1]
    profile.major, profile.minor = card.capability
    profile.processors = card.processors
    profile.threads_per_processor = card.threads_per_processor
    profile.blocks_per_processor = card.blocks_per_processor
    profile.shared_bytes_per_block = card.shared_kib * 1024
    profile.l2_bytes = card.l2_mib << 20
    profile.clock_mhz, profile.memory_clock_mhz = card.clock_mhz, card.memory_clock_mhz
    profile.memory_bus_bits = card.memory_bus_bits
    profile.watts, profile.has_peers = card.watts, card.has_peers


def _report_unsupported(what: bytes) -> None:
    callers = (package_of(frame) for frame, _ in traceback.walk_stack(sys._getframe()))
    language = next((_OTHER_LANGUAGES[each] for each in callers if each in _OTHER_LANGUAGES), None)
    try:
        if language:
            unsupported(f"the lab cannot check the GPU code of {language}; that needs a real GPU, with `--device cuda`")
        unsupported(f"the virtual GPU cannot {what.decode(errors='replace')}")
    except UnsupportedCall as error:
        keep_for_next_launch(error)

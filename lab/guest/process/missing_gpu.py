"""Reports that the script wanted a GPU that it did not get. It may catch the error or skip its work, and exit 0."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..device.card import card_count
from ..exceptions import GUEST_FOLDER, is_importing_package, is_users_frame, package_of
from ..gpu_checks import line_that_left_for_this_card, line_that_skips_work
from ..imports import after_import
from ..mode import is_virtual
from ..protocol import GpuMissed, WorkNotDone
from ..reporting import note, send_once
from ..wrapping import before, wrap


def watch() -> None:
    after_import("torch.cuda", _watch_cuda)
    after_import("torch.multiprocessing.spawn", lambda spawn: before(spawn, "start_processes", _report_no_processes))


def watch_on_a_card() -> None:
    """torch may be unable to use the card: it is built without CUDA, or for a newer driver."""
    watch()
    after_import("torch.version", _note_build_without_cuda)


def _note_build_without_cuda(version: ModuleType) -> None:
    if getattr(version, "cuda", "unknown") is None:
        text = f"torch {version.__version__} is built without CUDA, so it cannot use the GPU."
        if os.uname().machine == "aarch64":
            text += " On aarch64, the default index has CUDA builds from torch 2.11."
        note(text)


def report_skipped_work(script: str) -> None:
    if os.environ["LAB_DEVICE"] == "cuda":
        atexit.register(_report_leaving_for_this_card, script)
    if is_virtual():
        cards = card_count()
        if line := line_that_skips_work(script, cards):
            place = f"{os.path.basename(script)}:{line}"
            send_once(
                WorkNotDone(f"the script skips work at {place} unless it has more GPUs than {cards}; pass --gpus")
            )
    elif line := line_that_skips_work(script):
        missed = GpuMissed(f"{os.path.basename(script)}:{line}", by_user=False)
        if os.environ["LAB_DEVICE"] == "cuda":
            atexit.register(_report_if_torch_has_no_card, missed)
        else:
            send_once(missed)


def _report_if_torch_has_no_card(missed: GpuMissed) -> None:
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and not cuda.is_available():
        send_once(missed)


def _report_leaving_for_this_card(script: str) -> None:
    if line := line_that_left_for_this_card(script, vars(sys.modules["__main__"])):
        advice = "; --card and --gpus change the virtual one" if is_virtual() else ""
        place = f"{os.path.basename(script)}:{line}"
        send_once(WorkNotDone(f"the script wants another GPU, and leaves at {place} without its work{advice}"))


def _watch_cuda(cuda: ModuleType) -> None:
    def initialise(original: Callable[[], None]) -> None:
        try:
            original()
        except Exception:
            _report_caller()
            raise

    if hasattr(cuda, "_lazy_init"):
        wrap(cuda, "_lazy_init", initialise)


def _report_no_processes(fn: object, args: object = (), nprocs: int = 1, *more: Any, **settings: Any) -> None:
    """Scripts start a process for each GPU."""
    if nprocs == 0:
        _report_caller()


def _report_caller() -> None:
    stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    # Packages try the GPU while they are imported, to find out what the machine has.
    if any(map(is_importing_package, stack)):
        return
    for frame in stack:
        if package_of(frame) != "torch" and not frame.f_code.co_filename.startswith(GUEST_FOLDER):
            place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
            send_once(GpuMissed(place, by_user=is_users_frame(frame)))
            return

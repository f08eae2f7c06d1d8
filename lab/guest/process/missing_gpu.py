"""Reports that the script wanted a GPU that it did not get. It may catch the error or skip its work, and exit 0."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from .. import reporting
from ..imports import after_import
from ..internals.any_torch import around_start
from ..protocol import GpuMissed, SuiteStarted, WorkNotDone
from ..reporting import note, send_once, send_once_per_test
from ..reporting.frames import GUEST_FOLDER, is_importing_package, is_users_frame, package_of
from ..reporting.gpu_checks import QUESTIONS, answers_by_file, line_that_wants_another_card, line_that_wants_more_cards
from ..settings import SETTINGS
from ..wrapping import before, wrap


def watch() -> None:
    after_import("torch.cuda", lambda cuda: around_start(cuda, _report_failed_start))
    after_import("torch.cuda", _watch_questions)
    after_import("torch.accelerator", _watch_questions)
    after_import("torch.multiprocessing.spawn", lambda spawn: before(spawn, "start_processes", _report_no_processes))


def watch_the_build() -> None:
    """torch may be unable to use the card: it is built without CUDA, or for a newer driver."""
    after_import("torch.version", _note_build_without_cuda)


def _note_build_without_cuda(version: ModuleType) -> None:
    if getattr(version, "cuda", "unknown") is None:
        text = f"torch {version.__version__} is built without CUDA, so it cannot use the GPU."
        if os.uname().machine == "aarch64":
            text += " On aarch64, the default index has CUDA builds from torch 2.11."
        note(text)


def _watch_questions(module: ModuleType) -> None:
    for name in QUESTIONS:
        if hasattr(module, name):
            wrap(module, name, partial(_ask, name))


def _ask(name: str, question: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    answer, asker = question(*args, **kwargs), sys._getframe(2)
    answers = answers_by_file[asker.f_code.co_filename]
    if (asker.f_lineno, name) not in answers:
        answers[asker.f_lineno, name] = answer
        # A suite asks at collection in order to choose its tests, and those that it skips are counted as such.
        if is_users_frame(asker) and (SETTINGS.test or SuiteStarted not in reporting.sent_types):
            _report_skipped_work(asker, has_no_card=name in ("is_available", "device_count") and not answer)
    return answer


def _report_skipped_work(asker: FrameType, *, has_no_card: bool) -> None:
    file, variables = asker.f_code.co_filename, {**asker.f_globals, **asker.f_locals}
    name = os.path.basename(file)
    if line := line_that_wants_more_cards(file, variables):
        advice = "; pass --gpus" if SETTINGS.card else ""
        wants_more = WorkNotDone(f"the script skips work at {name}:{line} unless it has more GPUs{advice}")
        send_once_per_test(GpuMissed(f"{name}:{line}", by_user=False) if has_no_card else wants_more)
    elif line := line_that_wants_another_card(file, variables):
        advice = "; --card and --gpus change the virtual one" if SETTINGS.card else ""
        reason = f"the script wants another GPU, and leaves at {name}:{line} without its work{advice}"
        send_once_per_test(WorkNotDone(reason))


def _report_failed_start(start_cuda: Callable[[], None]) -> None:
    try:
        start_cuda()
    except Exception:
        _report_caller()
        raise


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

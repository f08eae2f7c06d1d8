"""The guest's reports to the lab: one JSON object per line, in a file that all processes append to."""

from __future__ import annotations

import json
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterable
from types import FrameType

OUTPUT = os.environ["LAB_OUTPUT"]

# Only the first failure decides, and a script may catch and repeat one without end.
MOST_OF_A_KIND = 50
# An exception's message can hold a whole tensor or file.
MOST_CHARACTERS = 100_000

_emitted: Counter[str] = Counter()
# The id of the test that a runner is in.
current_test: str | None = None


def emit(event: str, **fields: object) -> None:
    _emitted[event] += 1
    if _emitted[event] > MOST_OF_A_KIND:
        return
    line = json.dumps({"event": event, "pid": os.getpid(), "rank": rank(), "time": time.time(), **fields}) + "\n"
    descriptor = os.open(os.path.join(OUTPUT, "events.jsonl"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


def rank() -> int | None:
    """A launcher's word for it, or else torch's."""
    named = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or ""
    group = getattr(getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None), "default_pg", None)
    return int(named) if named.isdigit() else group and int(group.rank())


def has_emitted() -> bool:
    return any(event != "process" for event in _emitted)


def emit_exception(error: BaseException, *, decisive: bool) -> None:
    """Report an exception that nothing caught. One that is not decisive may be handled by a parent process."""
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    frames = []
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        frames += [frame for frame, _ in traceback.walk_tb(link.__traceback__)]
        link = link.__cause__ or link.__context__
    _emit_failure(text, frames, decisive)


def emit_finding(error: BaseException) -> None:
    """Report a checker's finding before it is raised: it must count even if the script catches it."""
    stack = list(traceback.walk_stack(None))[::-1]
    lines = [
        "Traceback (most recent call last):\n",
        *traceback.StackSummary.extract(iter(stack)).format(),
        *traceback.format_exception_only(type(error), error),
    ]
    _emit_failure("".join(lines), [frame for frame, _ in stack], decisive=True)


def _emit_failure(text: str, frames: Iterable[FrameType], decisive: bool) -> None:
    if len(text) > MOST_CHARACTERS:
        text = text[: MOST_CHARACTERS // 2] + "\n[...]\n" + text[-MOST_CHARACTERS // 2 :]
    # A path alone does not tell the package of an editable install.
    owners = {
        frame.f_code.co_filename: str(frame.f_globals["__package__"]).partition(".")[0]
        for frame in frames
        if frame.f_globals.get("__package__")
    }
    emit("failure", text=text, owners=owners, decisive=decisive, test=current_test)

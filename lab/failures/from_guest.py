"""Turns the exceptions and findings that the guest sends into `Failure` records."""

from dataclasses import asdict
from typing import cast

from lab.failures.echoes import is_echo
from lab.failures.failure import Circumstances, Failure, Frame, Statement
from lab.failures.reader import Chain, exception_failure, failure_at, most_telling, read_printed_failure
from lab.guest.protocol import ExceptionInfo, Found, Raised, StackFrame
from lab.model.vocabulary import Kind


def failure_of_finding(found: Found) -> Failure:
    failure = failure_at(cast(Kind, found.kind), found.message, frames_from(found.frames))
    place = {
        "kernel": found.kernel,
        "kernel_line": found.line,
        "kernel_source": found.source,
        "argument": found.argument,
        "wrapped": found.wrapped,
        "made_by": found.made_by,
        "statement": found.statement and Statement(**asdict(found.statement)),
    }
    return failure.model_copy(update={**place, "found_by": "checker", "during_import": False})


def failure_of_exception(raised: Raised) -> Failure:
    failure = most_telling([_chain(chain) for chain in raised.chains])
    assert failure is not None
    messages = "\n".join(info.message for chain in raised.chains for info in chain)
    circumstances = failure.circumstances.model_copy(update={"related_messages": messages})
    return failure.model_copy(update={"circumstances": circumstances})


def _chain(infos: list[ExceptionInfo]) -> Chain:
    chain: Chain = []
    remote: Failure | None = None
    for info in infos:
        # Python's pools pass on a worker's traceback as the text of a made-up cause.
        if info.type.endswith("RemoteTraceback") and info is not infos[-1]:
            remote = _quoted_in(info.message)
            continue
        failure = _failure(info)
        if remote:
            failure, remote = failure.with_frames((*failure.frames, *remote.frames)), None
        elif is_echo(failure) and (quoted := _quoted_in(info.message)):
            failure = quoted.with_frames((*failure.frames, *quoted.frames))
        chain.append((info.link, failure))
    return chain


def _failure(info: ExceptionInfo) -> Failure:
    seen = Circumstances(filename=info.filename, is_typo=info.is_typo, at_gpu_check=info.at_gpu_check)
    statement = info.statement and Statement(**asdict(info.statement))
    fields = {"circumstances": seen, "in_launch": info.in_launch, "statement": statement, "made_by": info.made_by}
    return exception_failure(info.type, info.message, frames_from(info.frames), info.during_import, **fields)


def _quoted_in(message: str) -> Failure | None:
    """torch, Ray and others put the traceback of another process into their own error's message."""
    start = message.find("Traceback (most recent call last):")
    return read_printed_failure(message[start:].rstrip().removesuffix('"""')) if start >= 0 else None


def frames_from(frames: list[StackFrame]) -> tuple[Frame, ...]:
    return tuple(Frame(**asdict(frame)) for frame in frames)

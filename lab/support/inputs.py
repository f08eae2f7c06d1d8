"""Reads the files that a user names. Any of them may be a pipe or a device that never ends, so each has a limit."""

import json
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from lab.support.errors import UsageError

_CHUNK = 1 << 20


class TooLarge(UsageError):
    """An input is past its limit, or has no end."""

    def __init__(self, name: object, limit: int, kind: str) -> None:
        super().__init__(f"{name} is larger than {limit // 10**6:,} MB, the limit for {kind}.")


def read_input(path: Path, limit: int, kind: str) -> bytes:
    """`kind` ends the refusal, as in "the limit for a patch"."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > limit or len(content := file.read(limit + 1)) > limit:
            raise TooLarge(path, limit, kind)
    return content


@contextmanager
def finite(stream: IO[bytes], name: str, kind: str, *, of_a_file: int, of_a_pipe: int) -> Iterator[IO[bytes]]:
    """Limit an input that is too large for memory. A pipe is copied to disk first, so an endless one fails early."""
    status = os.fstat(stream.fileno())
    if stat.S_ISREG(status.st_mode):
        if status.st_size > of_a_file:
            raise TooLarge(name, of_a_file, kind)
        yield stream
        return
    with tempfile.SpooledTemporaryFile(16 * _CHUNK) as copy:
        while chunk := stream.read(_CHUNK):
            copy.write(chunk)
            if copy.tell() > of_a_pipe:
                raise TooLarge(name, of_a_pipe, f"{kind} from a pipe or a device")
        copy.seek(0)
        yield copy


def utf8_text(content: bytes, name: str, remedy: str) -> str:
    """Decode UTF-8 with or without a byte order mark, and refuse any other encoding."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text. {remedy}") from None


def encoding_of(content: bytes) -> str:
    """Tell UTF-8 from the UTF-16 that PowerShell's `>` writes, by the first four bytes."""
    return json.detect_encoding(content[:4])

"""Makes the outline of a checkpoint on a hub, from range requests."""

from __future__ import annotations

import io
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from ...reporting import unsupported
from .private_files import MARKER, Place, creating
from .safetensors_format import read_header, write_outline
from .skipping import MOST_BYTES_READ
from .torch_format import outline_of

WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth|ckpt|gguf|h5|msgpack|ot|onnx|onnx_data|onnx\.data|nemo|tflite)")
_BUFFER_BYTES = 1 << 16
_THREADS = 8
_ATTEMPTS = 3

Get = Callable[[Mapping[str, str]], AbstractContextManager[Any]]
"""Sends a GET for the file with these further headers, and gives a streamed response of requests or httpx."""


class RemoteFile(io.RawIOBase):
    def __init__(self, name: str, size: int, get: Get) -> None:
        self.name, self.size, self._get, self._position = name, size, get, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self.read_at(self._position, min(len(buffer), self.size - self._position))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def read_at(self, start: int, size: int) -> bytes:
        trouble = "its answer was too short"
        for attempt in range(_ATTEMPTS):
            time.sleep(attempt)
            try:
                if len(content := self._fetch(start, size) if size > 0 else b"") >= size:
                    return content
            except Exception as error:
                # The rest of the text may hold a signed address.
                trouble = f"{type(error).__name__}: {str(error).partition('http')[0].strip()}"
        return unsupported(f"the hub did not send a part of {self.name} ({trouble}); try again, or use a local folder")

    def _fetch(self, start: int, size: int) -> bytes:
        with self._get({"Range": f"bytes={start}-{start + size - 1}", "Accept-Encoding": "identity"}) as response:
            response.raise_for_status()
            # A server that knows no ranges sends the file from its start.
            unwanted = 0 if response.status_code == 206 else start
            if unwanted > MOST_BYTES_READ:
                raise OSError("it does not answer range requests")
            chunks: Iterator[bytes] = (getattr(response, "iter_bytes", None) or response.iter_content)(_BUFFER_BYTES)
            content = bytearray()
            while len(content) < size and (chunk := next(chunks, b"")):
                content += chunk[unwanted:]
                unwanted = max(0, unwanted - len(chunk))
            return bytes(content[:size])


def stand_in_for(remote: RemoteFile, path: str, *, is_wanted: bool) -> bool:
    """Let `path` be the file's outline for this run. False if the file is small, and has to be downloaded after all.

    A file that is not wanted by name only comes with the rest of its repository, and may never be read.
    """
    place = Place(path)
    if place.has_twin and not place.is_hidden:
        return True
    stream = io.BufferedReader(remote, _BUFFER_BYTES)
    if path.endswith(".safetensors") and (header := read_header(stream)):
        with ThreadPoolExecutor(_THREADS) as pool, creating(path) as file:
            contents = pool.map(remote.read_at, header.offsets.values(), map(header.size_of, header.offsets))
            write_outline(file, header, zip(header.offsets, contents))
        return True
    stream.seek(0)
    outline = outline_of(stream)
    if not outline and remote.size <= MOST_BYTES_READ and is_wanted:
        return False
    if not outline and is_wanted:
        unsupported(f"the lab cannot read only the shapes of {remote.name}; `--weights real` downloads all of it")
    if outline or remote.size > MOST_BYTES_READ:
        with creating(path) as file:
            file.write(outline or MARKER)
    return bool(outline) or remote.size > MOST_BYTES_READ

"""Lets the safetensors package read a checkpoint without its values, and save tensors that have none."""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

from ...reporting import unsupported
from ...reporting.own_errors import forwards_a_call
from ...settings import SETTINGS
from ...wrapping import replace, wrap
from .private_files import MARKER, is_outline, lacks_values, report_saved, to_read, to_write_privately
from .safetensors_format import DTYPES, Header, lay_out, read_header, read_outline, write_outline
from .skipping import is_skipped_on_disk, report_skipped

Call = Callable[..., Any]
_TORCH = ("pt", "torch", "pytorch")


def adapt(safetensors: Any) -> None:
    real = safetensors.safe_open

    class AlsoTheRealClass(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, (real, _Checkpoint))

    class safe_open(metaclass=AlsoTheRealClass):
        @forwards_a_call
        def __new__(cls, filename: Any, framework: Any, device: Any = "cpu", **options: Any) -> Any:
            path = to_read(filename)
            return _without_values(filename, path, framework, device) or real(path, framework, device, **options)

    replace(safetensors, "safe_open", safe_open)
    wrap(safetensors, "serialize_file", _serialize_file)


def adapt_for_torch(module: Any) -> None:
    wrap(module, "load", _load)
    wrap(module, "save", _save)
    wrap(module, "save_file", _save_file)


def _without_values(filename: Any, path: Any, framework: str, device: Any) -> _Checkpoint | None:
    if not isinstance(path, (str, os.PathLike)) or not os.path.isfile(path):
        return None
    is_an_outline = is_outline(path)
    if not is_an_outline and not (framework in _TORCH and is_skipped_on_disk(filename)):
        return None
    # It stays open, as the real mapping does, since the job may replace the file while it still reads tensors.
    file = open(path, "rb")  # noqa: SIM115
    header = read_outline(file) if is_an_outline else read_header(file)
    is_enough = is_an_outline or SETTINGS.weights == "none"
    leaves_out = header and (is_an_outline or len(header.offsets) < len(header.tensors))
    if not (header and leaves_out and (is_enough or header.file_size == os.path.getsize(path))):
        # The real reader reads it, or says what is wrong with it.
        file.close()
        return None
    if framework in _TORCH:
        report_skipped(os.fspath(filename))
    return _Checkpoint(file, header, framework, device)


class _Checkpoint:
    """Has the methods of `safe_open`."""

    def __init__(self, file: IO[bytes], header: Header, framework: str, device: Any) -> None:
        self._file, self._header, self._framework, self._lock = file, header, framework, threading.Lock()
        self._device = f"cuda:{device}" if isinstance(device, int) else device or "cpu"

    def __enter__(self) -> _Checkpoint:
        return self

    def __exit__(self, *error: object) -> None:
        """A slice outlives the block."""

    def __del__(self) -> None:
        self._file.close()

    def keys(self) -> list[str]:
        return sorted(self._header.tensors)

    def offset_keys(self) -> list[str]:
        return sorted(self._header.tensors, key=lambda name: self._header.tensors[name]["data_offsets"])

    def metadata(self) -> dict[str, str] | None:
        return self._header.metadata and dict(self._header.metadata)

    def get_slice(self, name: str) -> _Slice:
        if name not in self._header.tensors:
            raise sys.modules["safetensors"].SafetensorError(f"File does not contain tensor {name}")
        return _Slice(self, name, self._header.tensors[name])

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...]

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}

    @forwards_a_call
    def part_of(self, name: str, index: Any) -> Any:
        if self._framework not in _TORCH:
            unsupported(f"the job reads {name} with {self._framework}, but only torch can do without its values")
        import torch

        from ...torch_ops.missing import tensor_without_values

        code, shape = (self._header.tensors[name][key] for key in ("dtype", "shape"))
        dtype, size = getattr(torch, DTYPES[code]), self._header.size_of(name)
        shape = [*shape[:-1], shape[-1] // 2] if code == "F4" else shape
        if not size:
            return torch.empty(shape, dtype=dtype, device=self._device)[index]
        if content := self._content_of(name, size):
            return torch.frombuffer(content, dtype=dtype).reshape(shape)[index].to(self._device)
        part = shape if index is ... else torch.empty(shape, device="meta")[index].shape
        return tensor_without_values(tuple(part), dtype, torch.device(self._device))

    def _content_of(self, name: str, size: int) -> bytearray | None:
        if name not in self._header.offsets:
            return None
        with self._lock:
            self._file.seek(self._header.offsets[name])
            content = bytearray(self._file.read(size))
        return content if len(content) == size else None


class _Slice:
    def __init__(self, checkpoint: _Checkpoint, name: str, entry: dict[str, Any]) -> None:
        self._checkpoint, self._name, self._entry = checkpoint, name, entry

    def get_shape(self) -> list[int]:
        return list(self._entry["shape"])

    def get_dtype(self) -> str:
        return str(self._entry["dtype"])

    def __getitem__(self, index: Any) -> Any:
        return self._checkpoint.part_of(self._name, index)


def _load(original: Call, /, data: Any) -> Any:
    if not (isinstance(data, bytes) and data.endswith(MARKER)):
        return original(data)
    file = io.BytesIO(data)
    return _Checkpoint(file, read_outline(file), "pt", "cpu").get_tensors()


def _serialize_file(original: Call, /, tensor_dict: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
    """It gets only bytes or addresses, which may have come from tensors without values."""
    return original(tensor_dict, to_write_privately(filename), *args, **kwargs)


def _save(original: Call, /, tensors: Any, metadata: Any = None) -> Any:
    if not _has_missing_values(tensors):
        return original(tensors, metadata)
    _write(file := io.BytesIO(), tensors, metadata)
    return file.getvalue()


def _save_file(original: Call, /, tensors: Any, filename: Any, metadata: Any = None, **options: Any) -> Any:
    if not _has_missing_values(tensors):
        return original(tensors, filename, metadata, **options)
    with open(to_write_privately(filename), "wb") as file:
        return _write(file, tensors, metadata)


@forwards_a_call
def _has_missing_values(tensors: Any) -> bool:
    """Tensors that safetensors would refuse are handed to it, so that it raises its own error."""
    import torch

    from ...torch_ops.missing import has_values

    if not (lacks_values() and isinstance(tensors, dict)):
        return False
    if not all(isinstance(each, torch.Tensor) and each.layout == torch.strided for each in tensors.values()):
        return False
    if all(map(has_values, tensors.values())):
        return False
    module: Any = sys.modules["safetensors.torch"]
    shared = [name for names in module._find_shared_tensors(tensors) if len(names) > 1 for name in names]
    if refused := shared or [name for name, tensor in tensors.items() if not tensor.is_contiguous()]:
        module.save.__wrapped__({name: tensors[name] for name in refused})
    return True


def _write(file: IO[bytes], tensors: dict[str, Any], metadata: dict[str, str] | None) -> None:
    from ...torch_ops.missing import has_values

    def content_of(tensor: Any) -> bytes:
        saved = sys.modules["safetensors.torch"].save.__wrapped__({"": tensor})
        return bytes(saved[8 + int.from_bytes(saved[:8], "little") :])

    report_saved()
    kept = ((name, content_of(tensor)) for name, tensor in tensors.items() if has_values(tensor))
    write_outline(file, lay_out(tensors, metadata), kept)

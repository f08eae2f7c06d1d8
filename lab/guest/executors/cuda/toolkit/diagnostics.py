"""Tells a mistake in the source from code that only clang refuses. In doubt, it is the latter."""

from __future__ import annotations

import re
from pathlib import Path

_ERROR = re.compile(r"^(.+?):(\d+):\d+: (?:fatal )?error: (.*)", re.MULTILINE)
_PLACE = re.compile(r"^(.+?):\d+:\d+: note: (.*)", re.MULTILINE)
# No compiler of C++ takes these.
_MISTAKES = re.compile(
    r"expected (?:'.'|expression|unqualified-id|'.' or '.')|extraneous (?:closing brace|'.' before)|missing terminating"
    r"|use of undeclared identifier|unknown type name|no (?:member|type|template) named|use of undeclared label"
    r"|too (?:few|many) (?:\w+ )*arguments|no matching function for call|redefinition of|cannot assign to"
    r"|read-only variable is not assignable|expression is not assignable|cannot initialize a (?:variable|parameter)"
    r"|incompatible (?:pointer|integer) |subscripted value is not|array subscript is not an integer|indirection requires"
    r"|member reference (?:base )?type|called object type|void function .* should not return a value"
    r"|kernel function type .* must have void return type|call to global function .* not configured"
    r"|kernel call to non-global function|invalid operands to binary expression \('[\w *]+' and '[\w *]+'\)"
    r"|__shared__ variable .* cannot be|variable length array declaration cannot have"
)
# These are the headers of CUDA, of the system and of the lab.
_LIBRARY = re.compile(r"^/usr/(?:lib|include)/|/ziglang/|/executors/cuda/toolkit/include/|^<")


def is_library(path: str, home: str) -> bool:
    return path.startswith(home) or bool(_LIBRARY.search(path))


def why_unsupported(messages: str, home: str, *, is_host_pass: bool = False) -> str | None:
    """None if nvcc would refuse the source too.

    The host's pass comes second. In it only clang looks into device code, which may need `__CUDA_ARCH__`.
    """
    error = _ERROR.search(messages)
    if not error:
        return f"clang failed: {messages.strip().rpartition(chr(10))[2]}"
    file, line, words = error.groups()
    following = _ERROR.split(messages[error.end() :], maxsplit=1)[0]
    # A candidate in a library's header may be one that nvcc's own headers have in another form.
    involves_a_library = any(
        is_library(each, home) for each in (file, *(place for place, _ in _PLACE.findall(following)))
    )
    is_missing = re.fullmatch(r"'(.+)' file not found", words)
    if is_missing and not is_library(file, home) and _is_included_in_quotes(following, is_missing[1]):
        return None
    if _MISTAKES.match(words) and not is_library(file, home) and not is_host_pass:
        name = re.search(r"'(\w+)'", words)
        is_about_a_name = words.startswith(("use of undeclared", "unknown type", "no "))
        may_be_cudas = bool(is_about_a_name and name and _is_known_to_nvcc(name[1], home))
        if not may_be_cudas and not (involves_a_library and words.startswith(("no matching", "redefinition"))):
            return None
    return f"clang does not take {Path(file).name}:{line}, which nvcc may: {words}"


def _is_included_in_quotes(following: str, name: str) -> bool:
    """One of the project's own headers, and not of a toolkit or a library that this machine lacks."""
    return f'"{name}"' in following and not re.match(r"cu|nv|npp|nccl|thrust|.*/", name)


def _is_known_to_nvcc(name: str, home: str) -> bool:
    """nvcc knows many names without a declaration, and includes more of the standard library than the lab does."""
    include = Path(home, "include")
    headers = [*include.glob("crt/*"), *include.glob("sm_*"), *include.glob("device_*")]
    headers = [each for each in headers if each.is_file()]
    declared = re.compile(rf"^(?!\s*(?:/?\*|//)).*\b{name}\s*\(", re.MULTILINE)
    return name.startswith("__") or any(declared.search(each.read_text(errors="replace")) for each in headers)

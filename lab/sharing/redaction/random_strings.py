"""Finds long strings that look random. Each may be a key of a form that no rule knows."""

import re
from collections.abc import Iterator

from lab.sharing.redaction.spans import escape_length, line_before
from lab.support.fragments import UUID, Span

_RUN = re.compile(r"[A-Za-z0-9+/_-]{24,}={0,2}")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{24,}")
_HEX = re.compile(r"(?:0x)?[0-9a-fA-F]+")
# What names are made of: the shapes and types of a kernel, words, abbreviations and numbers.
_PART = re.compile(r"\d+(?:x\d+)+|(?:bf|fp|tf|f)(?:16|32|64)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{5}|\A[^aeiouy]{4}|\A[^aeiouy]+\Z|q[^u]|[jvz][^aeiouy]|[^aeiouybdn]j")
_MANGLED_NAME = re.compile(r"\A_+Z[A-Z\d]|_Z[A-Z]{0,5}(?:\d{1,2}[a-z_]{2}|St\d)")
# Triton once put the numbers of a kernel's arguments into its name.
_TRITON_SUFFIX = re.compile(r"0[dce]{0,2}1[dce]{0,2}2[\ddce]*")

_BEFORE_A_HASH = re.compile(
    r"(?i:(?<![a-z])(?:sha-?\d*(?:sum)?|md5(?:sum)?|blake2b?|(?:hex)?digest(?:\(\))?|checksum|etag|hash|commit|checkout"
    r"|rev(?:ision)?|git_version)(?:[_ -]?id)?[\s'\"\\:=(\[/-]{1,12})\Z"
    r"|/(?:snapshots|blobs?|commits?|tree|resolve|raw|archive|compare|packages/\w\w/\w\w)/\Z|[0-9a-f]{40}\.\.\.?\Z"
    r"|git\+\S+@\Z|\.git[@#]\Z|\d\+(?:\w+\.)?\Z|transformers_modules[/.]\S*\Z"
)
_COMPILER_CACHE = re.compile(r"(?:torchinductor[^/\s]*|inductor_cache|torch_compile_cache|triton[/_-]cache)/\S*\Z")


def find_random_strings(text: str) -> Iterator[Span]:
    """Find random-looking strings, including hashes (see `is_hash`), but not C++ symbols or kernel names."""
    for run in _RUN.finditer(text):
        if _MANGLED_NAME.search(run[0]):
            continue
        start = run.start() + escape_length(text, run.start())
        if _is_base64(text[start : run.end()]):
            yield start, run.end()
            continue
        yield from (found.span() for found in UUID.finditer(text, start, run.end()))
        for word in _LONG_WORD.finditer(text, start, run.end()):
            if looks_random(word[0]):
                yield word.span()


def is_hash(text: str, span: Span) -> bool:
    """Whether the words before a random-looking string say that it is a hash or a commit."""
    before = line_before(text, span[0], 200)
    if _COMPILER_CACHE.search(before):
        return True
    is_hex = re.fullmatch(r"(?:g|git)?[0-9a-fA-F]+", text[span[0] : span[1]]) is not None
    return (is_hex or before.endswith("sha256=")) and _BEFORE_A_HASH.search(before) is not None


def looks_random(text: str) -> bool:
    """A name falls into a few long words. A random string falls into many short parts, or none that can be spoken."""
    if text.isdigit() or len(set(text)) < 7 or _TRITON_SUFFIX.fullmatch(text):
        return False
    if _HEX.fullmatch(text):
        return True
    parts = _PART.findall(text)
    if len(parts) < 4 or len(re.findall(r"[/_-]", text)) >= len(text) / 8:
        return False
    has_one_case = text.isalnum() and (text.islower() or text.isupper())
    if has_one_case and sum(map(str.isdigit, parts)) >= 4:
        return True
    words = [part for part in parts if len(part) > 3 and not part.isdigit()]
    spoken = sum(len(word) for word in words if not (word.isalpha() and _UNPRONOUNCEABLE.search(word.lower())))
    is_fragmented = len(text) / len(parts) < 3
    return spoken < len(text) * (0.65 if is_fragmented else 0.4)


def _is_base64(text: str) -> bool:
    """Judge base64 as a whole, since `+` and `/` split it into short pieces. A path has words or only one case."""
    changes_of_case = len(re.findall(r"[a-z][A-Z]", text))
    has_folder = re.search(r"\A/?[a-z_-]{3,}/|/[a-z_-]{5,}/", text) is not None
    is_snake_case = text.count("_") > 3 and re.match(r"[a-z]{3,}_", text) is not None
    # AWS's secret keys have this form, and no prefix.
    if re.fullmatch(r"(?=.*\d)(?=.*[+/])(?!.*[a-z]{6})[A-Za-z0-9+/]{40}", text) and changes_of_case > 2:
        return True
    is_candidate = len(text) >= 32 and changes_of_case >= len(text) / 20
    return is_candidate and not (has_folder or is_snake_case) and looks_random(text)

"""Gives an access the alignment of its type, as nvcc does.

For `*(float4 *)&tile[i]`, clang assumes only that of the array's elements, and a card would still fault.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

_TYPED_ACCESS = re.compile(r"^  .*\balign \d+.*, !tbaa (!\d+).*", re.MULTILINE)
# A tag names one type twice unless the access is to a field, which may lie in a packed struct.
_WHOLE_OBJECT = re.compile(r"!\{(!\d+), \1,")
_SCALAR_OR_VECTOR = re.compile(
    r'i64 (\d+), !"(?:short|int|long|long long|float|double|_ZTS\d+(?:u?(?:char|short|int|long|longlong)|float|double)[24])"'
)


def with_natural_alignments(function: str, pieces: Mapping[str, str]) -> str:
    def aligned(access: re.Match[str]) -> str:
        whole = _WHOLE_OBJECT.search(pieces[access[1]])
        kind = whole and _SCALAR_OR_VECTOR.search(pieces[whole[1]])
        if not kind:
            return access[0]
        return re.sub(r"\balign (\d+)", lambda old: f"align {max(int(old[1]), min(int(kind[1]), 16))}", access[0])

    return _TYPED_ACCESS.sub(aligned, function)

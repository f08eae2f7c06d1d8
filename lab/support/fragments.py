"""Finds the parts of known secrets that are left when a program shortens, wraps or slices them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

Span = tuple[int, int]

# A random part of the first length never occurs in a text by chance. Words and digits need the second length.
SHORTEST_RANDOM_PART, SHORTEST_PART = 8, 16
# Next to a truncation mark such as `...`, a shorter part counts.
SHORTEST_END = 4

_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_KEY_LETTERS = re.compile(r"[\w+/=%\\-]+", re.ASCII)
_LONG_WORD = re.compile(rf"[\w+/=%\\-]{{{SHORTEST_RANDOM_PART},}}", re.ASCII)
_CUTS = ("...", "…", "***")
# A line ends, perhaps within a box or a report's margin, or the colour changes.
_BREAK = r"(?:[ \r\\│┃|'\"]{0,9}\n(?:[ \t│┃|>+'\"-]|E ){0,40}|(?:\x1b\[[\d;]{0,20}m){1,9})"
_BREAK_AFTER, _BREAK_BEFORE = re.compile(_BREAK), re.compile(_BREAK + r"\Z")


def random_stretches(value: str) -> list[str]:
    """Return the substrings of a value that are not words, names or versions, and so occur in no ordinary text."""
    words = re.findall(r"[A-Za-z0-9+/_-]{10,}", value)
    # Signs divide a name or a path into words. In base64 they are letters like any other.
    split = (each for word in words for each in ([word] if _is_base64(word) else re.findall(r"[A-Za-z0-9]{10,}", word)))
    return [*UUID.findall(value), *filter(_is_random, split)]


def _is_random(word: str) -> bool:
    """A name such as Qwen2ForCausalLM is mostly syllables. A key falls into many short pieces, or is one long one."""
    pieces = _PIECE.findall(word)
    spoken = sum(len(piece) for piece in pieces if len(piece) > 2 and re.search("[aeiouy]", piece.lower()))
    is_scrambled = len(pieces) >= 4 and (spoken < 0.7 * len(word) or sum(map(str.isdigit, pieces)) >= 4)
    return is_scrambled or any(len(piece) >= 20 for piece in pieces)


def _is_base64(word: str) -> bool:
    return len(re.findall(r"[a-z][A-Z]", word)) > len(word) / 10 and not re.search(r"[/_-][a-z]{5,}[/_-]", word)


class Fragments:
    """The parts of some secrets. Every search is a `str.find`, so a long log stays quick."""

    def __init__(self) -> None:
        self._parts: dict[str, set[str]] = defaultdict(set)
        """The parts are indexed by a substring that they share. If a text lacks it, none of them is looked for."""
        self._pieces_with_other_signs: set[str] = set()
        self._values: dict[str, int] = {}
        """This maps each secret to the length of its shortest prefix or suffix that counts."""

    def add(self, value: str, *, is_secret_throughout: bool, is_a_key: bool) -> None:
        self._values[value] = SHORTEST_END if is_a_key else SHORTEST_RANDOM_PART
        for stretch in random_stretches(value):
            self._add_parts(stretch, SHORTEST_RANDOM_PART)
        if is_secret_throughout:
            self._add_parts(value, SHORTEST_PART)

    def add_encoded(self, value: str) -> None:
        self._values[value] = SHORTEST_RANDOM_PART
        self._add_parts(value, SHORTEST_PART)

    def _add_parts(self, value: str, length: int) -> None:
        half = length // 2
        for start in range(len(value) - length + 1):
            # A run of one or two characters, such as padding, is in many logs.
            if len(set(part := value[start : start + length])) > 2:
                piece = value[start + -start % half :][:half]
                self._parts[piece].add(part)
                if not _KEY_LETTERS.fullmatch(piece):
                    self._pieces_with_other_signs.add(piece)

    def replaced(self, text: str, stand_in: str) -> str:
        spans = [(start, start + len(part)) for part in self._likely_parts(text) for start in _places(part, text)]
        spans = _merged([*spans, *self._ends_beside_a_cut(text)])
        pieces, position = [], 0
        for start, end in _merged(wider for span in spans for wider in self._with_its_rest(text, span)):
            pieces += [text[position:start], stand_in]
            position = end
        return "".join([*pieces, text[position:]])

    def _likely_parts(self, text: str) -> Iterator[str]:
        """A private key has thousands of parts, so they are first sought among a log's distinct long words."""
        words = " ".join(set(_LONG_WORD.findall(text))) if self._parts else ""
        for piece, parts in self._parts.items():
            if piece in words:
                yield from (part for part in parts if part in words or not _KEY_LETTERS.fullmatch(part))
        for piece in self._pieces_with_other_signs:
            yield from self._parts[piece] if piece in text else ()

    def _ends_beside_a_cut(self, text: str) -> Iterator[Span]:
        """Find a secret's start or end next to a truncation mark, as in pytest's `'Bearer Zq8vK...J0kL'`."""
        for value, least in self._values.items() if any(cut in text for cut in _CUTS) else ():
            for start in _places(value[:least], text):
                end = start + _shared_start(value, text[start : start + len(value)])
                if text.startswith(_CUTS, end):
                    yield start, end
            for place in _places(value[-least:], text):
                end = place + min(least, len(value))
                start = end - _shared_end(value, text[max(0, end - len(value)) : end])
                if text.endswith(_CUTS, 0, start):
                    yield start, end

    def _with_its_rest(self, text: str, span: Span) -> Iterator[Span]:
        """Extend a match in both directions while it continues the same secret, also across a line break."""
        yield span
        start, end = span
        for value in self._values:
            if (place := value.find(text[start:end])) < 0:
                continue
            before, after = value[:place], value[place + end - start :]
            first = start - _shared_end(before, text[max(0, start - len(before)) : start])
            last = end + _shared_start(after, text[end : end + len(after)])
            yield first, last
            before, after = before[: len(before) - (start - first)], after[last - end :]
            if after and (gap := _BREAK_AFTER.match(text, last)):
                yield from _if_whole(after, text, gap.end())
            if before and (gap := _BREAK_BEFORE.search(text, max(0, first - 100), first)):
                yield from _if_whole(before, text, gap.start() - len(before))


def _if_whole(rest: str, text: str, start: int) -> Iterator[Span]:
    if start >= 0 and text.startswith(rest, start):
        yield start, start + len(rest)


def _places(part: str, text: str) -> Iterator[int]:
    place = text.find(part)
    while place >= 0:
        yield place
        place = text.find(part, place + 1)


def _shared_start(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (These are texts, not paths.)


def _shared_end(one: str, other: str) -> int:
    return _shared_start(one[::-1], other[::-1])


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged

"""Helpers that match rules in a text, and look at what stands before a match."""

import re
from collections.abc import Iterable, Iterator

Rule = tuple[str, str]
"""A lower-case word, and a pattern that is tried only on a text with that word. The group `it` is what is private."""

# What can stand directly before a word without being part of it: \n, \x1b, \u0020, %20, or a colour code.
_ESCAPE_AT_THE_END = re.compile(r"(\\[a-z0]|\\x\w\w|\\u\w{4}|\\\d{3}|%(25)?[0-9A-Fa-f]{2}|\[[\d;]*[mK])\Z")


def matches_of(rules: Iterable[Rule], text: str) -> Iterator[re.Match[str]]:
    lower_case = text.lower()
    return (found for word, pattern in rules if word in lower_case for found in re.finditer(pattern, text))


def line_before(text: str, position: int, most: int = 100) -> str:
    """The text between the start of the line and this position, up to `most` characters of it."""
    return text[max(0, position - most) : position].rpartition("\n")[2]


def starts_a_word(text: str, position: int) -> bool:
    before = line_before(text, position, 24)
    return not re.search(r"\w\Z", before) or _ESCAPE_AT_THE_END.search(before) is not None


def escape_length(text: str, position: int) -> int:
    """How many characters from here on are the rest of an escape that began earlier, as the `n` of `\\n` is."""
    before = line_before(text, position, 24)
    for length in range(1, 6):
        if _ESCAPE_AT_THE_END.search(before + text[position : position + length]):
            return length
    return 0


def is_in_string_or_comment(code: str, position: int) -> bool:
    """Whether a position in Python code is in a string or a comment, judged from its line alone."""
    before = line_before(code, position, 500)
    return re.search("[\"'#]", re.sub(r"\"[^\"]*\"|'[^']*'", "", before)) is not None

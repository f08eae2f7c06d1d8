"""Tells a package's settings, such as `"silu"`, from the user's strings: only the former are in its own source."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from ..protocol.calls import Argument, Built, Constant, Container, Imported, OwnCode, Value

LONGEST_STRING = 1_000

# These are torch's words, whichever package is given them.
_OF_TORCH = re.compile(r"|cpu|cuda(:\d{1,2})?|meta")

declared: set[str] = set()
"""The names of the parameters and the configurations' fields that have been seen. A base class's are among them."""


def users_strings(target: Value, arguments: list[Argument]) -> list[str]:
    """List the strings, keys and keywords of a call that none of its packages has in its source."""
    packages: dict[str, None] = {}
    maker = target.maker if isinstance(target, Built) else target
    kernel = maker if isinstance(maker, OwnCode) else None
    literals: dict[str, None] = dict.fromkeys(kernel.strings if kernel else ())
    keywords: dict[str, None] = {}
    for argument in _walk([Argument("", target, False), *arguments]):
        value = argument.value
        if argument.by_keyword and argument.name not in declared:
            keywords[argument.name] = None
        if isinstance(value, Constant) and isinstance(value.value, str):
            literals[value.value] = None
        elif isinstance(maker := value.maker if isinstance(value, Built) else value, Imported):
            packages[maker.module.partition(".")[0]] = None
    # The script carries the user's code, so the words of its functions are settings too.
    code = "".join(re.split(r"(?m)^(?=@|def |class )", kernel.source)[1:]) if kernel else ""
    homes = ("triton",) if kernel else tuple(packages)
    return [
        *(text for text in literals if not _is_a_setting(text, homes, code, is_keyword=False)),
        *(text for text in keywords if not _is_a_setting(text, homes, code, is_keyword=True)),
    ]


def _walk(arguments: list[Argument]) -> Iterator[Argument]:
    for argument in arguments:
        yield argument
        if isinstance(argument.value, (Container, Built)):
            yield from _walk(
                argument.value.items if isinstance(argument.value, Container) else argument.value.arguments
            )


def _is_a_setting(text: str, packages: tuple[str, ...], code: str, *, is_keyword: bool) -> bool:
    word = text.encode(errors="backslashreplace")
    for words_in in (_keywords_in, _literals_in) if is_keyword else (_literals_in,):
        if word in _words_of_a_kernel(code, words_in) or any(_source(each, words_in).has(word) for each in packages):
            return True
    return _OF_TORCH.fullmatch(text) is not None


def _literals_in(source: bytes) -> Iterable[bytes]:
    """Take all text between any two quotes, since an apostrophe in a comment would break a search for pairs."""
    return (piece for quote in (b'"', b"'") for piece in source.split(quote)[1:-1] if len(piece) <= LONGEST_STRING)


def _keywords_in(source: bytes) -> Iterable[bytes]:
    """Find the names of parameters and attributes."""
    return re.findall(rb"[(,.\n]\s*(\w+)(?=\s*[=:,)])", source)


@cache
def _words_of_a_kernel(code: str, words_in: Callable[[bytes], Iterable[bytes]]) -> frozenset[bytes]:
    return frozenset(words_in(code.encode()))


class _Source:
    """A package's words. Files are read only until a word is found, and those of loaded modules come first."""

    def __init__(self, package: str, words_in: Callable[[bytes], Iterable[bytes]]) -> None:
        modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
        loaded = [getattr(module, "__dict__", {}).get("__file__") or "" for module in modules]
        folders = getattr(sys.modules.get(package), "__path__", ())
        others = [os.path.join(folder, name) for top in folders for folder, _, names in os.walk(top) for name in names]
        self._unread = [file for file in dict.fromkeys([*reversed(loaded), *others]) if file.endswith(".py")][::-1]
        self._words_in, self._words = words_in, set[bytes]()

    def has(self, word: bytes) -> bool:
        while word not in self._words and self._unread:
            if os.access(path := self._unread.pop(), os.R_OK):
                with open(path, "rb") as file:
                    self._words.update(self._words_in(file.read()))
        return word in self._words


_source = cache(_Source)

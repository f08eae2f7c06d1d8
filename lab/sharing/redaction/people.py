"""Finds home folders, and the names of this user and this machine."""

import builtins
import keyword
import os
import re
from collections.abc import Collection, Iterator

from lab.sharing.redaction.spans import line_before, starts_a_word
from lab.support.fragments import Span

_ANY_HOME = re.compile(
    r"(?:/[\w-]{1,30}){0,2}?/(?:home\d?|Users)/[\w.@-]{1,64}|C:(?:\\{1,2})Users(?:\\{1,2})[\w.@-]{1,64}"
)
# Words that a machine or an account is often named, and that logs use in their own right.
_COMMON = (
    *("root", "lab", "user", "admin", "ubuntu", "debian", "test", "dev", "gpu", "cuda", "node", "host", "localhost"),
    *("server", "worker", "master", "main", "runner", "app", "python", "docker", "work", "home", "data", "model"),
    *("train", "build", "default", "guest", "linux", "rank", "cpu", "run", "script", "error", "file", "line"),
)
_BEFORE_A_NAME = re.compile(
    r"(?:(?i:\b(?:user(?:_?name)?|logname|owner|whoami|host(?:_?name)?|node(?:_?name)?)['\"]? {0,12}[:=] {0,3}['\"]?)"
    r"|(?i:\b(?:user|host|node) )|torchinductor_|pytest-of-|/(?:users?|scratch|mnt|media|u)/|[\w\]]@)\Z"
)
# user@host, and NCCL's host:pid:thread.
_AFTER_A_NAME = re.compile(r"@[\w\[]|:\d+:\d+ \[")


class People:
    """Tells a user's or a machine's name from the same word in its ordinary meaning."""

    def __init__(self, words_in_use: Collection[str]) -> None:
        self._ordinary = {*_COMMON, *keyword.kwlist, *dir(builtins), *map(str.lower, words_in_use)}
        self._home = os.path.expanduser("~").rstrip("/")

    def find_homes(self, text: str) -> Iterator[Span]:
        found = [*re.finditer(rf"{re.escape(self._home)}(?![\w-])", text)] if self._home else []
        if "/home" in text or "Users" in text:
            found += _ANY_HOME.finditer(text)
        return (each.span() for each in found if _starts_a_path(text, each.start()))

    def find_name(self, name: str, text: str) -> Iterator[Span]:
        is_rare = name.lower() not in self._ordinary and len(name) > 2 and re.search("[a-zA-Z]", name)
        for found in re.finditer(rf"{re.escape(name)}(?![^\W_]|\()", text):
            before, following = line_before(text, found.start(), 40), text[found.end() : found.end() + 1]
            starts = starts_a_word(text, found.start()) and not before.endswith(".")
            is_announced = _BEFORE_A_NAME.search(before) is not None
            if is_rare:
                is_meant = starts or is_announced or before.endswith("_")
            else:
                is_followed = starts and not before.endswith("-") and _AFTER_A_NAME.match(text, found.end()) is not None
                is_meant = following not in ("-", "_") and (is_announced or is_followed)
            if is_meant:
                yield found.span()


def _starts_a_path(text: str, position: int) -> bool:
    """Whether a path starts here, and not within a URL or another path. It may follow a compiler's -I or -L."""
    before = line_before(text, position, 24)
    if re.search(r"(?<!\w)-[IL]\Z", before):
        return True
    return starts_a_word(text, position) and not before.endswith((".", "~", "-", ":/"))

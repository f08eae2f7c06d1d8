"""Keeps the user's credentials out of everything that the lab stores or prints."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "[hidden]"
# Replacing a shorter value, such as "1" or "true", would wreck the logs and hide nothing.
SHORTEST_SECRET = 6

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY|CREDENTIALS?)(_|$)|(^|_)(KEY|PASS|PAT|AUTH)(_|$)|_PWD$",
    re.IGNORECASE,
)
# People leave `@` and `/` unescaped in passwords. A colon that digits and a slash follow starts a port, not a password.
URL_CREDENTIALS = re.compile(
    r"""(?<=://)(?:[^\s/"]{1,2000}(?=@)|[\w.%+-]{1,100}:(?!\d+[/?#'])[^\s@"',]{1,200}(?=@[\w\[]))"""
)


class Secrets:
    """The secret values that the lab knows from the user's variables, and a way to take them out of a text."""

    def __init__(self, variables: Mapping[str, str] = {}, passed_through: Iterable[str] = ()) -> None:
        """`variables` count beside the process's own. Every value that was passed through counts as a secret."""
        values = set(passed_through)
        for name, value in (*os.environ.items(), *variables.items()):
            if _SECRET_NAME.search(name) and not os.path.exists(value):
                values.add(value.strip())
            for credentials in URL_CREDENTIALS.findall(value):
                password = credentials.partition(":")[2] or credentials
                values |= {password, unquote(password)}
        spellings = {each for value in values if len(value) >= SHORTEST_SECRET for each in _spellings(value)}
        # Longest first, since one value may be a part of another.
        self._values = sorted(spellings, key=lambda value: (-len(value), value))

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        if "://" not in text:
            return text
        # `git@` in an ssh address is no secret, and the address is of no use without it.
        return URL_CREDENTIALS.sub(lambda found: "git" if found[0] == "git" else HIDDEN, text)

    def hide_in_bytes(self, content: bytes) -> bytes:
        return self.hide(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _spellings(value: str) -> set[str]:
    """A value as it is, and as it appears in a URL, in JSON and in Python's repr."""
    raw = os.fsencode(value)
    return {value, quote(raw, safe=""), quote(raw), quote_plus(raw), json.dumps(value)[1:-1], repr(value)[1:-1]}

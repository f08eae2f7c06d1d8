"""Keeps the user's credentials out of everything that the lab stores or prints."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

HIDDEN = "[hidden]"
# Replacing a shorter value, such as "1" or "true", would wreck the logs and hide nothing.
SHORTEST_SECRET = 6

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|APIKEY|CREDENTIALS?)(_|$)|(^|_)(KEY|PASS|PAT|AUTH)(_|$)", re.IGNORECASE
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^\s/@]{1,2000}(?=@)")


class Secrets:
    def __init__(self, variables: Mapping[str, str] = {}, passed_through: Iterable[str] = ()) -> None:
        """The secrets among the user's variables and these others, and all the values passed through."""
        values = set(passed_through)
        for name, value in (*os.environ.items(), *variables.items()):
            if _SECRET_NAME.search(name) and not os.path.exists(value):
                values.add(value.strip())
            for credentials in _URL_CREDENTIALS.findall(value):
                password = credentials.rpartition(":")[2]
                values |= {password, unquote(password)}
        self._values = sorted((value for value in values if len(value) >= SHORTEST_SECRET), key=len)[::-1]

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        # `git@` in an ssh address is no secret, and the address is of no use without it.
        return _URL_CREDENTIALS.sub(lambda found: "git" if found[0] == "git" else HIDDEN, text)

    def hide_in_bytes(self, content: bytes) -> bytes:
        return self.hide(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

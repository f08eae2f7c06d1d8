"""Replaces what the other modules of this folder find, and counts it."""

import getpass
import re
import socket
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache

from lab.sharing.redaction.accounts import ACCOUNTS, BUCKETS, find_emails
from lab.sharing.redaction.addresses import PRIVATE_HOST, Addresses
from lab.sharing.redaction.keys import find_named_secrets, find_tokens
from lab.sharing.redaction.people import People
from lab.sharing.redaction.random_strings import find_random_strings, is_hash
from lab.sharing.redaction.spans import line_before, matches_of
from lab.support.fragments import Span
from lab.support.secrets import HIDDEN, URL_CREDENTIALS, Secrets

SECRET = "tokens and keys"
LOGIN = "credentials in URLs"
ADDRESS = "private addresses"
EMAIL = "email addresses"
BUCKET = "bucket names"
ACCOUNT = "cloud account ids"
HOME = "home folders"
USER = "user names"
HOST = "host names"
RANDOM = "random-looking strings"

_STAND_INS = {ADDRESS: PRIVATE_HOST, HOME: "~", USER: "[user]", HOST: "[host]"}
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
# Each remembered secret costs one more pass over every log.
_MOST_REMEMBERED = 200
# In code, a random-looking string of this length is data that the script needs. Keys are shorter.
_SHORTEST_DATA = 200


class Redactor:
    """Redacts the texts of one result. First give it each text, and then give each one to `last_scan`."""

    def __init__(self, words_in_use: Collection[str] = (), passed_through: Iterable[str] = ()) -> None:
        """`words_in_use` are the result's package names, versions and commit ids, which are never taken for private."""
        self.removed: Counter[str] = Counter()
        self._secrets = Secrets(passed_through=passed_through)
        self._addresses, self._people = Addresses(words_in_use), People(words_in_use)
        self._commits = set(re.findall(r"[0-9a-f]{40}", " ".join(words_in_use)))
        self._found_secrets: set[str] = set()
        self._found_names: dict[str, str] = {}
        self._words_in_use = set(words_in_use)
        host = socket.gethostname()
        self._names = {host: HOST, host.partition(".")[0]: HOST}
        with suppress(KeyError, OSError):
            self._names[getpass.getuser()] = USER

    def in_code(self, text: str, *, is_python: bool = True) -> str:
        """Redact a script, a patch, pins or settings. These should still work afterwards, so user names stay."""
        text = self._without_places(self._without_secrets(text, is_python), is_python)
        return self._replace(ADDRESS, text, self._addresses.find_machines_of_a_job(text, is_python=is_python))

    def in_text(self, text: str) -> str:
        """Redact a log or a message. Colour codes go first, since one can stand in the middle of a secret."""
        text = self._without_secrets(_COLOUR_CODE.sub("", text), is_python=False)
        text = self._without_places(text, is_python=False)
        for name, kind in self._names.items():
            if name and name in text:
                text = self._replace(kind, text, self._people.find_name(name, text))
        return self._replace(ADDRESS, text, self._addresses.find_machines_of_a_job(text, is_python=False))

    def last_scan(self, text: str, *, is_code: bool = False) -> str:
        """Hide each secret that was found in any other place, and each random-looking string that is no hash."""
        for name, kind in sorted(self._found_names.items()):
            if name in text:
                places = re.finditer(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text)
                text = self._replace(kind, text, [found.span() for found in places])
        # A program may have shortened or encoded a key that stands whole elsewhere.
        if self._found_secrets:
            text = self._hide(_with_their_parts(frozenset(self._found_secrets)), text)
        unknown = self.unknown_strings(text)
        if is_code:
            called = set(re.findall(r"\b\w{24,}(?=\()", text))
            unknown = [span for span in unknown if not (text[span[0] : span[1]] in called or _is_needed(text, span))]
        return self._replace(RANDOM, text, unknown)

    def unknown_strings(self, text: str) -> list[Span]:
        """Find the random-looking strings that are not known to be hashes."""
        spans = find_random_strings(text)
        return [span for span in spans if text[span[0] : span[1]] not in self._commits and not is_hash(text, span)]

    def has_known_secret(self, text: str) -> bool:
        """Check a binary file, which cannot be redacted. Only rules that random bytes do not meet by chance count."""
        is_found_elsewhere = any(secret in text for secret in self._found_secrets)
        return is_found_elsewhere or self._secrets.are_in(text) or any(find_tokens(text))

    def in_document(self, document: str, sources: str) -> str:
        """Hide the secrets that a rendered page shows and its redacted `sources` do not hold.

        Rendering drops control characters, which can join the halves of a secret.
        """
        spans = (*find_tokens(document), *find_random_strings(document))
        strings = {document[start:end] for start, end in spans}
        new = {string for string in strings if string not in sources and re.fullmatch(r"[\w+/=.-]+", string)}
        return self._replace(RANDOM, document, [(start, end) for start, end in spans if document[start:end] in new])

    def _without_secrets(self, text: str, is_python: bool) -> str:
        logins = [found for found in URL_CREDENTIALS.finditer(text) if found[0] not in ("git", HIDDEN)]
        for login in logins:
            self._remember(login[0].partition(":")[2])
        text = self._replace(LOGIN, text, [login.span() for login in logins])
        text = self._hide(self._secrets, text)
        text = self._replace(SECRET, text, find_tokens(text))
        return self._replace(SECRET, text, find_named_secrets(text, is_python=is_python))

    def _hide(self, secrets: Secrets, text: str) -> str:
        hidden = secrets.hide(text)
        self.removed += Counter({SECRET: hidden.count(HIDDEN) - text.count(HIDDEN)})
        return hidden

    def _without_places(self, text: str, is_python: bool) -> str:
        for kind, rules in ((BUCKET, BUCKETS), (ACCOUNT, ACCOUNTS)):
            text = self._replace(kind, text, (found.span("it") for found in matches_of(rules, text)))
        text = self._replace(EMAIL, text, find_emails(text, is_python=is_python))
        text = self._replace(ADDRESS, text, self._addresses.find_urls(text))
        text = self._replace(ADDRESS, text, self._addresses.find_hosts(text, is_python=is_python))
        return self._replace(HOME, text, self._people.find_homes(text))

    def _replace(self, kind: str, text: str, spans: Iterable[Span]) -> str:
        pieces, position = [], 0
        for start, end in sorted(spans):
            if start >= position:
                pieces += [text[position:start], _STAND_INS.get(kind, HIDDEN)]
                self.removed[kind] += 1
                if kind == SECRET:
                    self._remember(text[start:end])
                elif kind in (BUCKET, ACCOUNT):
                    self._remember_name(text[start:end], kind)
            position = max(position, end)
        return "".join([*pieces, text[position:]])

    def _remember_name(self, name: str, kind: str) -> None:
        """A bucket that is named like a word or a package, such as `models`, goes only where it stands as a bucket."""
        is_distinctive = len(name) >= 8 and re.search(r"[\d-]", name) and name not in self._words_in_use
        if is_distinctive and len(self._found_names) < _MOST_REMEMBERED:
            self._found_names[name] = kind

    def _remember(self, secret: str) -> None:
        """A plain word is not remembered: hiding `postgres` everywhere would wreck the logs."""
        is_distinctive = len(secret) >= 8 and re.search(r"[A-Za-z]", secret) and re.search(r"\d|[a-z][A-Z]", secret)
        if is_distinctive and secret not in self._commits and len(self._found_secrets) < _MOST_REMEMBERED:
            self._found_secrets.add(secret)


@lru_cache(maxsize=1)
def _with_their_parts(secrets: frozenset[str]) -> Secrets:
    return Secrets(passed_through=secrets)


def _is_needed(code: str, span: Span) -> bool:
    """Whether a random-looking string in code is embedded data, or a commit in the address of a download."""
    string = code[span[0] : span[1]]
    is_in_a_url = re.search(r"https?://\S*/\Z", line_before(code, span[0], 300)) is not None
    return len(string) >= _SHORTEST_DATA or (is_in_a_url and re.fullmatch(r"[0-9a-f]{40}", string) is not None)

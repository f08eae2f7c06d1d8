"""Takes what is private out of a result's text, and leaves versions, line numbers and the failure as they are."""

import builtins
import getpass
import ipaddress
import keyword
import os
import re
import socket
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from urllib.parse import urlsplit

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from lab.environments.index_settings import index_settings
from lab.support.secrets import HIDDEN, Secrets

SECRET = "tokens and keys"
LOGIN = "credentials in URLs"
ADDRESS = "private addresses"
HOME = "home folders"
USER = "user names"
HOST = "host names"

PRIVATE_HOST = "private.invalid"

# In every rule the group `it` is what goes. Each repeat is bounded, so that a long line takes linear time.
_TOKENS = (
    r"(?P<it>-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----(?:[\w\s+/=:,\\\"']|-(?!----)){0,20000}(?:-----END[A-Z ]+-----)?)",
    r"\b(?P<it>(?:hf_|api_org_|gh[pousr]_|npm_)[A-Za-z0-9]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|(?:github_pat_|glpat-|xox[abprs]-|pypi-AgE|AIza|nvapi-|wandb_v1_|ya29\.|sk-(?=[\w-]{0,60}\d))[\w-]{20,}"
    r"|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,8000}\.[\w-]{8,})",
    r"(?i:authorization['\"]?[:=] ?['\"]?(?:basic|token)|bearer) (?P<it>[\w.~+/=-]{12,})",
    r"(?i:[?&](?:[\w-]{0,20}(?:token|signature|credential|password|secret|api_?key)|sig|key))=(?P<it>[^\s&'\"\[]{6,})",
)
_ASSIGNED = (
    r"(?i:(?:token|secret|password|passwd|pwd|(?:api|access|secret|private|wandb|license|auth)[_ -]?key))"
    r"['\"]?\]?(?: ?[:=] ?| )(?P<quote>['\"]?)(?P<it>[^\s'\",;()\[\]{}<>]{4,500})"
)
_URL = r"(?P<flag>(?i:index[_-]?url|find[_-]links|_INDEX|--index|indexes)[\s=:\"']{1,4})?\b[a-z+]{3,12}://"
_URL += r"(?:[^\s/@]{1,2000}@)?(?P<it>(?P<host>[\w.-]{1,255})[^\s'\"<>`),]{0,2000})"
_PRIVATE_NAME = re.compile(r"(^|\.)(internal|intranet|corp|local|lan|svc)(\.|$)|artifactory|nexus|jfrog|codeartifact")
_PUBLIC_INDEX = re.compile(
    r"(^|\.)(pytorch|nvidia|flashinfer|github)\.(org|com|ai)$|^" + str(urlsplit(PYPI_SIMPLE_ENDPOINT).hostname) + "$"
)
_OTHERS_HOME = r"(?<![\w.~-])(?P<it>/(?:home|Users)/[\w.@-]{1,64})"
# Words that a machine or an account is often named, and that logs use in their own right.
_COMMON = (
    *("root", "lab", "user", "admin", "ubuntu", "debian", "test", "dev", "gpu", "cuda", "node", "host", "localhost"),
    *("server", "worker", "master", "main", "runner", "app", "python", "docker", "work", "home", "data", "model"),
    *("train", "build", "default", "guest", "linux", "rank", "cpu", "run", "script", "error", "file", "line"),
)
_BEFORE_A_NAME = (
    r"(?i:\b(?:user(?:_?name)?|logname|owner|whoami|host(?:_?name)?|node(?:_?name)?)['\"]? {0,12}[:=] {0,3}['\"]?)"
    r"|(?i:\b(?:user|host|node) )|torchinductor_|pytest-of-|/(?:users?|scratch|mnt|media|u)/"
)


class Redactor:
    def __init__(self, words_in_use: Collection[str] = ()) -> None:
        """A user or host that is named like one of these words is removed only where it is clearly meant."""
        self.removed: Counter[str] = Counter()
        self._secrets = Secrets()
        self._indexes = {urlsplit(index.url).hostname for index in index_settings().indexes if index.url}
        self._ordinary = {*_COMMON, *keyword.kwlist, *dir(builtins), *map(str.lower, words_in_use)}
        self._home = os.path.expanduser("~").rstrip("/")
        host = socket.gethostname()
        self._names = {host: HOST, host.partition(".")[0]: HOST}
        with suppress(KeyError, OSError):
            self._names[getpass.getuser()] = USER

    def in_code(self, text: str) -> str:
        """For scripts, patches and pins, which should still run afterwards."""
        return self._without_places(self._without_secrets(text, is_code=True))

    def in_text(self, text: str) -> str:
        text = self._without_places(self._without_secrets(text, is_code=False))
        for name, kind in self._names.items():
            if name in text:
                text = self._remove(kind, self._rule_for(name), text, lambda _, kind=kind: f"[{kind.split()[0]}]")  # type: ignore[misc]
        return text

    def _without_secrets(self, text: str, *, is_code: bool) -> str:
        text = self._remove(LOGIN, r"://(?P<it>(?!git@|\[hidden\]@)[^\s/@]{1,2000})@", text, lambda _: HIDDEN)
        hidden = self._secrets.hide(text)
        self.removed += Counter({SECRET: hidden.count(HIDDEN) - text.count(HIDDEN)})
        for rule in _TOKENS:
            hidden = self._remove(SECRET, rule, hidden, lambda _: HIDDEN)
        return self._remove(SECRET, _ASSIGNED, hidden, lambda found: HIDDEN if _is_secret(found, is_code) else None)

    def _without_places(self, text: str) -> str:
        text = self._remove(ADDRESS, _URL, text, self._stand_in_for_address) if "://" in text else text
        for host in self._indexes:
            if host and "." in host and self._is_private(host) and not _is_loopback(host):
                text = self._remove(ADDRESS, rf"\b(?P<it>{re.escape(host)})\b", text, lambda _: PRIVATE_HOST)
        if self._home:
            text = self._remove(HOME, rf"(?<![\w.~-])(?P<it>{re.escape(self._home)})(?![\w-])", text, lambda _: "~")
        return self._remove(HOME, _OTHERS_HOME, text, lambda _: "~")

    def _stand_in_for_address(self, found: re.Match[str]) -> str | None:
        host = found["host"].lower()
        if host == PRIVATE_HOST or _PUBLIC_INDEX.search(host):
            return None
        is_index = found["flag"] or re.search(r"/simple\b", found["it"])
        # A script's own rendezvous on this machine is no secret, and it cannot run without it.
        return PRIVATE_HOST if is_index or (self._is_private(host) and not _is_loopback(host)) else None

    def _is_private(self, host: str) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(host).is_private
        return not _PUBLIC_INDEX.search(host) and (host in self._indexes or bool(_PRIVATE_NAME.search(host)))

    def _rule_for(self, name: str) -> str:
        it = rf"(?P<it>{re.escape(name)})(?![\w(-])"
        if name.lower() not in self._ordinary and len(name) > 2 and re.search("[a-zA-Z]", name):
            return rf"(?:(?<![\w.])|{_BEFORE_A_NAME})(?P<it>{re.escape(name)})(?![\w(])"
        # user@host, and NCCL's host:pid:thread.
        return rf"(?:{_BEFORE_A_NAME}|(?<=[\w\]]@)|(?<![\w.-])(?={re.escape(name)}(?:@[\w\[]|:\d+:\d+ \[))){it}"

    def _remove(self, kind: str, rule: str, text: str, stand_in: Callable[[re.Match[str]], str | None]) -> str:
        def replace(found: re.Match[str]) -> str:
            if (new := stand_in(found)) is None:
                return found[0]
            self.removed[kind] += 1
            return text[found.start() : found.start("it")] + new + text[found.end("it") : found.end()]

        return re.sub(rule, replace, text)


def _is_secret(found: re.Match[str], is_code: bool) -> bool:
    """Not `pad_token = "[PAD]"`, `token = next_token` or `token 12345`."""
    value, lead = found["it"], found[0][: found.start("it") - found.start()].lower()
    is_literal = bool(found["quote"]) or not (is_code or re.fullmatch(r"[a-z_]+(\.[a-z_]+)+|None|True|False", value))
    if re.match("passw|pwd", lead) and re.search("[:=]", lead) and not value.startswith(("/", "~")):
        return is_literal
    looks_random = len(value) >= 16 and re.search(r"\d", value) and re.search("[a-zA-Z]", value)
    return (
        bool(looks_random)
        and not value.startswith(("/", "~"))
        and (is_literal or not value.isidentifier() or value.isalnum())
    )


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "0.0.0.0") or host.startswith("127.")


def is_reachable(url: str) -> bool:
    """Whether an address came through redaction whole."""
    return re.fullmatch(rf"https?://(?!{PRIVATE_HOST})[^\s\[]+", url) is not None

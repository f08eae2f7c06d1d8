"""Keeps the user's credentials out of everything that the lab stores or prints."""

import base64
import html
import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from lab.support.fragments import Fragments, random_stretches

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
_SWITCH = re.compile(r"(?i)|-?\d{1,2}|true|false|yes|no|on|off|none")
_VERSION = re.compile(r"v?\d{1,4}(\.\d{1,4}){1,2}((a|b|rc|\.post|\.dev)\d{1,8})?(\+(cpu|cu\d+))?")
# A command line sets a variable with NAME=VALUE, and an option with --name=VALUE or --name VALUE.
_SETTING = re.compile(r"""(?<![\w-])(?:--([\w-]+)[ =]|(\w+)=)(?:'([^']*)'|"([^"$]*)"|([^\s'"$;&|-][^\s'";&|]*))""")


class Secrets:
    """The secret values that the lab knows from the user's variables, and a way to take them out of a text."""

    def __init__(
        self,
        variables: Mapping[str, str] | Iterable[tuple[str, str]] = (),
        passed_through: Iterable[str] = (),
        command: str | None = None,
    ) -> None:
        """`variables` and the settings in `command` count beside the process's own, if their names are a secret's.

        A value that was passed through counts under any name, unless it is a version or a folder above the job.
        """
        self._variables = list(variables.items() if isinstance(variables, Mapping) else variables)
        self._passed, self._command = [value.strip() for value in passed_through], command
        self._keys: set[str] = set()
        self._short_settings: set[str] = set()
        for name, value in (*os.environ.items(), *self._variables, *_settings_in(command or "")):
            if _SECRET_NAME.search(name) and not (os.path.exists(value) or _is_harmless(value)):
                if len(value.strip()) < SHORTEST_SECRET:
                    self._short_settings.add(f"{name}={value}")
                self._keys.add(value.strip())
            for credentials in URL_CREDENTIALS.findall(value):
                password = credentials.partition(":")[2] or credentials
                self._keys |= {password, unquote(password)}
        self._keys = {value for value in self._keys if len(value) >= SHORTEST_SECRET}
        others = {value for value in self._passed if len(value) >= SHORTEST_SECRET and not _is_harmless(value)}
        self._others = others - self._keys

    def with_variables(self, variables: Iterable[tuple[str, str]]) -> "Secrets":
        return Secrets([*self._variables, *variables], self._passed, self._command)

    def for_code(self) -> "Secrets":
        """Return the secrets to hide in generated code and markup, where a passed value such as `triton` stays."""
        kept = [value for value in self._passed if random_stretches(value) or not re.fullmatch(r"\w+", value)]
        return Secrets(self._variables, kept, self._command)

    def hide(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, HIDDEN)
        for setting in self._short_settings:
            if setting in text:
                text = re.sub(rf"{re.escape(setting)}(?!\w)", f"{setting.partition('=')[0]}={HIDDEN}", text)
        text = self._fragments.replaced(text, HIDDEN)
        if "://" not in text:
            return text
        # `git@` in an ssh address is no secret, and the address is of no use without it.
        return URL_CREDENTIALS.sub(lambda found: "git" if found[0] == "git" else HIDDEN, text)

    def are_in(self, text: str) -> bool:
        return self.hide(text) != text

    def hide_in_bytes(self, content: bytes) -> bytes:
        return self.hide(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def hide_in_json(self, data: Any) -> str:
        """Hides before it encodes, since a replacement could otherwise cut an escape in two."""

        def hidden(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: hidden(each) for key, each in value.items()}
            if isinstance(value, list | tuple):
                return list(map(hidden, value))
            return self.hide(value) if isinstance(value, str) else value

        return json.dumps(hidden(data))

    @cached_property
    def _spellings(self) -> list[str]:
        spellings = {each for value in self._keys | self._others for each in (*_escaped(value), *_encoded(value))}
        # The longest comes first, since one value may be a part of another.
        return sorted(spellings, key=lambda value: (-len(value), value))

    @cached_property
    def _fragments(self) -> Fragments:
        fragments = Fragments()
        for value in self._keys | {value for value in self._others if not os.path.exists(value)}:
            is_a_key = value in self._keys or bool(random_stretches(value))
            for spelling in _escaped(value):
                fragments.add(spelling, is_secret_throughout=value in self._keys, is_a_key=is_a_key)
            for spelling in _encoded(value) if is_a_key else ():
                fragments.add_encoded(spelling)
        return fragments


def _settings_in(command: str) -> list[tuple[str, str]]:
    """Options such as `--sort-key length` and `--eos-token` are ordinary, so an option's value must look random."""
    found = [(option, name, "".join(values)) for option, name, *values in _SETTING.findall(command)]
    return [
        (name or option.replace("-", "_"), value)
        for option, name, value in found
        if name.isupper() or random_stretches(value) or re.search("password|secret|api.key", option or name)
    ]


def _is_harmless(value: str) -> bool:
    """Whether the lab's own records spell this value anyway, in their versions or in the paths of the job's files."""
    is_above_the_job = value.startswith("/") and Path.cwd().is_relative_to(value)
    return is_above_the_job or bool(_SWITCH.fullmatch(value) or _VERSION.fullmatch(value))


def _escaped(value: str) -> set[str]:
    """Spell a value as it is, and as it appears in a URL, in JSON, in markup and in Python's reprs."""
    raw = os.fsencode(value)
    in_json, in_urls = json.dumps(value)[1:-1], (quote(raw, safe=""), quote(raw), quote_plus(raw))
    in_markup = html.escape(value), html.escape(value, quote=False)
    return {value, *in_urls, *in_markup, in_json, json.dumps(in_json)[1:-1], repr(value)[1:-1], repr(raw)[2:-1]}


def _encoded(value: str) -> set[str]:
    """Encode a value in hexadecimal, and in base64 at all three alignments without the context-dependent ends."""
    raw = os.fsencode(value)
    forms = {raw.hex(), raw.hex().upper()}
    for before in range(3):
        whole = slice((before * 4 + 2) // 3, (before + len(raw)) * 4 // 3)
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            forms.add(encode(bytes(before) + raw).decode()[whole])
    return forms

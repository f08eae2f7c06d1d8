"""Finds what a reporter wrote in the place of a real value, such as `${MODEL}` or `/path/to/model`."""

import re

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::?-([^}]*))?\}|\$([A-Za-z_]\w+)")
_STAND_IN = re.compile(
    r"(?<![\w/])(?:\.{0,2}/)?(?:path[/_-]to|your)[/_-][\w./-]+|<[\w -]*(?:model|path|dir|name|token)[\w -]*>", re.I
)


def with_variables_filled(word: str, values: dict[str, str]) -> str:
    """Replace those that have a value or a default. The others stay, as `${NAME}`."""

    def filled(found: re.Match[str]) -> str:
        name = found[1] or found[3]
        return values.get(name, f"${{{name}}}" if found[2] is None else found[2])

    return _VARIABLE.sub(filled, word)


def variables_in(text: str) -> list[str]:
    return list(dict.fromkeys(found[1] or found[3] for found in _VARIABLE.finditer(text)))


def stand_ins_in(text: str) -> list[str]:
    """A script's `"${MODEL}"` is one too, since no shell fills it in."""
    return list(dict.fromkeys([*re.findall(r"""(?<=["'])\$\{\w+\}""", text), *_STAND_IN.findall(text)]))


def local_model_in(command: str) -> str | None:
    """The model of a server's command, if it is a path and not a name on the Hub."""
    found = re.search(r"(?:serve|--model(?:[-_]path)?)[ =]((?:\.{0,2}|~)/\S+|[^\s/-]\S*/\S+/\S+)", command)
    return found[1] if found else None

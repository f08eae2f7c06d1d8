"""Puts a script's words into Markdown so that they stay text."""

import re

from lab.results.summary import plain

_WITHIN_A_WORD = re.compile(r"(?<=[A-Za-z0-9])\\_(?=[A-Za-z0-9])")


def markdown_text(text: object) -> str:
    """Escape a text as one line in which nothing is markup, a mention or a reference."""
    line = re.sub(r"[\\`*_\[\]|~$!]", lambda sign: f"\\{sign[0]}", " ".join(plain(str(text)).split()))
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([@#])", r"\1&#8203;", line)


def markdown_prose(text: str) -> str:
    """As `markdown_text`, but what stands between backticks stays code, and a snake_case name gets no backslashes."""
    parts = re.split(r"`([^`]+)`", " ".join(plain(text).split()))
    # Spaces at a part's ends would be lost.
    escaped = (code_span(part) if index % 2 else markdown_text(f".{part}.")[1:-1] for index, part in enumerate(parts))
    return "".join(part if index % 2 else _WITHIN_A_WORD.sub("_", part) for index, part in enumerate(escaped))


def code_span(text: str) -> str:
    return f"`{' '.join(text.replace('`', ' ').split())}`"


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"

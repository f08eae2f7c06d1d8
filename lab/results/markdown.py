"""Puts a script's words into Markdown so that they stay text."""

import re

from lab.results.summary import plain


def markdown_text(text: object) -> str:
    """Escape a text as one line in which nothing is markup, a mention or a reference."""
    line = re.sub(r"[\\`*_\[\]|~$!]", lambda sign: f"\\{sign[0]}", " ".join(plain(str(text)).split()))
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([@#])", r"\1&#8203;", line)


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"

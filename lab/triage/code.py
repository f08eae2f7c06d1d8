"""The script that a report holds, in a code block or loose in its text. It is parsed, and never run."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile

from lab.triage.lines import Line, is_fence

# Longer than any script that is pasted into an issue. With the next, it bounds the work on a log full of imports.
LONGEST_SCRIPT = 600
MOST_CANDIDATES = 20

_IMPORT = re.compile(
    r"\s*(?:>>> )?(?:import [\w.]+(?: as \w+)?(?:, ?[\w.]+(?: as \w+)?)*\s*(?:[#;].*)?$|from [\w.]+ import [\w(*])"
)
_QUOTE = re.compile(r"^(?:> ?)+")
_PROMPT = re.compile(r"(?:>>>|\.\.\.)(?: |$)")
_NOTEBOOK_COMMAND = re.compile(r"^(?=[!%]{1,2}[a-z])")
_LOOKS_LIKE_CODE = re.compile(
    r"\s|$|[#@)\]}]|(?:def|class|with|for|if|elif|else|try|except|while|return|import|from|assert)\b|[\w.\[\], ]+[(=]"
)
_CURLY = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Code:
    """A script that was found in a report."""

    text: str
    modules: tuple[str, ...]
    """What it imports."""
    flaw: str | None = None
    """Why it cannot be a repro as it stands."""


def find_code(lines: list[Line]) -> Code | None:
    """The first script that imports something and calls something, or else the nearest thing to one."""
    found = []
    for _, code in zip(range(MOST_CANDIDATES), _candidates(lines), strict=False):
        if code.modules and not code.flaw:
            return code
        found.append(code)
    return min(found, key=lambda code: (not code.modules, bool(code.flaw)), default=None)


def _candidates(lines: list[Line]) -> Iterator[Code]:
    whole = [next(pieces) for _, pieces in groupby(lines, lambda line: line.number)]
    for fenced, group in groupby(whole, lambda line: line.fenced and not is_fence(line)):
        block = [line for line in group if not is_fence(line)]
        texts = [
            _QUOTE.sub("", line.verbatim)
            if line.verbatim.startswith(">") and not line.verbatim.startswith(">>>")
            else line.verbatim
            for line in block
        ]
        # An import in a traceback is the line below a frame.
        starts = [
            index
            for index, text in enumerate(texts)
            if _IMPORT.match(text)
            and not block[index].prefix.logged
            and not (index and re.search(r'File "|\.py:\d+', texts[index - 1]))
        ]
        if fenced and (code := _as_code(texts[: LONGEST_SCRIPT * 5])) and (starts or not code.flaw):
            yield code
            continue
        end = 0
        for start in starts:
            if start >= end:
                code, length = _longest_script(texts[start : start + LONGEST_SCRIPT])
                end = start + length
                yield code


def _longest_script(texts: list[str]) -> tuple[Code, int]:
    """With no fence to show where it ends, a script goes on for as long as it is Python."""
    margin = texts[0][: len(texts[0]) - len(texts[0].lstrip())]
    texts = [
        text.removeprefix(margin) for text in takewhile(lambda text: not text.strip() or text.startswith(margin), texts)
    ]
    length = len(list(takewhile(lambda text: _LOOKS_LIKE_CODE.match(_PROMPT.sub("", text)), texts)))
    end, code = len(texts), None
    while end and not (code := _as_code(texts[:end])):
        end = min(end - 1, _error_line(texts[:end]) - 1)
    if end >= length and code:
        # A heading such as `Error: none` or `### Versions` is Python too, to the parser.
        statements = getattr(_parse(code.text), "body", [])
        last = max((node.end_lineno or 0 for node in statements if not _is_prose(node)), default=end)
        return _as_code(code.text.split("\n")[:last]) or code, end
    text = "\n".join(texts[:length]).strip()
    modules = re.findall(r"^ *(?:import|from) (\w+)", text, re.MULTILINE)
    flaw = "it is not valid Python as pasted; its indentation may have been lost"
    return Code(text, tuple(dict.fromkeys(modules)), flaw), max(length, 1)


def _is_prose(node: ast.stmt) -> bool:
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    return isinstance(node, ast.Expr) and not any(isinstance(part, ast.Call) for part in ast.walk(node))


def _source(texts: list[str]) -> str:
    lines = textwrap.dedent("\n".join(texts)).split("\n")
    if any(line.startswith(">>> ") for line in lines):
        lines = [_PROMPT.sub("", line, 1) if _PROMPT.match(line) else f"# {line}".rstrip() for line in lines]
    return "\n".join(_NOTEBOOK_COMMAND.sub("# ", line).rstrip() for line in lines)


def _as_code(texts: list[str]) -> Code | None:
    source = _source(texts)
    for text in (source, source.translate(_CURLY)):
        if isinstance(tree := _parse(text), ast.Module):
            nodes = list(ast.walk(tree))
            names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
            names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
            run = (part for node in tree.body if not isinstance(node, _DEFINITIONS) for part in ast.walk(node))
            # It would end at once, and that would count as clean.
            flaw = None if any(isinstance(part, ast.Call) for part in run) else "it calls nothing"
            return Code(text.strip("\n"), tuple(dict.fromkeys(name.partition(".")[0] for name in names)), flaw)
    return None


def _error_line(texts: list[str]) -> int:
    parsed = _parse(_source(texts).translate(_CURLY))
    return parsed if isinstance(parsed, int) else len(texts)


def _parse(text: str) -> ast.Module | int:
    """The tree, or the line of the first error."""
    with warnings.catch_warnings(action="ignore"):
        try:
            # Only the compiler knows that `return` needs a function.
            compile(text, "report", "exec", dont_inherit=True)
            return ast.parse(text)
        except SyntaxError as error:
            return max(1, error.lineno or 1)
        except (ValueError, RecursionError, MemoryError):
            return 1

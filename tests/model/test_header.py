import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.model.header import Header, parse_header
from lab.model.repro import read_repro
from lab.support.errors import UsageError

SCRIPT = """\
# /// script
# dependencies = ["toy==1.0"]
#
# [tool.lab]
# title = "Größe"
# must-reach = ["toy"]
# ///
print()
"""

AS_SAVED = {
    "crlf": SCRIPT.replace("\n", "\r\n").encode(),
    "bom": SCRIPT.encode("utf-8-sig"),
    "latin-1, declared": f"# coding: latin-1\n{SCRIPT}".encode("latin-1"),
    "trailing spaces": SCRIPT.replace("\n", " \t\n").encode(),
    "blank lines": SCRIPT.replace("\n", "\n\n").encode(),
    "no space after #": SCRIPT.replace("# ", "#").encode(),
    "no-break spaces": SCRIPT.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "below a shebang": f"#!/usr/bin/env python\n{SCRIPT}".encode(),
    "indented": "".join(f"  {line}" if line[0] == "#" else line for line in SCRIPT.splitlines(True)).encode(),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_header_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "a.py").write_bytes(AS_SAVED[form])
    header = read_repro(tmp_path / "a.py").header
    assert header.dependencies == ("toy==1.0",)
    assert (header.tool.lab.title, header.tool.lab.must_reach) == ("Größe", ("toy",))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.py", SCRIPT.encode("utf-16"), "not UTF-8"),
        ("a.py", SCRIPT.encode("utf-16-le"), "not UTF-8"),
        ("a.py", SCRIPT.encode("cp1252"), "not UTF-8"),
        ("a.py", b" \n", "is empty"),
        ("a.py", b"#" * 10_000_001, "larger than 10 MB"),
        ("a.ipynb", b'{"cells": []}', "is a notebook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_script_is_refused(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=words):
        read_repro(tmp_path / name)


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ('dependancies = ["toy"]', "Did you mean dependencies?"),
        ("[tool.lab]\nmust_reach = []", "Did you mean must-reach?"),
        ('[tool.lab]\nkind = "hang"', "It belongs under [tool.lab.expect]."),
        ('[tool.lab]\ndependencies = ["toy"]', "It belongs above every [table]."),
        ('[tool.lab.expect]\nsight = "x"', "Did you mean site?"),
        ('[tool.lab.expect]\nkind = "illegal-adress"', "Did you mean illegal-address?"),
        ('[tool.lab.expect]\nmessage = "("', "not a regular expression"),
        ('[tool.lab.expect]\nsite = "flash-attn"', "import name"),
        ('[tool.labs]\ntitle = "x"', "Did you mean [tool.lab]?"),
        ('[tool.lab]\nsuspects = "toy"', 'takes a list, such as ["toy"]'),
        ("[tool.lab]\ntimeout = 0", "greater than 0"),
        ('[tool.lab]\nneeds = ["H100"]', "such as sm90"),
        ('[tool.lab]\nenv = { "A B" = "1" }', "not a variable's name"),
        ('[tool.lab]\nenv = { A = "\\u0000" }', "NUL"),
        ('dependencies = ["toy=1"]', "dependencies = 'toy=1'"),
        ('requires-python = "3.11"', "requires-python = '3.11'"),
        ('\n\ntitle = "open', "line 4"),
        ("title = \u201cx\u201d", "curly quotes"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(toml, words):
    source = "".join(f"# {line}\n" for line in ["/// script", *toml.split("\n"), "///"])
    with pytest.raises(UsageError) as raised:
        parse_header(source, "a.py")
    assert words in str(raised.value)


def test_a_header_that_never_closes_is_not_silently_ignored():
    with pytest.raises(UsageError, match="no closing"):
        parse_header('# /// script\n# dependencies = ["toy"]\nprint()', "a.py")


def test_a_second_header_is_not_silently_ignored():
    with pytest.raises(UsageError, match="second header on line 9"):
        parse_header(SCRIPT + SCRIPT, "a.py")


def test_other_tools_keep_their_tables():
    assert parse_header("# /// script\n# [tool.ruff]\n# x = 1\n# ///", "a.py").tool.lab.timeout == 600


KEYS = st.sampled_from(["tool", "lab", "expect", "kind", "env", "date", "needs", "dependencies", "timeout", "x"])
VALUES = st.recursive(st.booleans() | st.integers() | st.text(max_size=5), st.lists, max_leaves=3)


@given(st.lists(st.tuples(st.lists(KEYS, min_size=1, max_size=4), VALUES), max_size=3), st.text(max_size=10))
def test_any_header_is_read_or_refused_with_a_message(entries, noise):
    lines = [f"{'.'.join(keys)} = {json.dumps(value)}" for keys, value in entries]
    for body in (lines, [f"tool.lab.{line}" for line in lines], [*lines, noise]):
        try:
            outcome = parse_header("\n# ".join(["# /// script", *body, "///"]), "a.py")
        except UsageError as error:
            outcome = str(error)
        assert isinstance(outcome, Header) or outcome.startswith("a.py: ")

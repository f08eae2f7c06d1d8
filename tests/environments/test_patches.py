import difflib
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.guest.protocol.patches import patched
from lab.model.patches import patch_of
from tests.repository import Repository

SOURCE = "import os\n\n\ndef work():\n    raise ValueError('the bug')\n\n\nEND = 1\n"
INSTALLED = {"toy/__init__.py": "", "toy/deep/__init__.py": "", "toy/deep/core.py": "# A later release.\n" + SOURCE}
SCRIPT = "from toy.deep import core; core.work()"


@pytest.fixture
def checkout(user, index, tmp_path):
    index.add("toy", "1.0", files=INSTALLED)
    user.script(SCRIPT, dependencies=["toy==1.0"])
    repository = Repository(tmp_path / "toy", {"src/toy/deep/core.py": SOURCE, "tests/test_core.py": "a\n"})
    fixed = SOURCE.replace("raise ValueError('the bug')", "from . import helper")
    repository.commit(
        "Fix", {"src/toy/deep/core.py": fixed, "src/toy/deep/helper.py": "1/0\n", "tests/test_core.py": "b\n"}
    )
    repository.commit("Mend the fix", {"src/toy/deep/helper.py": "import subprocess\n"})
    return repository


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_pull_request_is_applied_to_a_copy(user, checkout):
    user.write("fix.patch", checkout.git("format-patch", "--stdout", checkout.first))
    assert user.run("case.py")["verdict"] == "reproduced"
    caches = (f"{user.variables['LAB_CACHE_DIR']}/venvs", user.variables["UV_CACHE_DIR"])
    before = list(map(files_in, caches))
    answer = user.run("case.py", "--patch", "fix.patch")
    assert (answer["verdict"], answer["request"]["patch"]) == ("clean", "fix.patch")
    assert "were left out: tests/test_core.py" in answer["notes"][0]
    assert answer.file("patch.diff") == (user.folder / "fix.patch").read_text()
    assert list(map(files_in, caches)) == before


def test_a_patch_that_does_not_fit_names_the_file_and_hunk_and_a_search_steps_around_it(user, index, checkout):
    user.write("fix.diff", checkout.git("diff", checkout.first))
    index.add("toy", "2.0", files={**INSTALLED, "toy/deep/core.py": "def work(): pass\n"})
    refused = user.run("case.py", "--patch", "fix.diff", "--with", "toy==2.0")
    assert (refused.code, user.stored_runs()) == (129, [])
    assert "hunk 1 of src/toy/deep/core.py (@@ -2,7 +2,7 @@) does not match" in refused["error"]
    search = user.lab("bisect", "toy", "1.0", "2.0", "--repro", "case.py", "--patch", "fix.diff", "--json")
    assert [probe["verdict"] for probe in search["probes"]] == ["clean", "untestable"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<html>", "not a unified diff"),
        ("--- a/toy/a.py\n+++ b/toy/a.py\n@@ -1,9 +1,9 @@\n-a\n+b\n", "does not have the lines"),
        ("--- a/../a.py\n+++ b/../a.py\n@@ -1 +1 @@\n-a\n+b\n", "points outside"),
        ("--- a/os.py\n+++ b/os.py\n@@ -1 +1 @@\n-a\n+b\n", "none of its files, such as os.py"),
    ],
)
def test_bad_patches(user, text, words):
    answer = user.run(user.script("pass"), "--patch", user.write("bad.diff", text))
    assert answer.code == 129
    assert words in answer["error"]


LINES = st.lists(st.sampled_from(["a", "b", "", "  c", "-- x", "++ y", "@@ -1 +1 @@", "\\ z"]), max_size=25)
SAVED = st.sampled_from(
    [str, lambda t: "\ufeff" + t.replace("\n", "\r\n"), lambda t: t.replace("\n \n", "\n\n").rstrip()]
)


@given(LINES.filter(bool), LINES, SAVED)
def test_any_diff_however_it_was_saved_turns_the_old_text_into_the_new(old, new, saved):
    if diff := "\n".join(difflib.unified_diff(old, new, "a/toy.py", "b/toy.py", lineterm="")):
        (edit,) = patch_of("fix.diff", saved(diff + "\n").encode()).edits
        assert patched(old, asdict(edit)["hunks"], "toy.py") == new

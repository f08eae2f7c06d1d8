"""`lab bisect --git`, on repositories made here."""

import pytest

from tests.repository import BUG, PROJECT, Repository
from tests.search.test_bisect import bisect, changes, publish

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture
def toy(tmp_path):
    return Repository(tmp_path / "toy")


def state_of(repository):
    return {path: path.read_bytes() for path in repository.folder.rglob("*") if path.is_file()}


def test_it_descends_into_a_merge_steps_around_a_broken_build_and_leaves_the_checkout(user, toy):
    toy.git("tag", "v1.0")
    toy.git("remote", "add", "origin", "git@github.com:toys/toy.git")
    toy.git("checkout", "--quiet", "-b", "side")
    good, culprit = toy.commit("Prepare"), toy.commit("Plant the bug", BUG)
    toy.commit("Break the build", {"broken": ""})
    toy.git("checkout", "--quiet", "main")
    toy.commit("Meanwhile")
    toy.git("merge", "--quiet", "--no-ff", "--no-commit", "side")
    toy.commit("Merge", {"broken": None})
    (toy.folder / "toy/__init__.py").write_text("# Work in progress.\n")
    before = state_of(toy)
    answer = bisect(user, "toy", "main", "1.0", "--git", toy.folder)
    assert changes(answer, "confirmed") == [("broke", good, culprit, True)]
    assert answer["changes"][0]["commit"] == {
        "id": culprit,
        "subject": "Plant the bug",
        "date": toy.git("show", "--no-patch", "--format=%cs", culprit),
        "link": f"https://github.com/toys/toy/commit/{culprit}",
    }
    assert "this commit does not build" in answer["probes"][-2]["reason"]
    assert state_of(toy) == before
    again = user.lab("bisect", "toy", "v1.0", "main", "--git", toy.folder, "--repro", "case.py")
    assert f"Broke by commit {culprit[:8]} of toy: Plant the bug" in again.stdout
    assert again.stderr.count("Building") <= 2


def test_a_merge_whose_branch_is_sound_is_itself_to_blame(user, toy):
    toy.git("checkout", "--quiet", "-b", "side")
    toy.commit("Sound")
    toy.git("checkout", "--quiet", "main")
    toy.git("merge", "--quiet", "--no-ff", "--no-commit", "side")
    merge = toy.commit("Merge badly", BUG)
    answer = bisect(user, "toy", toy.first, "HEAD", "--git", toy.folder.as_uri())
    assert changes(answer) == [("broke", toy.first, merge)]
    assert "is a merge" in answer["notes"][0]


def test_a_submodule_moves_with_its_commit(user, tmp_path):
    inner = Repository(tmp_path / "inner", {"__init__.py": PROJECT["toy/__init__.py"]})
    toy = Repository(tmp_path / "toy", {**PROJECT, "toy/__init__.py": "from .inner import work"})
    toy.git("submodule", "--quiet", "add", "../inner", "toy/inner")
    start = toy.commit("Add it")
    inner.commit("Plant the bug", {"__init__.py": BUG["toy/__init__.py"]})
    toy.git("submodule", "--quiet", "update", "--remote")
    bump = toy.commit("Bump it")
    assert changes(bisect(user, "toy", start, bump, "--git", toy.folder)) == [("broke", start, bump)]


@pytest.mark.parametrize(
    ("ends", "source", "code", "words"),
    [
        (("side", "main"), "", 129, "is an ancestor of the other"),
        (("mian", "side"), "", 129, "Did you mean main?"),
        (("main", "HEAD"), "", 129, "the same commit"),
        (("side", "main"), "absent", 129, "is neither"),
        (("side", "main"), "file:///absent", 128, "git could not get"),
    ],
)
def test_bad_usage(user, toy, ends, source, code, words):
    toy.git("checkout", "--quiet", "-b", "side")
    toy.commit("Here")
    toy.git("checkout", "--quiet", "main")
    toy.commit("There")
    answer = bisect(user, "toy", *ends, "--git", source or toy.folder)
    assert (answer.code, user.stored_runs()) == (code, [])
    assert words in answer["error"]


def test_a_release_search_offers_the_search_of_its_commits(user, index):
    publish(index, "vx", metadata="Project-URL: Source, https://github.com/toys/toy\n")
    shown = user.lab("bisect", "toy", "1.0", "2.0", "--repro", user.script("import toy; toy.work()")).stdout
    assert "lab bisect toy v1.0 v2.0 --git https://github.com/toys/toy --repro case.py" in shown

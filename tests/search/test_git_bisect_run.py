import sys

from tests.repository import BUG, Repository


def test_git_finds_the_commit_skips_one_that_does_not_build_and_keeps_a_clean_checkout(user):
    checkout = Repository(user.folder / "toy")
    checkout.commit("Break the build", {"broken": ""})
    checkout.commit("Still broken")
    checkout.commit("Mend the build", {"broken": None})
    culprit = checkout.commit("Plant the bug", BUG)
    checkout.commit("Later")
    script = user.folder / user.script("import toy; toy.work()")
    checkout.git("bisect", "start", "HEAD", checkout.first)
    said = checkout.git("bisect", "run", sys.executable, "-m", "lab", "run", script, "--with", ".", env=user.variables)
    assert f"{culprit} is the first bad commit" in said
    assert "# skip:" in checkout.git("bisect", "log")
    assert checkout.git("status", "--porcelain") == ""

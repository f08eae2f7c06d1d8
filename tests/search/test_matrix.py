from pathlib import Path

import pytest

from lab.results.archive import open_archive
from tests.search.test_bisect import publish

pytestmark = pytest.mark.slow


def test_the_grid_is_in_the_terminal_the_comment_and_the_page(user, index):
    publish(index, "vx")
    index.add("toy", "3.0", "def work(): pass", requires=["dep>=2"])
    index.add("dep", "1.0")
    index.add("dep", "2.0", yanked=True)
    command = ("matrix", "toy==latest,1,2.0", "dep==1.0,2.0", "--repro", user.script("import toy; toy.work()"))
    shown = user.lab(*command).stdout
    assert "3 of 6 combinations are clean. The newest is toy 1.0 with dep 1.0." in shown
    assert "toy 3.0  not installable  clean" in shown
    cells = user.lab(*command, "--json")["cells"]
    assert (cells[2]["packages"], cells[2]["verdict"], cells[2]["reused"]) == (
        {"toy": "2.0", "dep": "1.0"},
        "reproduced",
        True,
    )
    packed = user.lab("pack", "--json")
    assert "| toy 3.0 | not installable | clean |" in Path(packed["comment"]).read_text()
    assert b"<th>toy 3.0</th><td>" in open_archive(Path(packed["path"])).files["index.html"]


def test_an_axis_can_be_a_variable_and_a_replay_sets_it_too(user, index):
    publish(index, "vx")
    script = user.script("import os, toy; os.environ['HEAD_DIM'] == '256' and toy.work()")
    answer = user.lab("matrix", "toy==1.0,2.0", "env:HEAD_DIM=64,256", "--repro", script, "--json")
    assert ([cell["verdict"] for cell in answer["cells"]], answer["pin"]) == (
        ["clean"] * 3 + ["reproduced"],
        "toy==1.0",
    )
    assert user.lab("replay", user.lab("pack", "--json")["path"], "--trust", "--json")["agrees"]


@pytest.mark.parametrize(
    ("axes", "words"),
    [
        (["toy=1.0"], "An axis is"),
        (["toy==1.0,7"], "no version 7"),
        (["fla==1", "fla-core==1"], "on two axes"),
        ([f"env:A{number}=1,2" for number in range(9)], "512 cells"),
    ],
)
def test_bad_usage(user, index, axes, words):
    publish(index, "v")
    answer = user.lab("matrix", *axes, "--repro", user.script("pass"), "--json")
    assert answer.code == 129
    assert words in answer["error"]

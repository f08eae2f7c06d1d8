"""Searches that could follow the wrong failure, or answer from a stale verdict."""

import subprocess

import pytest

from lab.search.native_reads import NativeReads
from tests.search.test_bisect import bisect, changes, verdicts
from tests.search.test_blame import blame, culprits, locks

pytestmark = [pytest.mark.slow, pytest.mark.long]

CRASH = "RuntimeError('CUDA error: an illegal memory access was encountered')"
CODE = {
    "-": "",
    "k": "def work(): pass",
    "v": "def work(**_): pass",
    "x": "def work(**_): raise ValueError('the real bug')",
    "y": "def work(**_): raise ValueError('something else is wrong')",
    "c": f"def work(**_): raise {CRASH}",
    "r": "def work(**_): raise ValueError('the length must be a multiple of 16')",
}


def search(user, index, history, *arguments):
    for number, sign in enumerate(history, 1):
        index.add("toy", f"{number}.0", CODE[sign], day=f"2024-{number:02}-01")
    return bisect(user, "toy", "1.0", "latest", *arguments, code="import toy; toy.work(fast=True)")


@pytest.mark.parametrize(
    ("history", "change", "note"),
    [
        ("-vvx", ("broke", "3.0", "4.0"), "does not have what the script calls"),
        ("kkxv", ("fixed", "3.0", "4.0"), "does not have what the script calls"),
        ("yvx", ("broke", "2.0", "3.0"), "The two ends fail differently"),
        ("cvx", ("fixed", "1.0", "2.0"), "The two ends fail differently"),
        ("vv-", ("broke", "2.0", "3.0"), None),
    ],
)
def test_the_search_follows_the_failure_that_matters(user, index, history, change, note):
    answer = search(user, index, history)
    assert changes(answer) == [change]
    assert [note in text for text in answer["notes"] if "tags" not in text] == ([True] if note else [])


def test_a_call_that_was_added_is_no_fix(user, index):
    answer = search(user, index, "--vv")
    assert (answer["outcome"], verdicts(answer)["1.0"]) == ("unchanged", "untestable")


@pytest.mark.parametrize("arguments", [(), ("--expect", "illegal-address")])
def test_a_crash_that_becomes_another_error_is_an_answer(user, index, arguments):
    answer = search(user, index, "ccrrr", *arguments)
    assert answer["answer"] == (
        "toy crashes up to 2.0; from 3.0 it is refused with ValueError: the length must be a multiple of 16"
    )
    assert (answer.code, answer["pin"], verdicts(answer)["3.0"]) == (0, None, "other-failure")
    replayed = user.lab("replay", user.lab("pack", "--json")["path"], "--trust", "--json")
    assert (replayed["agrees"], replayed["answer"]) == (True, answer["answer"])


@pytest.mark.parametrize("arguments", [(), ("--expect", "exception")])
def test_blame_holds_to_the_bad_locks_failure(user, index, arguments):
    locks(user, index, "abc")
    code = """if version('a') != version('b'): raise RuntimeError('a and b were built for different versions')
if version('c') == '2.0': raise RuntimeError('the real bug')"""
    assert culprits(blame(user, code, "good.txt", "bad.txt", *arguments)) == ["c"]


@pytest.mark.parametrize(("elsewhere", "agrees"), [("open('absent')", False), ("1 / 0", False), ("pass", True)])
def test_a_replay_agrees_only_on_the_same_failure(user, elsewhere, agrees):
    code = (
        f"import os\nif not os.path.exists('here'): {elsewhere}\nraise ValueError(f'bad {{os.getpid()}} {{__file__}}')"
    )
    marker = user.write("here", "")
    user.run(user.script(code))
    marker.unlink()
    assert user.lab("replay", user.lab("pack", "--json")["path"], "--trust", "--json")["agrees"] == agrees


ON = "import toy; toy.work()"
CHILD = "import subprocess, sys; subprocess.run([{}], check=True)"


READ_NATIVELY = "import ctypes, os\nif os.read(ctypes.CDLL(None).open(b'{}', 0), 1)"


@pytest.mark.parametrize(
    ("code", "file", "before", "after"),
    [
        (f"open('data.txt'); {ON}", "data.txt", None, ""),
        (f"import helper; {ON}", "helper.py", None, ""),
        ("try: import helper\nexcept ImportError: pass", "helper.py", None, ON),
        (f"import os\nif os.path.exists('on'): {ON}", "on", None, ""),
        (f"import glob\nif glob.glob('../data/*.bin'): {ON}", "../data/a.bin", None, ""),
        ("exec(open('../elsewhere.py').read())", "../elsewhere.py", "", ON),
        (f"{READ_NATIVELY.format('model/w.bin')}: {ON}", "model/w.bin", "", "1"),
        (f"{READ_NATIVELY.format('../data/w.bin')}: {ON}", "../data/w.bin", "", "1"),
        (CHILD.format("sys.executable, 'child.py'"), "child.py", "", ON),
        (CHILD.format("'sh', 'step.sh'"), "step.sh", "", f"python -c '{ON}'"),
    ],
)
def test_a_stored_verdict_depends_on_the_files_that_were_read_or_looked_for(user, index, code, file, before, after):
    index.add("toy", "1.0", CODE["v"])
    index.add("toy", "2.0", CODE["x"])
    if before is not None:
        user.write(file, before)
    assert changes(bisect(user, "toy", "1.0", "2.0", code=code)) == []
    user.write(file, after)
    assert changes(bisect(user, "toy", "1.0", "2.0", code=code)) == [("broke", "1.0", "2.0")]


@pytest.mark.parametrize("edit", ["echo 1 > w.bin", "echo 1 > new; mv new w.bin", "rm w.bin"])
def test_no_verdict_is_stored_for_a_file_that_changed_during_the_probe(tmp_path, monkeypatch, edit):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.bin").write_text("")

    def is_complete(commands):
        reads = NativeReads()
        with reads.watching(tmp_path / "case.py", b""):
            subprocess.run(commands, shell=True, check=True)
        return reads.is_complete

    assert is_complete("cat w.bin; echo 1 > log; echo 1 > scratch; cat scratch; rm scratch")
    assert not is_complete(f"cat w.bin; {edit}")


def test_files_that_the_script_has_nothing_to_do_with_change_nothing(user, index):
    index.add("toy", "1.0", CODE["v"])
    index.add("toy", "2.0", CODE["x"])
    code = f"import tempfile\nwith tempfile.TemporaryDirectory() as folder: open(folder + '/a', 'w+').read()\n{ON}"
    bisect(user, "toy", "1.0", "2.0", code=code)
    user.write("notes.py", "")
    assert {probe["reused"] for probe in bisect(user, "toy", "1.0", "2.0", code=code)["probes"]} == {True}

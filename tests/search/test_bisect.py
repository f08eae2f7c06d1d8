import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest

import lab

pytestmark = pytest.mark.slow

BUG = "def work(): raise ValueError('the bug, as worded in ' + __version__)"
FINE = "def work(): pass"
CODE = {
    "x": BUG,
    "v": FINE,
    "o": "def work(): raise KeyError('another bug')",
    "?": "import not_there",
}


def publish(index, history, **settings):
    """Releases 1.0, 2.0, ... of toy, a month apart."""
    for number, sign in enumerate(history, 1):
        index.add("toy", f"{number}.0", CODE[sign], day=f"2024-{number:02}-01", **settings)


def bisect(user, *arguments, code="import toy; toy.work()", expect="", **variables):
    return user.lab("bisect", *arguments, "--repro", user.script(code, expect=expect), "--json", **variables)


def changes(answer, *keys):
    return [tuple(change[key] for key in ("direction", "before", "after", *keys)) for change in answer["changes"]]


def verdicts(answer):
    return {probe["version"]: probe["verdict"] for probe in answer["probes"]}


def test_it_steps_around_what_gives_no_verdict_and_keeps_every_log(user, index):
    publish(index, "?vo?x", metadata="Project-URL: Source, https://github.com/toys/toy\n")
    answer = bisect(user, "Toy", "latest", "v1.0")
    assert (answer.code, answer["repro"], answer["outcome"], answer["pin"]) == (0, "case", "changed", "toy==2.0")
    assert changes(answer, "between", "confirmed") == [("broke", "2.0", "5.0", ["3.0", "4.0"], True)]
    assert list(verdicts(answer).values()) == ["untestable", "clean", "other-failure", "untestable", "reproduced"]
    assert answer["changes"][0]["link"] == "https://github.com/toys/toy/compare/v2.0...v5.0"
    assert "another bug" in answer.file("probes/3.0/run/stderr.log")
    assert lab.read_result(answer["path"]) == answer.json


def test_a_scan_reports_every_change_and_never_recommends_a_yanked_release(user, index):
    publish(index, "xvx")
    index.add("toy", "3.1", FINE, yanked=True)
    index.add("toy", "3.2rc1", BUG)
    index.add("toy", "3.2", FINE)
    answer = bisect(user, "toy", "1", "3.2", "--all")
    assert changes(answer) == [("fixed", "1.0", "2.0"), ("broke", "2.0", "3.0"), ("fixed", "3.0", "3.1")]
    assert answer["pin"] == "toy==3.2"
    shown = user.lab("bisect", "toy", "3.0", "3.2rc1", "--repro", "case.py", "--all").stdout
    assert "3.1 (yanked)" in shown
    assert "3.0 ✗✓✗ 3.2rc1" in shown
    assert "every clean release that was probed is yanked" in shown


@pytest.mark.parametrize(
    ("culprit", "bounds", "confirmed"), [("toy", "", True), ("dep", "", False), ("toy", "=={}.0", None)]
)
def test_the_suspect_is_swapped_alone(user, index, culprit, bounds, confirmed):
    for number in (1, 2):
        code = {name: BUG if (name, number) == (culprit, 2) else FINE for name in ("toy", "dep")}
        index.add("dep", f"{number}.0", code["dep"], day=f"2024-0{number}-01")
        index.add("toy", f"{number}.0", code["toy"], day=f"2024-0{number}-01", requires=["dep" + bounds.format(number)])
    answer = bisect(user, "toy", "1.0", "2.0", code="import toy, dep; toy.work(); dep.work()")
    assert changes(answer, "confirmed", "moved") == [("broke", "1.0", "2.0", confirmed, {"dep": ["1.0", "2.0"]})]


def test_a_newer_pin_of_another_package_does_not_move_a_probes_day(user, index):
    publish(index, "vx", requires=["dep"])
    index.add("dep", "1.0", day="2023-01-01")
    index.add("dep", "9.0", "raise ImportError", day="2025-01-01")
    index.add("other", "1.0", day="2025-06-01")
    arguments = ("--with", "other==1.0", "--with", "toy==2.0")
    answer = bisect(user, "toy", "1.0", "2.0", *arguments, code="import toy, dep, other; toy.work()")
    assert changes(answer) == [("broke", "1.0", "2.0")]


def test_a_group_moves_together(user, index):
    for number, code in ((1, BUG), (2, FINE)):
        index.add("fla-core", f"{number}.0", code)
        index.add("flash-linear-attention", f"{number}.0", requires=["fla-core"])
    answer = bisect(user, "flash-linear-attention", "1.0", "2.0", code="import fla_core; fla_core.work()")
    assert (answer["package"], answer["pin"]) == ("fla", "flash-linear-attention==2.0 fla-core==2.0")


def test_ends_that_agree_are_an_answer_and_a_range_without_verdicts_is_none(user, index):
    publish(index, "vxv")
    for version in ("4.0", "5.0"):
        index.add("toy", version, requires=["missing"])
    shown = user.lab("bisect", "toy", "1.0", "4.0", "--repro", user.script("import toy; toy.work()"))
    assert shown.code == 0
    assert "No change in this range: toy is clean in both 1.0 and 3.0. No probe after 3.0" in shown.stdout
    assert "lab bisect toy 1.0 4.0 --repro case.py --all" in shown.stdout
    for ends in (("3.0", "5.0"), ("4.0", "5.0")):
        answer = bisect(user, "toy", *ends)
        assert (answer.code, answer["outcome"], answer["changes"]) == (125, "unknown", [])
    assert "do not resolve" in answer["answer"]


def test_a_verdict_is_reused_until_something_that_could_change_it_does(user, index):
    publish(index, "vx")

    def reused(*arguments, **settings):
        return {probe["reused"] for probe in bisect(user, "toy", "1.0", "2.0", *arguments, **settings)["probes"]}

    assert (reused(), reused()) == ({False}, {True})
    assert reused("--no-cache") == reused("--env", "A=1") == reused("--timeout", "50") == {False}
    assert reused("--env", "KEY", KEY="1") == reused("--env", "KEY", KEY="2") == {False}
    assert reused(code="import toy; toy.work() # edited") == {False}


@pytest.mark.parametrize("code", ["import switch", "exec(open('switch.py').read())"])
def test_a_verdict_that_rests_on_another_file_is_not_stored(user, index, code):
    publish(index, "vx")
    user.write("switch.py", "")
    assert bisect(user, "toy", "1.0", "2.0", code=code)["outcome"] == "unchanged"
    user.write("switch.py", "import toy; toy.work()")
    assert bisect(user, "toy", "1.0", "2.0", code=code)["outcome"] == "changed"


def test_an_index_that_fails_mid_search_is_an_error_and_the_search_resumes(user, index):
    publish(index, "vvx")
    index.before_answer = lambda path: 503 if "toy-2.0" in path else None
    failed = bisect(user, "toy", "1.0", "3.0")
    assert (failed.code, user.stored_runs()) == (128, [])
    assert "go on where it stopped" in failed["error"]
    index.before_answer = lambda path: None
    answer = bisect(user, "toy", "1.0", "3.0")
    assert [probe["reused"] for probe in answer["probes"]] == [True, False, True]
    assert changes(answer, "between") == [("broke", "2.0", "3.0", [])]


def test_an_interrupt_does_not_wait_for_an_install_ahead(user, index):
    publish(index, "vx")
    arrived, go = threading.Event(), threading.Event()
    index.before_answer = lambda path: (arrived.set(), go.wait(60), None)[2] if "toy-2.0" in path else None
    search = user.start("bisect", "toy", "1.0", "2.0", "--repro", user.script("import time; time.sleep(60)"))
    assert arrived.wait(60)
    search.send_signal(signal.SIGTERM)
    search.wait(30)
    go.set()
    assert (user.finish(search).code, user.stored_runs()) == (130, [])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("tyo 1.0 2.0 --repro case.py", "no package named tyo"),
        ("toy 1.5 2.0 --repro case.py", "The nearest are 1.0, 2.0"),
        ("toy 2 latest --repro case.py", "Both ends are toy 2.0"),
        ("toy one 2.0 --repro case.py", "not a version number"),
        ("toy==1.0 1.0 2.0 --repro case.py", "not a package's name"),
        ("toy 1.0 2.0", "Name your script with --repro"),
        ("toy 1.0 2.0 --repro case.py --without toy", "--without leaves toy out"),
    ],
)
def test_bad_usage(user, index, arguments, words):
    publish(index, "vx")
    user.script("pass")
    answer = user.lab("bisect", *arguments.split(), "--json")
    assert (answer.code, user.stored_runs()) == (129, [])
    assert words in answer["error"]


def test_a_link_uses_the_repositorys_own_tags(user, index, tmp_path):
    publish(index, "vx", metadata="Home-page: https://github.com/toys/toy\n")
    git = ["git", "-C", tmp_path / "toys/toy", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    (tmp_path / "toys/toy").mkdir(parents=True)
    for command in ("init -q", "commit -q --allow-empty -m one", "tag 1.0", "tag 11.0", "tag release-2.0"):
        subprocess.run([*git, *command.split()], check=True)
    answer = bisect(user, "toy", "1.0", "2.0", LAB_GITHUB_URL=str(tmp_path))
    assert answer["changes"][0]["link"].endswith("/toys/toy/compare/1.0...release-2.0")


def test_a_search_of_format_1_still_opens():
    folder = Path(__file__).parents[1] / "stored" / "bisect-format-1"
    stored, opened = json.loads((folder / "result.json").read_text()), lab.read_result(folder)
    assert {key: opened[key] for key in ("outcome", "pin", "answer", "versions")}.items() <= stored.items()
    assert (changes(opened, "confirmed"), verdicts(opened)) == (changes(stored, "confirmed"), verdicts(stored))
    assert [lab.read_result(folder / probe["folder"])["verdict"] for probe in opened["probes"]] == [
        "clean",
        "reproduced",
    ]


@pytest.mark.parametrize("comes_back", [True, False])
def test_it_names_the_package_that_cannot_use_the_next_release(user, index, comes_back):
    index.add("trainer", "1.0", "from toy import helper, work")
    index.add("toy", "1.0", f"helper = 1\n{BUG}")
    index.add("toy", "2.0", FINE)
    index.add("toy", "3.0", f"helper = 1\n{FINE}" if comes_back else FINE)
    script = user.script("import trainer; trainer.work()", dependencies=["trainer==1.0"])
    shown = user.lab("bisect", "toy", "1.0", "3.0", "--repro", script).stdout
    assert "trainer 1.0 needs toy.helper, which 2.0 lacks, so that release can be used only if trainer moves" in shown
    assert ("toy==3.0\n" in shown, "--with trainer==latest" in shown) == (comes_back, not comes_back)

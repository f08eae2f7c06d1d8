"""Each way in which a forked probe could give another verdict than a plain run. torch here is a small stand-in."""

import json
import textwrap

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.long]

TORCH = """
import os, random, importlib.metadata, importlib.util
PID, THREADS = os.getpid(), os.environ.get("OMP_NUM_THREADS")
HAS_EXTRA = importlib.util.find_spec("extra") is not None
PLUGINS = len(importlib.metadata.entry_points(group="torch.backends"))
try:
    from loaded import VERSION as LOADED
except ImportError:
    LOADED = None

class default_generator:
    def seed():
        default_generator.state = os.urandom(8).hex()
default_generator.seed()
print("torch says hello")
"""


@pytest.fixture
def scan(user, index):
    """Probes toy 1.0, 2.0 and 3.0. The first runs plainly; the last has `last` as its code."""
    index.add("torch", "1.0", files={"torch/__init__.py": TORCH, "torch/_dynamo.py": "import os; A = os.getenv('A')"})

    def run(code, *, last="", every="", requires=(), dependencies=()):
        for number in (1, 2, 3):
            own = textwrap.dedent(last) if number == 3 else every
            index.add("toy", f"{number}.0", own, requires=requires if number == 3 else (), day=f"2024-0{number}-01")
        script = user.script(code, dependencies=["torch==1.0", *dependencies], lab="timeout = 20")
        answer = user.lab("bisect", "toy", "1.0", "3.0", "--all", "--repro", script, "--device", "cpu", "--json")
        return answer, [probe["verdict"] for probe in answer["probes"]]

    return run


BROKE_IN_THE_LAST = ["clean", "clean", "reproduced"]


def test_a_forked_probe_has_its_own_packages_and_numbers_and_the_answer_rests_on_plain_runs(user, scan):
    code = """
        import importlib.metadata, json, random, subprocess, sys
        import toy, torch, torch._dynamo
        child = subprocess.check_output([sys.executable, "-c", "import toy; print(toy.__version__)"], text=True)
        assert toy.__version__ == importlib.metadata.version("toy") == child.strip()
        with open("seen.txt", "a") as seen:
            print(json.dumps([toy.__version__, torch.PID, random.random(), torch.default_generator.state]), file=seen)
    """
    answer, verdicts = scan(code)
    assert (verdicts, [probe["forked"] for probe in answer["probes"]]) == (["clean"] * 3, [False, True, False])
    assert answer.file("probes/2.0/run/stdout.log") == "torch says hello\n"
    versions, importers, *numbers = zip(
        *map(json.loads, (user.folder / "seen.txt").read_text().splitlines()), strict=True
    )
    assert versions == ("1.0", "2.0", "3.0", "3.0")
    assert (importers[1] == importers[2], len(set(importers))) == (True, 3)
    assert [len(set(drawn)) for drawn in numbers] == [4, 4]


def disagreements(answer):
    return [note for note in answer["notes"] if "gave two verdicts" in note]


def unaided(answer_and_verdicts):
    """The guard itself must have seen it, and not the plain run at the end."""
    answer, verdicts = answer_and_verdicts
    assert not disagreements(answer)
    return verdicts


def test_a_package_that_torch_has_loaded_is_the_probes_own(index, scan):
    index.add("loaded", "1.0", "VERSION = 1")
    index.add("loaded", "2.0", "VERSION = 2", day="2024-03-01")
    assert unaided(scan("import torch; assert torch.LOADED == 1", dependencies=["loaded"])) == BROKE_IN_THE_LAST


def test_a_package_that_torch_found_absent_can_come(index, scan):
    index.add("extra", "1.0")
    assert unaided(scan("import torch; assert not torch.HAS_EXTRA", requires=["extra"])) == BROKE_IN_THE_LAST


def test_a_plugin_of_torch_can_come(index, scan):
    index.add("plugin", "1.0", files={"plugin-1.0.dist-info/entry_points.txt": "[torch.backends]\na = a:b\n"})
    assert unaided(scan("import torch; assert not torch.PLUGINS", requires=["plugin"])) == BROKE_IN_THE_LAST


@pytest.mark.parametrize(
    ("code", "last"),
    [
        ("import toy, torch; assert not torch.THREADS", "import os; os.environ['OMP_NUM_THREADS'] = '1'"),
        ("import torch, toy; from torch import _dynamo; assert not _dynamo.A", "import os; os.environ['A'] = '1'"),
        ("import toy, torch", "import sys; sys.modules['random'] = None; sys.modules['torch'] = type(sys)('a'); 1 / 0"),
        ("import torch, toy", "import atexit, ctypes; atexit.register(ctypes.string_at, 0)"),
    ],
    ids=["a variable before torch", "a variable before dynamo", "a stub", "a crash at exit"],
)
def test_what_a_release_does_around_the_import_counts(scan, code, last):
    verdicts = unaided(scan(code, last=last))
    assert verdicts[:2] == ["clean", "clean"]
    assert verdicts[2] != "clean"


def test_a_parent_that_has_started_a_thread_is_not_forked(index, scan):
    index.add(
        "loaded", "1.0", "import threading; VERSION = threading.Timer(99, id); VERSION.daemon = 1; VERSION.start()"
    )
    answer, verdicts = scan("import torch, toy; assert torch.LOADED.is_alive()", dependencies=["loaded"])
    assert (verdicts, {probe["forked"] for probe in answer["probes"]}) == (["clean"] * 3, {False})
    assert not disagreements(answer)


def test_a_parent_that_has_loaded_cuda_is_not_forked(index, scan):
    maps = """
import mmap, tempfile
VERSION = open(tempfile.mkdtemp(dir=".") + "/libcuda.so.1", "w+b", buffering=0); VERSION.write(b"1")
DRIVER = mmap.mmap(VERSION.fileno(), 1)
"""
    index.add("loaded", "1.0", maps)
    answer, _ = scan("import torch", dependencies=["loaded"])
    assert {probe["forked"] for probe in answer["probes"]} == {False}


def test_a_difference_that_no_guard_sees_is_caught_by_the_plain_run(scan):
    answer, verdicts = scan("import os, toy, torch; assert toy.__version__ == '1.0' or torch.PID != os.getpid()")
    assert (verdicts, answer["changes"][0]["after"]) == (["clean", "reproduced", "reproduced"], "2.0")
    assert disagreements(answer)


def test_shared_bytecode_never_answers_for_other_source_or_another_file(user, index):
    same = "def fail():\n    raise ValueError(NUMBER)\n"
    for number in (1, 2):
        files = {"toy/__init__.py": f"from . import same\nsame.NUMBER = {number}\n", "toy/same.py": same}
        index.add("toy", f"{number}.0", files=files)
    script = user.script("import toy; toy.same.fail()")
    failures = [user.run(script, "--with", f"toy=={number}.0")["failure"] for number in (1, 2)]
    assert [failure["message"] for failure in failures] == ["ValueError: 1", "ValueError: 2"]
    assert failures[0]["frames"][-1]["file"] != failures[1]["frames"][-1]["file"]


def test_a_forked_probe_is_reused_though_it_has_looked_at_its_parents_folder(user, scan):
    code = "import gc, os, sys, torch; os.path.realpath(torch.__file__); assert gc.isenabled()"
    first, verdicts = scan(code)
    again = user.lab("bisect", "toy", "1.0", "3.0", "--all", "--repro", "case.py", "--device", "cpu", "--json")
    assert (verdicts, first["probes"][1]["forked"]) == (["clean"] * 3, True)
    assert [probe["reused"] for probe in again["probes"]] == [True] * 3


def test_a_forked_probe_is_reused_though_a_temporary_folder_of_its_parent_is_gone(user, index, scan):
    index.add("loaded", "1.0", "import tempfile; VERSION = tempfile.TemporaryDirectory()")
    first, _ = scan("import os, torch; os.path.isdir(torch.LOADED.name)", dependencies=["loaded"])
    again = user.lab("bisect", "toy", "1.0", "3.0", "--all", "--repro", "case.py", "--device", "cpu", "--json")
    assert first["probes"][1]["forked"]
    assert [probe["reused"] for probe in again["probes"]] == [True] * 3

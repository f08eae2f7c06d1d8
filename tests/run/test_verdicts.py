"""The verdict table, through real scripts in real processes."""

import subprocess

import pytest

EXIT_CODES = {"clean": 0, "reproduced": 1, "untestable": 125, "other-failure": 125}
SEGFAULT = "import ctypes; ctypes.string_at(0)"
CUDA_ERROR = "raise RuntimeError('CUDA error: an illegal memory access was encountered')"


def in_worker(method, body):
    return (
        f"import multiprocessing\ndef work():\n    {body}\nif __name__ == '__main__':\n"
        f"    worker = multiprocessing.get_context({method!r}).Process(target=work); worker.start(); worker.join()"
    )


def in_child(body, check):
    return f"import subprocess, sys; subprocess.run([sys.executable, '-c', {body!r}], check={check})"


CASES = {
    "ends": ("print('hello')", "clean", None),
    "exits with 0": ("import sys; sys.exit(0)", "clean", None),
    "prints a handled traceback": (
        "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()",
        "clean",
        None,
    ),
    "only talks of a crash": (
        "import sys; print('CUDA error: an illegal memory access', file=sys.stderr)",
        "clean",
        None,
    ),
    "raises": ("raise ValueError('no')", "reproduced", "exception"),
    "asserts": ("assert 1 == 2", "reproduced", "assertion"),
    "exits with 3": ("import sys; sys.exit(3)", "reproduced", "exception"),
    "exits with 256, which the system reports as 0": ("import sys; sys.exit(256)", "reproduced", "exception"),
    "leaves abruptly with 3": ("import os; os._exit(3)", "reproduced", "exception"),
    "leaves abruptly with 0": ("import os; os._exit(0)", "untestable", None),
    "becomes another program": ("import os; os.execvp('true', ['true'])", "untestable", None),
    "ends only in a fork": ("import os\nif os.fork(): os.wait(); os._exit(0)", "untestable", None),
    "is killed": ("import os; os.kill(os.getpid(), 9)", "untestable", None),
    "segfaults": (SEGFAULT, "reproduced", "segfault"),
    "segfaults without faulthandler": (
        f"import faulthandler; faulthandler.disable(); {SEGFAULT}",
        "reproduced",
        "segfault",
    ),
    "segfaults at exit": ("import atexit, ctypes; atexit.register(ctypes.string_at, 0)", "reproduced", "segfault"),
    "raises at exit": ("import atexit; atexit.register(lambda: 1 / 0)", "reproduced", "exception"),
    "aborts after a CUDA error": (
        "import os; os.write(2, b'  what():  CUDA error: device-side assert triggered\\n'); os.abort()",
        "reproduced",
        "device-assert",
    ),
    "hides its stderr and its hook": (
        f"import os, sys; os.close(2); sys.excepthook = lambda *a: os._exit(0); {CUDA_ERROR}",
        "reproduced",
        "illegal-address",
    ),
    "fails in a thread": (
        "import threading; threading.Thread(target=lambda: 1 / 0).start()",
        "reproduced",
        "exception",
    ),
    "fails in a forked worker": (in_worker("fork", "assert False"), "reproduced", "assertion"),
    "fails in a spawned worker": (in_worker("spawn", "assert False"), "reproduced", "assertion"),
    "segfaults in a worker": (in_worker("fork", SEGFAULT), "reproduced", "segfault"),
    "has a worker that ends": (in_worker("spawn", "pass"), "clean", None),
    "passes on a child's failure": (in_child("assert False", True), "reproduced", "assertion"),
    "ignores a child's CUDA error": (in_child(CUDA_ERROR, False), "reproduced", "illegal-address"),
    "probes with a child": (in_child("import absent_module", False), "clean", None),
    "imports what is absent": ("import absent_module", "untestable", "exception"),
    "does not compile": ("def broken(:", "untestable", None),
    "needs a GPU": ("raise RuntimeError('Found no NVIDIA driver on your system.')", "untestable", "exception"),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_a_script_without_a_header(user, case):
    code, verdict, kind = CASES[case]
    answer = user.run(user.script(code))
    assert (answer["verdict"], answer["failure"] and answer["failure"]["kind"]) == (verdict, kind)
    assert answer.code == EXIT_CODES[verdict]
    assert (answer["evidence"], answer["backend"]) == ("cpu", "venv")


@pytest.mark.parametrize(
    ("expect", "verdict"),
    [
        ('kind = "exception"\nsite = "toy"\nmessage = "^ValueError: bad \\\\d"', "reproduced"),
        ('kind = "assertion"', "other-failure"),
        ('site = "numpy"', "other-failure"),
        ('message = "KeyError"', "other-failure"),
    ],
)
def test_only_the_expected_failure_is_reproduced(user, index, expect, verdict):
    index.add("toy", "1.0", "def go(): raise ValueError('bad 7')")
    answer = user.run(user.script("import toy; toy.go()", dependencies=["toy"], expect=expect))
    assert answer["verdict"] == verdict
    assert (answer["failure"]["message"], answer["failure"]["site"]) == ("ValueError: bad 7", "toy")


def test_an_expected_import_error_is_reproduced(user):
    answer = user.run(user.script("from json import nothing", expect='message = "ImportError: cannot import"'))
    assert answer["verdict"] == "reproduced"


@pytest.mark.parametrize("code", ["raise AttributeError('old')", "assert False", "import sys; sys.exit(0)", SEGFAULT])
def test_any_end_inside_an_import_is_untestable(user, index, code):
    index.add("toy", "1.0", code)
    assert user.run(user.script("import toy", dependencies=["toy"]))["verdict"] == "untestable"


def test_expect_on_the_command_line_replaces_the_headers(user):
    script = user.script("assert False", expect='kind = "hang"\nsite = "toy"')
    assert user.run(script, "--expect", "assertion")["verdict"] == "reproduced"


def test_a_kernel_that_was_never_reached_is_not_clean(user):
    answer = user.run(user.script("pass", lab='must-reach = ["flash_attn"]'))
    assert answer["verdict"] == "untestable"
    assert "flash_attn" in answer["reason"]


@pytest.mark.parametrize(("package", "module"), [("my-kernels", "my_kernels"), ("flashinfer-python", "flashinfer")])
def test_without_drops_a_package_from_must_reach(user, index, package, module):
    index.add(package, "1.0")
    script = user.script("pass", dependencies=[package], lab=f'must-reach = ["{module}"]')
    assert user.run(script, "--without", package)["verdict"] == "clean"


@pytest.mark.parametrize(
    ("lab", "arguments", "words"),
    [('needs = ["sm100"]', [], "SM100"), ("gpus = 2", [], "2 GPUs"), ("", ["--device", "cuda"], "needs a GPU")],
)
def test_missing_hardware_is_untestable_and_runs_nothing(user, lab, arguments, words):
    answer = user.run(user.script("open('ran', 'w')", lab=lab), *arguments)
    assert (answer["verdict"], answer["evidence"], answer.code) == ("untestable", None, 125)
    assert words in answer["reason"]
    assert not (user.folder / "ran").exists()


def test_a_full_disk_is_a_fault_and_is_not_stored(user):
    answer = user.run(user.script("open('/dev/full', 'wb', buffering=0).write(b'x')"))
    assert answer.code == 128
    assert "out of disk" in answer["error"]
    assert user.stored_runs() == []


@pytest.mark.parametrize(("kilobytes", "code"), [(8, "pass"), (4096, "while True: print('x' * 1000)")])
def test_a_full_temporary_folder_is_named(user, tmp_path, kilobytes, code):
    small = tmp_path / "small"
    small.mkdir()
    if subprocess.call(["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "tmpfs", small]):
        pytest.skip("it takes root to mount a small folder")
    try:
        user.variables["TMPDIR"] = str(small)
        answer = user.run(user.script(code))
    finally:
        subprocess.check_call(["umount", "--lazy", small])
    assert (answer.code, user.stored_runs()) == (128, [])
    assert f"The temporary folder {small} is full" in answer["error"]

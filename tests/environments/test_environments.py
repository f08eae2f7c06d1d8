"""Resolving and installing, with real uv against a local index."""

import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest


def publish_history(index):
    """`toy` takes any `dep`, and each has a release a year."""
    for number, year in enumerate((2024, 2025, 2026), 1):
        index.add("dep", f"{number}.0", day=f"{year}-01-01")
        index.add("toy", f"{number}.0", day=f"{year}-02-01", requires=["dep"])


def test_unpinned_packages_resolve_as_of_the_headers_date(user, index):
    publish_history(index)
    answer = user.run(user.script("pass", dependencies=["toy"], lab="date = 2025-01-15"))
    assert answer["packages"] == {"toy": "1.0", "dep": "2.0"}
    assert "toy==1.0 \\\n    --hash=sha256:" in answer.file("requirements.txt")


@pytest.mark.parametrize(("version", "packages"), [("1.0", ("1.0", "1.0")), ("latest", ("3.0", "3.0"))])
def test_with_replaces_a_pin_and_brings_the_dependencies_of_its_day(user, index, version, packages):
    publish_history(index)
    index.add("toy", "4.0", yanked=True)
    index.add("toy", "5.0rc1")
    script = user.script("pass", dependencies=["toy==2.0"], lab="date = 2025-06-01")
    answer = user.run(script, "--with", f"Toy=={version}")
    assert (answer["packages"]["toy"], answer["packages"]["dep"]) == packages


def test_a_companion_uploaded_the_day_after_is_taken(user, index):
    index.add("toy", "1.0", day="2024-03-01", requires=["dep"])
    for version, day in (("1.0", "01"), ("1.1", "02"), ("1.2", "03")):
        index.add("dep", version, day=f"2024-03-{day}")
    assert user.run(user.script("pass"), "--with", "toy==1.0")["packages"]["dep"] == "1.1"


def test_a_pin_newer_than_the_day_brings_its_own_dependencies_and_no_others(user, index):
    publish_history(index)
    index.add("runtime", "9.0", day="2026-03-01")
    index.add("engine", "2.0", day="2026-03-02", requires=["runtime>=9"])
    answer = user.run(user.script("pass", dependencies=["engine==2.0"]), "--with", "toy==1.0")
    assert answer["packages"] == {"toy": "1.0", "dep": "1.0", "engine": "2.0", "runtime": "9.0"}


def test_a_day_before_the_python_moves_forward_to_the_first_wheel(user, index):
    index.add("toy", "1.0", day="2019-01-01", requires=["compiled"])
    index.add("compiled", "1.0", day="2018-01-01", tag="cp36-cp36m-manylinux1_x86_64")
    index.add_source_that_fails("compiled", "1.0", day="2018-01-01")
    index.add("compiled", "2.0", day="2022-11-03")
    index.add("compiled", "3.0", day="2022-11-04")
    answer = user.run(user.script("pass"), "--with", "toy==1.0")
    assert (answer["verdict"], answer["packages"]["compiled"]) == ("clean", "2.0")
    assert answer["resolved_as_of"] == "2022-11-03"
    assert "2022-11-03" in answer["notes"][0]


def test_an_index_without_upload_times_works_and_says_so(user, index):
    index.add("toy", "1.0", day=None)
    answer = user.run(user.script("import toy", dependencies=["toy"], lab="date = 2025-01-01"))
    assert answer["verdict"] == "clean"
    assert "no upload times" in answer["notes"][0]


def test_with_keeps_the_headers_extras(user, index):
    index.add("dep", "1.0")
    index.add("toy", "1.0", requires=['dep; extra == "more"'], metadata="Provides-Extra: more\n")
    assert "dep" in user.run(user.script("pass", dependencies=["toy[more]"]), "--with", "toy==1.0")["packages"]


def test_without_really_leaves_out_what_another_package_requires(user, index):
    publish_history(index)
    code = "import importlib.util; assert importlib.util.find_spec('dep') is None"
    answer = user.run(user.script(code, dependencies=["toy"]), "--without", "dep")
    assert (answer["verdict"], answer["packages"]) == ("clean", {"toy": "3.0"})


def test_the_fla_group_moves_together(user, index):
    for version in ("0.4.0", "0.4.1"):
        index.add("fla-core", version)
        index.add("flash-linear-attention", version, requires=["fla-core"])
    script = user.script("pass", dependencies=["flash-linear-attention==0.4.1"])
    assert set(user.run(script, "--with", "fla==0.4.0")["packages"].values()) == {"0.4.0"}
    assert user.run(script, "--without", "fla")["packages"] == {}


def test_conflicting_pins_are_untestable_and_say_which(user, index):
    index.add("dep", "1.0")
    index.add("dep", "2.0")
    index.add("toy", "1.0", requires=["dep>=2"])
    answer = user.run(user.script("pass", dependencies=["toy==1.0", "dep==1.0"], lab="date = 2025-01-01"))
    assert (answer["verdict"], answer["evidence"], answer.code) == ("untestable", None, 125)
    assert all(pin in answer["reason"] for pin in ("toy==1.0", "dep>=2", "dep==1.0"))


def test_a_failed_build_is_untestable(user, index):
    index.add_source_that_fails("toy", "1.0")
    answer = user.run(user.script("pass", dependencies=["toy"]))
    assert answer["verdict"] == "untestable"
    assert answer["reason"] == "toy==1.0 does not build: RuntimeError: no compiler here"


def test_a_python_that_cannot_be_had_is_untestable(user):
    user.write("case.py", '# /// script\n# requires-python = ">=3.99"\n# ///\n')
    answer = user.run("case.py")
    assert answer["verdict"] == "untestable"
    assert "Python >=3.99" in answer["reason"]


@pytest.mark.parametrize(
    ("dependencies", "arguments", "message"),
    [
        (["toy"], ["--with", "toy==2.5"], "toy has no version 2.5. The nearest are 1.0, 2.0, 3.0."),
        (["toy==9"], [], "toy has no version 9. The nearest are 2.0, 3.0."),
        (["tooy"], [], "The package index has no package named tooy."),
        (["toy"], ["--without", "tooy"], "The package index has no package named tooy."),
    ],
)
def test_what_does_not_exist_is_bad_usage(user, index, dependencies, arguments, message):
    publish_history(index)
    answer = user.run(user.script("pass", dependencies=dependencies), *arguments)
    assert (answer.code, answer.json) == (129, {"error": message})
    assert user.stored_runs() == []


def test_an_unreachable_index_is_a_fault(user):
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        url = f"http://me:hunter22@127.0.0.1:{never_listening.getsockname()[1]}/simple"
        answer = user.run(user.script("pass", dependencies=["toy"]), UV_DEFAULT_INDEX=url)
    assert answer.code == 128
    assert "cannot be reached" in answer["error"]
    assert "hunter22" not in answer.stdout + answer.stderr
    assert user.stored_runs() == []


@pytest.mark.parametrize(
    ("path", "status"), [("/simple/toy", 401), ("/simple/dep", 503), ("/simple/dep", 403), ("/files/", 500)]
)
@pytest.mark.slow
def test_an_index_that_fails_partway_is_a_fault_and_is_forgotten(user, index, path, status):
    publish_history(index)
    script = user.script("import dep", dependencies=["toy"])
    index.before_answer = lambda asked: status if asked.startswith(path) else None
    assert user.run(script).code == 128
    index.before_answer = lambda asked: None
    assert user.run(script)["verdict"] == "clean"


@pytest.mark.parametrize("setting", ["PIP_INDEX_URL", "pip/pip.conf", "uv/uv.toml"])
def test_the_index_that_pip_or_uv_is_set_up_for_is_used(user, index, setting):
    publish_history(index)
    del user.variables["UV_DEFAULT_INDEX"]
    forms = {"pip/pip.conf": "[global]\nindex-url = {}", "uv/uv.toml": '[[index]]\nurl = "{}"\ndefault = true'}
    if setting in forms:
        user.write(f"../config/{setting}", forms[setting].format(index.url))
    else:
        user.variables[setting] = index.url
    assert user.run(user.script("pass"), "--with", "toy==2.0")["packages"] == {"toy": "2.0", "dep": "2.0"}


def test_the_surrounding_projects_uv_settings_are_not_applied(user, index):
    publish_history(index)
    user.write("uv.toml", 'override-dependencies = ["toy==1.0"]')
    answer = user.run(user.script("pass", dependencies=["toy==2.0"]), UV_RESOLUTION="lowest")
    assert answer["packages"] == {"toy": "2.0", "dep": "3.0"}


def test_a_cached_environment_needs_no_index_and_serves_other_scripts(user, index):
    publish_history(index)
    user.run(user.script("pass", dependencies=["toy==2.0"]))
    index.requests.clear()
    answer = user.run(user.script("import toy", dependencies=["toy==2.0"], name="other.py"))
    assert (answer["verdict"], index.requests) == ("clean", [])
    assert "Installing" not in answer.stderr


def test_an_environment_that_was_altered_is_built_again(user, index):
    index.add("toy", "1.0")
    vandal = "import shutil, toy; shutil.rmtree(toy.__path__[0])"
    for _ in range(2):
        assert user.run(user.script(vandal, dependencies=["toy"]))["verdict"] == "clean"


def hold_installs(index):
    """Resolving reads the wheel first, so the install is the first download after the resolver has ended."""
    arrived, go = threading.Event(), threading.Event()

    def hold(path):
        if path.startswith("/files/"):
            arrived.set()
            go.wait(60)

    index.before_answer = hold
    return arrived, go


def forget_installs(user):
    subprocess.run(
        ["rm", "-rf", user.variables["UV_CACHE_DIR"], f"{user.variables['LAB_CACHE_DIR']}/venvs"], check=True
    )


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_install_leaves_nothing_to_trust(user, index, signum):
    index.add("toy", "1.0")
    script = user.script("import toy", dependencies=["toy"])
    user.run(script)
    forget_installs(user)
    arrived, go = hold_installs(index)
    lab = user.start("run", script)
    assert arrived.wait(60)
    lab.send_signal(signum)
    assert "Installing" in user.finish(lab).stderr
    venvs = Path(user.variables["LAB_CACHE_DIR"], "venvs")
    assert all(folder.suffix == ".partial" for folder in venvs.iterdir())
    go.set()
    assert user.run(script)["verdict"] == "clean"


def test_runs_at_once_build_once_and_keep_their_own_results(user, index):
    index.add("toy", "1.0")
    script = user.script("import toy", dependencies=["toy"])
    answers = [user.finish(lab) for lab in [user.start("run", script, "--json") for _ in range(3)]]
    assert [answer["verdict"] for answer in answers] == ["clean"] * 3
    assert sum("Installing" in answer.stderr for answer in answers) == 1
    assert len(user.stored_runs()) == 3


def test_current_runs_the_users_python_and_leaves_it_as_it_was(user):
    venv = user.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    user.write(packages / "toy.py", "")
    user.write(packages / "toy-0.5.dist-info/METADATA", "Name: toy\nVersion: 0.5\n")
    user.write(packages / "sitecustomize.py", "import builtins; builtins.customised = True")
    before = sorted(venv.rglob("*"))
    answer = user.run(
        user.script("import toy; assert customised", dependencies=["toy==1.0"]), "--python", "venv/bin/python"
    )
    assert (answer["verdict"], answer["backend"], answer["packages"]) == ("clean", "current", {"toy": "0.5"})
    assert answer["notes"] == ["Your Python differs from the header: it has toy 0.5, not ==1.0."]
    assert sorted(venv.rglob("*")) == before

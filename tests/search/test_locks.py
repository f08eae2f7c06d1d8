"""Reading locks, and ordering the changes between two."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from uv import find_uv_bin

from lab.environments.pins import read_pins
from lab.search.locks import read_lock
from lab.search.strategies.bundles import Changes, Side
from lab.support.errors import UsageError

FREEZE = "Toy_Core==1.0\ntorch==2.10.0+cu128\n"
PIP_LIST = """(venv) me@box:~/job$ pip list
DEPRECATION: Loading egg at /usr/lib/a.egg is deprecated.
WARNING: Ignoring invalid distribution ~umpy (/usr/lib/python3/site-packages)
Package  Version      Editable project location
-------- ------------ -------------------------
mine     0.1.dev3     /src/my project
Toy_Core 1.0
torch    2.10.0+cu128

[notice] A new release of pip is available: 24.0 -> 25.1
[notice] To update, run: pip install --upgrade pip
"""
CONDA_ROWS = [
    ("_libgcc_mutex", "0.1", "main", ""),
    ("ca-certificates", "2024.3.11", "h06a4308_0", ""),
    ("conda", "24.5.0", "py312h06a4308_0", ""),
    ("mine", "0.1", "dev_0", "<develop>"),
    ("numpy", "1.26.4", "py312hc5e2394_0", ""),
    ("numpy-base", "1.26.4", "py312h0da6c21_0", ""),
    ("python", "3.12.3", "hab00c5b_0_cpython", "conda-forge"),
    ("python_abi", "3.12", "4_cp312", "conda-forge"),
    ("pytorch", "2.3.0", "py3.12_cuda12.1_cudnn8.9.2_0", "pytorch"),
    ("pytorch-cuda", "12.1", "ha16c6d3_5", "pytorch"),
    ("toy-core", "1.0", "pypi_0", "pypi"),
    ("tqdm", "4.66.4", "pyhd8ed1ab_0", "conda-forge"),
    ("tzdata", "2024a", "h04d1e81_0", ""),
]


def versions(path, provided=()):
    return {name: pin.version for name, pin in read_lock(str(path), provided).items()}


@pytest.mark.parametrize(
    "text",
    [
        FREEZE,
        "\ufeff" + FREEZE.replace("\n", " \r\n\r\n"),
        "# by uv\n--extra-index-url https://example.org\n"
        + FREEZE.replace("\n", " \\\n  --hash=sha256:ab\n  # via a\n"),
        FREEZE + "colorama==1 ; sys_platform == 'win32'\n-e git+https://example.org/mine.git@ab12#egg=mine\n",
        "```\nPackage  Version\n-------- -------\n" + FREEZE.replace("==", "\N{NO-BREAK SPACE}  ") + "```",
    ],
)
def test_a_freeze_as_people_save_it(tmp_path, text):
    (tmp_path / "lock").write_bytes(text.encode())
    assert versions(tmp_path / "lock", ["mine"]) == {"toy-core": "1.0", "torch": "2.10.0+cu128"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "text",
    [
        PIP_LIST,
        "Package Version Editable project location Location Installer\nmine 0.1 /src/mine /venv/lib pip\n"
        "toy-core 1.0  /venv/lib uv\ntorch 2.10.0+cu128  /venv/lib pip\n",
        '[{"name": "toy_core", "version": "1.0"}, {"name": "torch", "version": "2.10.0+cu128"},'
        ' {"name": "mine", "version": "0.1", "editable_project_location": "/src"}]\n[notice] A new release',
    ],
    ids=["plain", "verbose", "json"],
)
def test_pip_list_is_read_and_an_editable_row_is_left_out_with_a_note(tmp_path, text, encoding):
    (tmp_path / "lock").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    notes = []
    pins = read_lock(str(tmp_path / "lock"), (), note=notes.append)
    assert [pin.text for pin in pins.values()] == ["toy-core==1.0", "torch==2.10.0+cu128"]
    assert [note.partition(",")[0] for note in notes] == ["mine is an editable install"]


@pytest.mark.parametrize(
    ("heading", "row", "ending"),
    [
        ("# packages in environment at /a:\n#\n# Name  Version  Build  Channel\n", "{:20} {:10} {:>30}  {}", ""),
        ("", "{:20} {:10} {:>30}  {}", ""),
        ("# platform: linux-64\n", "{}={}={}", ""),
        ("channels:\n  - conda-forge\ndependencies:\n", "  - {}={}={}", "  - pip:\n    - toy-core==1.0\nprefix: /a"),
    ],
    ids=["list", "list without heading", "list --export", "env export"],
)  # fmt: skip
def test_of_condas_packages_those_for_python_count(tmp_path, heading, row, ending):
    (tmp_path / "lock").write_text(heading + "".join(row.format(*each) + "\n" for each in CONDA_ROWS) + ending)
    assert versions(tmp_path / "lock") == {"numpy": "1.26.4", "torch": "2.3.0", "toy-core": "1.0", "tqdm": "4.66.4"}


@given(
    st.lists(st.sampled_from([*PIP_LIST.split(), *"\n\n;=@#[{\"'", "==", "~=", "extra", "python_version", "pypi_0"]))
)
def test_any_text_gives_pins_or_a_clear_error(tmp_path_factory, words):
    lock = tmp_path_factory.getbasetemp() / "lock"
    lock.write_text("toy==1.0 " + " ".join(words))
    try:
        assert versions(lock)["toy"] == "1.0"
    except UsageError as error:
        assert "lock" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a==1\n-e /src/My_Model\n", "line 2: '-e /src/My_Model' cannot be installed"),
        (b"numpy @ file:///croot/numpy_17/work\n", "--without numpy"),
        (b"a>=1\n", "no exact version"),
        (b"Traceback (most recent call last):\n", "no exact version"),
        (b"a==1\nA==2\n", "both a==1 and a==2"),
        (b"-r other.txt\n", "includes another file"),
        (b"", "names no package"),
        (b"\x80\x02}q\x00(X\x01", "no exact version"),
        (b'six==1.16.0 ; python_version ~= "3"\n', "line 1: the condition"),
        (b"a===any\n", "no exact version"),
        (b'[{"name": "a"}]', "not the JSON"),
        (b"[[package]]\nname = 1\n", "not a uv.lock"),
    ],
)
def test_what_cannot_be_installed_is_refused(tmp_path, content, words):
    (tmp_path / "lock").write_bytes(content)
    with pytest.raises(UsageError, match=re.escape(words)):
        versions(tmp_path / "lock")


def test_a_uv_lock_gives_what_uv_would_install_here(user, index):
    index.add(
        "toy", "1.0", requires=["extra; extra == 'more'", "windows; os_name == 'nt'"], metadata="Provides-Extra: more\n"
    )
    for name in ("extra", "windows", "tool"):
        index.add(name, "2.0")
    project = (
        "[project]\nname = 'mine'\nversion = '1'\ndependencies = ['toy[more]']\n[dependency-groups]\ndev = ['tool']"
    )
    user.write("pyproject.toml", project)
    subprocess.run([find_uv_bin(), "lock", "--quiet"], cwd=user.folder, env=user.variables, check=True)
    assert versions(user.folder / "uv.lock") == {"toy": "1.0", "extra": "2.0", "tool": "2.0"}

    user.write("pyproject.toml", "[tool.uv.workspace]\nmembers = ['part']")
    user.write("part/pyproject.toml", "[project]\nname = 'part'\nversion = '1'\ndependencies = ['toy']")
    subprocess.run([find_uv_bin(), "lock", "--quiet"], cwd=user.folder, env=user.variables, check=True)
    assert versions(user.folder / "uv.lock") == {"toy": "1.0"}


NAMES = st.sampled_from("abcdef")
NEEDS = st.lists(st.tuples(NAMES, NAMES, st.sampled_from(["", "=={}", ">={}", "<={}"])), max_size=8)


def side(present, needs, version):
    requires = {}
    for name, needed, bound in needs:
        if {name, needed} <= present:
            requires.setdefault(name, []).append(Requirement(needed + bound.format(version)))
    return Side(read_pins("\n".join(f"{name}=={version}" for name in present)), requires)


@given(st.sets(NAMES), NEEDS, st.sets(NAMES), NEEDS)
def test_each_step_from_one_lock_to_the_other_meets_every_requirement(old, old_needs, new, new_needs):
    sides = {"1": side(old, old_needs, "1"), "2": side(new, new_needs, "2")}
    changes, made = Changes(*sides.values()), []
    for bundle in changes.bundles():
        made += bundle
        assert changes.closure(made) == set(made)
        mixed = Side(changes.pins_with(made), {})
        assert all(
            mixed.meets(need) for name, pin in mixed.pins.items() for need in sides[pin.version].requires.get(name, ())
        )
    assert changes.pins_with(made) == sides["2"].pins

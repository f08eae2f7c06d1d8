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
        (FREEZE.encode("utf-16"), "not UTF-8"),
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

"""Changed packages over the user's own Python."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.search.test_bisect import BUG, FINE, changes

pytestmark = pytest.mark.slow


@pytest.fixture
def own_python(user, tmp_path):
    """Afterwards, the environment must be byte for byte as it was."""
    venv, before = tmp_path / "own", {}

    def snapshot():
        return {path: path.is_file() and not path.is_symlink() and path.read_bytes() for path in venv.rglob("*")}

    def make(*packages):
        for command in (["venv", "--python", sys.executable, venv], ["pip", "install", "--python", venv, *packages]):
            subprocess.run([find_uv_bin(), "--quiet", *command], env=user.variables, check=True)
        before.update(snapshot())
        return "--python", venv / "bin/python"

    yield make
    assert snapshot() == before


def test_only_what_a_probe_really_requires_is_laid_over(user, index, own_python):
    for name in ("torch", "dep", "idle"):
        index.add(name, "1.0")
        index.add(name, "2.0")
    index.add("new", "1.0")
    index.add("toy", "1.0", FINE, requires=["torch", "dep", "idle"])
    index.add("toy", "2.0", BUG, requires=["torch", "dep>=2", "idle", "new"])
    index.add("toy", "3.0", BUG, requires=["torch>=2"])
    python = own_python("toy==1.0", "torch==1.0", "dep==1.0", "idle==1.0")
    answer = user.lab(
        "bisect", "toy", "1.0", "3.0", *python, "--command", "python -c 'import toy; toy.work()'", "--json"
    )
    moved = {"dep": ["1.0", "2.0"], "new": [None, "1.0"]}
    assert changes(answer, "moved", "confirmed") == [("broke", "1.0", "2.0", moved, True)]
    assert answer["probes"][2]["reason"] == "this needs torch>=2, and your torch 1.0 stays as it is"
    assert '"dep": "2.0"' in answer.file(answer["changes"][0]["swaps"][0]["folder"] + "/result.json")


def test_nothing_of_a_replaced_or_omitted_package_shows_through(user, index, own_python):
    index.add("core", "1.0", files={"space/core/old.py": "", "shared/__init__.py": "VERSION = 1"})
    index.add("core", "2.0", files={"space/core/new.py": "", "shared/__init__.py": "VERSION = 2"})
    index.add("layers", "1.0", files={"shared/layers.py": "", "space/layers.py": ""})
    index.add("gone", "1.0")
    code = """
        from importlib.metadata import distributions
        from importlib.util import find_spec
        import shared.layers, space.layers, space.core.new
        assert (shared.VERSION, find_spec("space.core.old"), find_spec("gone")) == (2, None, None)
        assert sorted((found.name, found.version) for found in distributions()) == [("core", "2.0"), ("layers", "1.0")]
    """
    python = own_python("core==1.0", "layers", "gone")
    answer = user.run(user.script(code), *python, "--with", "core==2.0", "--without", "gone")
    assert (answer["reason"], answer["packages"]) == ("the script ran to its end", {"core": "2.0", "layers": "1.0"})


def test_a_checkout_that_shadows_the_probe_is_an_error_and_so_is_no_import_no_answer(user, index, own_python):
    index.add("toy", "1.0", FINE)
    index.add("toy", "2.0", BUG)
    search = ("bisect", "toy", "1.0", "2.0", *own_python("toy==1.0"), "--json", "--command")
    assert "never imported toy" in user.lab(*search, "python -c pass")["answer"]
    user.write("toy/__init__.py", FINE)
    answer = user.lab(*search, "python -c 'import toy; toy.work()'")
    assert answer.code == 129
    assert f"toy was imported from {user.folder}/toy" in answer["error"]


def test_a_patch_leaves_the_users_package_as_it_is(user, index, own_python):
    index.add("toy", "1.0", BUG)
    user.write("fix.diff", f"--- a/toy/__init__.py\n+++ b/toy/__init__.py\n@@ -2 +2 @@\n-{BUG}\n+{FINE}\n")
    command = ("--command", "python -c 'import toy; toy.work()'")
    python = own_python("toy")
    assert user.run(*command, *python, "--patch", "fix.diff")["verdict"] == "clean"
    user.write("toy.py", FINE)
    assert "hides the version under test" in user.run(*command, *python, "--patch", "fix.diff")["error"]


def test_another_python_of_the_job_may_have_its_own_hook_of_setuptools(user, index):
    index.add("setuptools", "1.0", files={"setuptools/__init__.py": "", "_distutils_hack/__init__.py": ""})
    user.write("elsewhere/_distutils_hack/__init__.py", "")
    child = "import sys; sys.path.insert(0, 'elsewhere'); import _distutils_hack"
    script = user.script(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)")
    assert user.run(script, "--with", "setuptools==1.0")["verdict"] == "clean"

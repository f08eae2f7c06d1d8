"""A damaged environment, or an index in trouble, never becomes a verdict and is never remembered."""

import base64
import hashlib
import os
import sys
import time
from pathlib import Path

import pytest

from lab.environments import downloads, installed_files
from lab.environments.compiled import Installation
from lab.environments.index import NotAListing, PackageIndex
from lab.environments.interpreter import describe_interpreter
from lab.environments.pins import read_pins
from lab.environments.venvs import venv_with
from lab.support.progress import Progress
from tests.local_index import wheel_bytes

pytestmark = [pytest.mark.slow, pytest.mark.long]

CODE = "def work(): return 1\n"
MAINTENANCE = 200, "text/html", b'<html>Down for maintenance. See <a href="/status">the status</a>.</html>'


@pytest.fixture
def here(user, monkeypatch):
    """This process gets the user's caches and index."""
    monkeypatch.setattr(os, "environ", user.variables)


def answer_with(index, part, answer):
    """Returns a function that ends the trouble."""
    usual = index._answer
    index._answer = lambda path, *more: answer if part in path else usual(path, *more)
    return lambda: vars(index).pop("_answer")


def toy_in_a_venv(pins="toy==1.0"):
    installed_files._checked.clear()
    with venv_with(
        Installation(read_pins(pins), "", "", ()), describe_interpreter(sys.executable), Progress()
    ) as folder:
        return next(folder.glob("lib/*/site-packages")) / "toy/core.py"


DAMAGES = {
    "purged": Path.unlink,
    "truncated": lambda file: os.truncate(file, 0),
    "edited to the same size": lambda file: file.write_text(CODE.replace("1", "2")),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_environment_is_rebuilt_although_uvs_cache_shares_the_file(here, index, damage):
    index.add("toy", "1.0", files={"toy/__init__.py": "", "toy/core.py": CODE})
    file = toy_in_a_venv()
    assert file.stat().st_nlink == 2
    time.sleep(0.1)
    DAMAGES[damage](file)
    index.requests.clear()
    assert toy_in_a_venv().read_text() == CODE
    assert any(path.endswith(".whl") for path in index.requests) == (damage != "purged")


def test_a_new_environment_does_not_inherit_damage_from_uvs_cache(here, index):
    index.add("toy", "1.0", files={"toy/core.py": CODE})
    index.add("other", "1.0")
    file = toy_in_a_venv()
    time.sleep(0.1)
    file.write_text("1 / 0")
    assert toy_in_a_venv("toy==1.0\nother==1.0").read_text() == CODE


def test_a_file_that_was_only_touched_is_told_from_an_edited_one_by_its_hash(tmp_path):
    file = tmp_path / "core.py"
    file.write_text(CODE)
    os.link(file, tmp_path / "in-the-cache")
    digest = "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(CODE.encode()).digest()).decode().rstrip("=")
    assert not installed_files._is_damaged(str(file), digest, str(len(CODE)), 0)
    file.write_text(CODE.replace("1", "2"))
    assert installed_files._is_damaged(str(file), digest, str(len(CODE)), 0)


def test_an_intact_environment_is_kept_and_its_files_are_read_once(here, index, monkeypatch):
    index.add("toy", "1.0", files={"toy/core.py": CODE})
    folder = toy_in_a_venv().parents[4]
    (folder / "mark").touch()
    assert (toy_in_a_venv().parents[4] / "mark").exists()
    monkeypatch.delattr(installed_files, "_digest")
    assert installed_files.is_intact(folder)


def test_a_damaged_overlay_is_rebuilt(user, index):
    index.add("toy", "1.0", CODE)
    arguments = (user.script("import toy; toy.work()"), "--python", sys.executable, "--with", "toy==1.0")
    assert user.run(*arguments)["verdict"] == "clean"
    (file,) = Path(user.variables["LAB_CACHE_DIR"]).glob("overlays/*/site-packages/toy/__init__.py")
    file.write_text("")
    assert user.run(*arguments)["verdict"] == "clean"


@pytest.mark.parametrize(("trouble", "code"), [(MAINTENANCE, 128), ((404, "text/plain", b""), 125)])
def test_a_trouble_of_the_index_is_over_when_the_index_is_back(user, index, trouble, code):
    index.add("toy", "1.0", requires=["needed"])
    index.add("needed", "1.0")
    end_trouble = answer_with(index, "/simple/needed", trouble)
    script = user.script("import toy", dependencies=["toy==1.0"])
    assert user.run(script).code == code
    end_trouble()
    assert user.run(script)["verdict"] == "clean"


def test_a_page_that_is_no_listing_does_not_lead_to_an_older_release(user, index):
    index.add("toy", "1.0")
    index.add("toy", "2.0", requires=["needed"])
    answer_with(index, "/simple/needed", MAINTENANCE)
    assert "no listing of needed" in user.run(user.script("import toy", dependencies=["toy"]))["error"]


def test_an_install_of_exact_pins_knows_a_page_that_is_no_listing(here, index):
    answer_with(index, "/simple/", MAINTENANCE)
    with pytest.raises(NotAListing, match="no listing of pinned"):
        toy_in_a_venv("pinned==1.0")


@pytest.mark.parametrize(
    "answer", [MAINTENANCE, (200, "text/plain", b"Try later"), (200, "application/vnd.pypi.simple.v1+json", b'{"me')]
)
def test_a_page_that_is_no_listing_is_a_fault_of_the_index(here, index, answer):
    answer_with(index, "/simple/toy", answer)
    with pytest.raises(NotAListing):
        PackageIndex().releases("toy")


@pytest.mark.parametrize("page", [b"<html><h1>Links for toy</h1></html>", b"<html><body></body></html>"])
def test_a_listing_may_be_empty(here, index, page):
    answer_with(index, "/simple/toy", (200, "text/html", page))
    assert PackageIndex().releases("toy") == []


@pytest.mark.parametrize("trouble", [MAINTENANCE, (404, "text/plain", b""), (503, "text/plain", b"")])
def test_a_wheel_that_could_not_be_had_is_asked_for_again_by_the_next_run(here, index, trouble):
    index.files["a.whl"] = wheel_bytes("a", "1", {})
    url, end_trouble = index.url.replace("/simple", "/files/a.whl"), answer_with(index, "a.whl", trouble)
    assert downloads.download(url, Progress()) is None
    end_trouble()
    downloads._unavailable.clear()
    assert downloads.download(url, Progress()).read_bytes() == index.files["a.whl"]

"""The lab never changes, replaces or hides a file that it did not make."""

import os
import shutil
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import pytest

from lab.results.archive import open_archive
from lab.search.shrink.script_file import ScriptFile
from lab.sharing.pack import pack
from lab.support.errors import UsageError
from lab.support.secrets import Secrets

STORED = Path(__file__).parents[1] / "stored" / "bisect-format-1"


def seen_by_git(user):
    subprocess.run(["git", "init", "-q"], cwd=user.folder, check=True)
    listing = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard", "results"], cwd=user.folder)
    return {name.removeprefix("results/runs/") for name in listing.decode().splitlines()}


def test_a_run_hides_its_own_files_from_git_and_no_other(user, run_here):
    rules = user.write("results/runs/.gitignore", "*.ckpt\n")
    user.write("results/runs/exp1/accuracy.csv", "0.93")
    folder = Path(run_here("print(1)")["path"])
    (folder / "notes.txt").write_text("mine")
    assert rules.read_text() == "*.ckpt\n"
    assert seen_by_git(user) == {".gitignore", "exp1/accuracy.csv", f"{folder.name}/notes.txt"}


def test_the_blanket_rule_of_an_earlier_release_is_narrowed_and_the_users_own_is_kept(user, run_here):
    blanket = user.write("results/runs/.gitignore", "*\n")
    user.write("results/runs/exp1/result.json", "{}")
    run_here("pass")
    assert blanket.exists()
    earlier = shutil.copytree(STORED, user.folder / "results/runs/earlier")
    (earlier / "result.json").touch()
    os.utime(user.write("results/runs/earlier/notes.txt", "mine"), (2**32, 2**32))
    run_here("pass")
    assert seen_by_git(user) == {"exp1/result.json", "earlier/notes.txt"}


@pytest.fixture
def packer(user):
    shutil.copytree(STORED, user.folder / "results/runs/ours")
    return user


def test_pack_takes_neither_another_tools_run_nor_files_that_were_put_into_a_result(packer):
    packer.write("results/runs/tune/result.json", '{"loss": 0.1}')
    for name in ("train.log", "backup/version.py", "probes/1.15.0/mine.log"):
        packer.write(f"results/runs/ours/{name}", "private words")
    files = open_archive(Path(packer.lab("pack", "--json")["path"])).files
    assert "probes/1.15.0/result.json" in files
    assert not any(b"private words" in content for content in files.values())


@pytest.mark.parametrize(
    ("name", "kind"),
    [("out.tar.gz", "archive"), ("out.tar.gz", "link"), ("out.md", "broken link"), ("out.md", "edited")],
)
def test_pack_replaces_only_what_it_wrote_itself(packer, name, kind):
    pack_it = partial(pack, packer.folder / "results/runs/ours", packer.folder / "out.tar.gz")
    assert pack_it() == pack_it()
    path, moved = packer.folder / name, packer.folder / "moved"
    if kind == "archive":
        with tarfile.open(path, "w:gz") as archive:
            archive.add(packer.write("weights.bin", "weights"), "weights.bin")
    elif kind == "edited":
        path.write_bytes(b"My own words.\n" + path.read_bytes())
    else:
        path.rename(moved)
        path.symlink_to(moved if kind == "link" else "absent")

    def state():
        return {each: (each.lstat().st_ino, each.lstat().st_mtime_ns) for each in packer.folder.iterdir()}

    before = state()
    with pytest.raises(UsageError, match=f"would replace .*{name}"):
        pack_it()
    assert state() == before


@pytest.mark.parametrize("has_written", [False, True])
def test_a_shrunk_script_gives_way_to_a_file_that_is_saved_under_its_name(tmp_path, has_written):
    target = tmp_path / "repro.py"
    script = ScriptFile(target, Secrets())
    if has_written:
        assert [script.write("first"), script.write("second")] == [target, target]
    target.write_text("my own")
    (tmp_path / "repro-2.py").symlink_to("absent")
    assert script.write("third").read_text() == "third"
    assert script.path.name == "repro-3.py"
    script.remove()
    assert (sorted(os.listdir(tmp_path)), target.read_text()) == (["repro-2.py", "repro.py"], "my own")


def test_a_shrink_that_fails_keeps_a_script_that_the_user_has_edited(tmp_path):
    script = ScriptFile(tmp_path / "repro.py", Secrets())
    script.write("first").write_text("edits")
    script.remove()
    assert script.path.read_text() == "edits"

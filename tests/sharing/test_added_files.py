"""`lab pack --add`, and what `lab pack` makes of awkward results."""

import os
import re
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from lab.failures.failure import Failure
from lab.results.archive import Archive, Manifest, open_archive
from lab.results.folder import record_bytes
from lab.results.record import Result
from lab.sharing.added_files import LARGEST_FILE, lay_out, link_missing
from lab.sharing.excerpts import telling_part
from lab.sharing.pack import pack
from lab.support.errors import LabError, UsageError
from tests.results.test_result_texts import filled
from tests.sharing.test_sharing import TOKEN, maintainer  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The folder of a made-up result, in the working directory."""
    monkeypatch.chdir(tmp_path)
    result = filled(Result, lambda place: "case.py" if place == ("request", "script") else "plain")
    Path("stored/run").mkdir(parents=True)
    Path("stored/result.json").write_bytes(record_bytes(result))
    Path("stored/case.py").write_text("pass")
    return Path("stored")


def test_pack_offers_the_script_of_a_command_and_a_replay_runs_it_beside_the_users_files(user, maintainer):  # noqa: F811
    user.write("src/train.py", f"import model\nTOKEN = {TOKEN!r}\nmodel.step(open('job.yaml').read())")
    user.write("src/model.py", "def step(text): raise RuntimeError(text.split()[1])")
    user.write("job.yaml", "name: mismatch\npassword: hunter\nteam: my-own-words\n")
    user.variables["MINE"] = "my-own-words"
    venv.create(user.folder / "venv", symlinks=True)
    user.run("--python", "venv/bin/python", "--command", "python src/train.py", "--env", "MINE")
    (offer,) = re.findall(r"lab (pack .*)", user.lab("pack").stdout)
    packed = user.lab(*shlex.split(offer), "--json")
    assert (packed["added"], packed["worth_adding"]) == (["job.yaml", "src/model.py", "src/train.py"], [])
    files = open_archive(Path(packed["path"])).files
    assert not re.search(
        f"{TOKEN}|hunter|my-own-words", b"".join(files.values()).decode() + Path(packed["comment"]).read_text()
    )
    assert "- src/train.py" in files["README.md"].decode()

    own = maintainer.write("src/train.py", "mine")
    replayed = maintainer.lab("replay", packed["path"], "--trust", "--json")
    assert (replayed["agrees"], replayed["reason"]) == (True, "RuntimeError: mismatch")
    assert (own.read_text(), sorted(os.listdir(maintainer.folder))) == ("mine", ["results", "src"])


def test_a_script_finds_its_neighbours_and_its_data_in_a_replay_and_by_the_readme(user, maintainer):  # noqa: F811
    user.write("job/helper.py", "SIZE = 3")
    (user.folder / "batch.bin").write_bytes(b"\0\1\2")
    user.script("import helper; raise ValueError(helper.SIZE + len(open('batch.bin', 'rb').read()))", name="job/r.py")
    user.run("job/r.py")
    packed = user.lab("pack", "--add", "job/helper.py", "--add", user.folder / "batch.bin", "--json")
    assert packed["to_check"] == ["files/batch.bin is not text, so it was not redacted."]
    assert maintainer.lab("replay", packed["path"], "--trust", "--json")["reason"] == "ValueError: 6"

    subprocess.run(["tar", "-xf", packed["path"], "--strip-components=1"], cwd=maintainer.folder, check=True)
    steps = re.search(r"^work=.*?(?=```)", (maintainer.folder / "README.md").read_text(), re.DOTALL | re.MULTILINE)[0]
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "TMPDIR": str(maintainer.folder)}
    done = subprocess.run(["bash", "-ec", steps], cwd=maintainer.folder, env=variables, capture_output=True, text=True)
    assert done.stderr.endswith("ValueError: 6\n")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "There is no file"),
        (bytes(LARGEST_FILE + 1), "larger than 1 MB"),
        (b"\0" + TOKEN.encode(), "holds a token"),
    ],
    ids=["absent", "large", "binary with a token"],
)
def test_what_cannot_be_added_is_refused(stored, content, words):
    if content:
        Path("mine").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        pack(stored, None, [Path("mine")])
    assert list(Path().glob("*.gz")) == []


def test_odd_files_and_private_names_are_packed(stored):
    names = [f"{TOKEN}/result.json", os.fsdecode(b"caf\xe9.txt"), "windows.env", "blob.py"]
    Path(TOKEN).mkdir()
    for name in names:
        Path(name).write_text(f"A={TOKEN}", encoding="utf-16" if name == "windows.env" else "utf-8")
    Path("blob.py").write_text(f"\nDATA = '{TOKEN[3:] * 9}'")
    (stored / "run/stderr.log").write_bytes(b"caf\xe9 " + TOKEN[:12].encode() + b"\x08" + TOKEN[12:].encode())
    archive = open_archive(pack(stored, None, list(map(Path, names))).path)
    assert archive.manifest.added == ("blob.py", names[1], "hidden-1/result.json", "windows.env")
    assert archive.files["files/windows.env"].decode("utf-16") == "A=[hidden]"
    assert archive.manifest.to_check == (
        "files/blob.py keeps a random-looking string that it seems to need, on line 2.",
    )
    assert TOKEN not in str(archive)


def test_a_message_that_is_not_utf8_is_packed(stored):
    result = filled(Result, lambda place: "plain" if "expect" in place else "caf\udce9.jpg")
    (stored / "result.json").write_bytes(record_bytes(result))
    assert pack(stored, None).comment.read_text().startswith("**reproduced:** caf?.jpg")


@pytest.mark.parametrize(
    "manifest",
    [{"added": ["../a"]}, {"added": ["/a"]}, {"added": ["absent"]}, {"added": ["a", "a/b"]}, {"script_folder": "../b"}],
)
def test_a_bad_list_of_added_files_writes_nothing_outside_the_fresh_folder(tmp_path, manifest):
    files = dict.fromkeys(["files/../a", "files//a", "files/a", "files/a/b"], b"")
    with pytest.raises(LabError):
        lay_out(Archive(Manifest(**manifest), files, None), tmp_path / "work")
    assert set(os.listdir(tmp_path)) <= {"work"}


def test_a_mounted_folder_shows_through_where_the_archive_has_no_file(user, tmp_path):
    user.write("src/train.py", "mine")
    user.write("src/weights", "large")
    lay_out(Archive(Manifest(added=["src/train.py"]), {"files/src/train.py": b"theirs"}, None), tmp_path / "fresh")
    link_missing(user.folder, tmp_path / "fresh")
    assert [(tmp_path / "fresh/src" / name).read_text() for name in ("train.py", "weights")] == ["theirs", "large"]


@pytest.mark.parametrize("lead", ["", "[rank1]: "])
def test_the_excerpt_shows_the_failure_without_the_labs_own_frames(lead):
    lines = [
        "Traceback (most recent call last):",
        '  File "/opt/lab/guest/process/runner.py", line 9, in run',
        "    exec(code)",
        "    ^^^^^^^^^^",
        '  File "case.py", line 3, in <module>',
        "    step()",
        '  File "/opt/lab/guest/checkers/flash.py", line 5, in check',
        "    raise fault",
        "RuntimeError: the finding",
    ]
    log = "".join(f"{lead}{line}\n" for line in lines) + "cleaning up\n" * 5000
    part = telling_part(["a warning", log], Failure(kind="exception", message="RuntimeError: the finding"))
    assert part.splitlines()[:4] == [lead + lines[number] for number in (0, 4, 5, 8)]
    assert len(part) < 4000


@pytest.mark.parametrize("style", ["long", "short"])
def test_the_comment_of_a_test_suite_shows_the_failing_test_and_no_frame_of_the_guest(user, style):
    user.write("lab/guest/checker.py", "def check():\n    inner = 1\n    raise RuntimeError('the finding')")
    code = f"import runpy\ndef test_it():\n    runpy.run_path('{user.folder}/lab/guest/checker.py')['check']()"
    user.write("suite/test_it.py", code)
    user.run("--python", sys.executable, "--command", f"cd suite && python -m pytest -q --tb={style}")
    comment = Path(user.lab("pack", "--json")["comment"]).read_text()
    assert comment.startswith("**reproduced:** RuntimeError: the finding")
    log = comment.partition("The log")[2].partition("</details>")[0]
    assert re.search(r"test_it.py:3.*E +RuntimeError: the finding", log, re.DOTALL), log
    assert not re.search(r"checker.py:\d|inner", log), log

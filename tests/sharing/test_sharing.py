import gzip
import io
import json
import os
import re
import subprocess
import sys
import tarfile
from html.parser import HTMLParser
from pathlib import Path

import pytest
from uv import find_uv_bin

from lab.results import archive
from lab.results.archive import Manifest, archive_bytes, open_archive
from lab.sharing import pack
from lab.support.errors import LabError
from tests.repository import BUG, Repository
from tests.search.test_bisect import bisect, changes, publish
from tests.user import User

pytestmark = [pytest.mark.slow, pytest.mark.long]

STORED = Path(__file__).parents[1] / "stored"
TOKEN = "hf_" + "Zx81kQ0pLm27VbN4sT9aWc53YdE6uHj0"


@pytest.fixture
def maintainer(user, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    caches = {"LAB_CACHE_DIR": str(tmp_path / "other-cache"), "UV_CACHE_DIR": str(tmp_path / "other-uv")}
    return User(tmp_path / "elsewhere", {**user.variables, **caches})


def test_a_search_is_packed_shown_and_replayed_elsewhere(user, maintainer, index):
    publish(index, "vox")
    index.add("toy", "2.5", requires=["missing"])
    found = bisect(user, "toy", "1.0", "3.0")
    packed = user.lab("pack", "--json")
    content = Path(packed["path"]).read_bytes()
    os.utime(Path(found["path"], "result.json"))
    assert Path(user.lab("pack", found["path"], "-o", "again.tgz", "--json")["path"]).read_bytes() == content
    assert Path(packed["comment"]).read_text().startswith("**changed:** Broke between toy 1.0 and 3.0.")

    index.requests.clear()
    assert "Broke between toy 1.0 and 3.0" in maintainer.lab("show", packed["path"]).stdout
    refused = maintainer.lab("replay", packed["path"], "--json")
    assert (refused.code, index.requests, maintainer.stored_runs()) == (128, [], [])
    assert "--trust" in refused["error"]
    replayed = maintainer.lab("replay", packed["path"], "--trust", "--json")
    assert (replayed.code, replayed["agrees"]) == (0, True)
    assert changes(replayed, "between", "confirmed") == changes(found, "between", "confirmed")


def test_a_replay_has_the_exact_packages_variables_and_patch_and_says_when_it_disagrees(user, maintainer, index):
    index.add("toy", "1.0", "LIMIT = 1\n")
    user.write("fix.diff", "--- a/toy/__init__.py\n+++ b/toy/__init__.py\n@@ -2 +2 @@\n-LIMIT = 1\n+LIMIT = 2\n")
    code = "import os, toy; assert (toy.LIMIT, os.getenv('A'), os.getenv('B')) != (2, '1', 'private')"
    user.run(user.script(code, dependencies=["toy"]), "--patch", "fix.diff", "--env", "A=1", "--env", "B", B="private")
    path = user.lab("pack", "--json")["path"]
    index.add("toy", "2.0")
    lacking = maintainer.lab("replay", path, "--trust")
    assert "DISAGREES: it says reproduced" in lacking.stdout
    assert "pass yours with --env B" in lacking.stdout
    assert "case.py was altered" in lacking.stdout
    again = maintainer.lab("replay", path, "--trust", "--env", "B=[hidden]", "--json")
    assert (again.code, again["agrees"], again["packages"]) == (1, True, {"toy": "1.0"})


def test_the_archives_readme_reruns_the_failing_cell_with_plain_uv(user, maintainer, index):
    publish(index, "vx")
    code = """
        import os, toy
        breakpoint()
        seen = [os.environ[name] for name in ("LAB_DEVICE", "IN_HEADER", "HEAD_DIM")]
        if seen == ["cpu", "it's $HOME", "256"] and os.environ["PRIVATE"].startswith("my"):
            toy.work()
    """
    script = user.script(code, lab="""env = { IN_HEADER = "it's $HOME" }""")
    user.lab("matrix", "toy==1.0,2.0", "env:HEAD_DIM=64,256", "--repro", script, "--env", "PRIVATE", PRIVATE="my own")
    files = open_archive(Path(user.lab("pack", "--json")["path"])).files
    for name, content in files.items():
        maintainer.write(name, content.decode())
    readme = files["README.md"].decode()
    assert "First export your own PRIVATE" in readme
    (commands,) = re.findall(r"```bash\n(.*?)```", readme, re.DOTALL)
    own = {"PRIVATE": "my own", "PATH": f"{Path(find_uv_bin()).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=maintainer.folder, env=maintainer.variables | own, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert re.search(r'toy/__init__.py", line \d+, in work', done.stderr), done.stderr


def test_the_readme_of_a_run_without_packages_installs_nothing(user):
    user.run(user.script("pass", lab='needs = ["sm100"]'))
    readme = open_archive(Path(user.lab("pack", "--json")["path"])).files["README.md"].decode()
    assert ("no pins to install" in readme, "uv pip" in readme) == (True, False)


def test_nothing_private_is_packed_and_a_logs_words_stay_text(user, index):
    index.add("toy", "1.0")
    index.login = "me:index-password"
    hostile = "``` </pre></details><script>alert(1)</script> @someone | \x1b[2J\x1b]0;title\x07 " + "`" * 9
    code = f"""
        import os, socket, sys
        KEY = {TOKEN!r}
        print(KEY, os.environ["HOME"] + "/data", "hostname:", socket.gethostname(), file=sys.stderr)
        raise ValueError({hostile!r} + " https://wheels.corp.example.org/simple " + "long " * 30000)
    """
    home = {"HOME": "/home/qvela", "LOGNAME": "qvela"}
    url = index.url.replace("//", "//me:index-password@")
    Path(user.run(user.script(code, dependencies=["toy"]), "--index", url, **home)["path"], "notes.txt").write_text(
        TOKEN
    )
    packed = user.lab("pack", "--json", **home)
    assert {"tokens and keys", "private addresses", "home folders", "host names"} <= set(packed["removed"])
    assert packed["altered"] == ["case.py"]
    comment, files = Path(packed["comment"]).read_text(), open_archive(Path(packed["path"])).files
    everything = comment + b"".join(files.values()).decode()
    assert re.findall(f"{TOKEN}|qvela|index-password|corp.example|{index.url[7:]}", everything) == []

    assert len(comment) < 65_536
    outside_fences = re.sub(
        r"^(`{3,})\w+\n.*?\n\1$", "", comment.replace("`lab replay`", ""), flags=re.MULTILINE | re.DOTALL
    )
    assert re.findall(r"<script|</pre|@someone|(?<!\\)`", outside_fences) == []
    tags = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(files["index.html"].decode())
    assert ("pre" in tags, "script" in tags) == (True, False)
    shown = user.lab("show", packed["path"]).stdout
    assert "<script>alert(1)" in shown
    assert "\x1b" not in shown + comment + files["index.html"].decode()


def test_a_command_line_is_redacted(user):
    user.write("train.py", "1 / 0")
    command = f"HF_TOKEN={TOKEN} python train.py --db pg://bob:madeUpPw99@db/x --data /home/alice/d -k my-own-words"
    user.run("--python", sys.executable, "--command", command, "--env", "MINE", MINE="my-own-words")
    packed = user.lab("pack", "--json")
    everything = Path(packed["comment"]).read_bytes() + b"".join(open_archive(Path(packed["path"])).files.values())
    assert re.findall(f"{TOKEN}|madeUpPw99|alice|my-own-words", everything.decode()) == []
    assert b"python train.py --db" in everything


def test_a_secret_in_the_name_of_a_script_or_of_a_cell_is_in_no_files_name(user, maintainer):
    script = user.script("import os; assert os.environ['DB_PASSWORD'] == 'x'", name=f"{TOKEN}.py")
    user.lab("matrix", "env:DB_PASSWORD=x,madeUpPassword", "--repro", script)
    packed = user.lab("pack", "--json")
    content = gzip.decompress(Path(packed["path"]).read_bytes()).decode() + Path(packed["comment"]).read_text()
    assert re.findall(f"{TOKEN}|madeUpPassword", content + packed["path"]) == []
    assert len(maintainer.lab("replay", packed["path"], "--trust", "--json")["cells"]) == 2


def test_the_commits_of_a_search_are_known_hashes(user, tmp_path):
    toy = Repository(tmp_path / "toy")
    toy.git("remote", "add", "origin", "git@github.com:toys/toy.git")
    culprit = toy.commit("Plant the bug", BUG)
    bisect(user, "toy", toy.first, "HEAD", "--git", toy.folder)
    packed = user.lab("pack", "--json")
    assert ("random-looking strings" in packed["removed"], packed["to_check"]) == (False, [])
    assert f"https://github.com/toys/toy/commit/{culprit}" in Path(packed["comment"]).read_text()
    assert f"probes/{culprit}/result.json" in open_archive(Path(packed["path"])).files


def test_long_logs_are_cut_to_fit(user, monkeypatch):
    code = "import os; print('first', *(os.urandom(8).hex() for _ in range(50000)), 'last')"
    monkeypatch.setattr(pack, "LARGEST_ARCHIVE", 100_000)
    packed = pack.pack(Path(user.run(user.script(code))["path"]), user.folder)
    assert 30_000 < packed.path.stat().st_size <= 100_000
    assert re.fullmatch(
        rb"first .*left out here.* last\n", open_archive(packed.path).files["run/stdout.log"], re.DOTALL
    )
    assert "1 long log" in packed.manifest.left_out[0]


def test_packing_loses_no_file_of_the_users(user):
    assert "There is no result" in user.lab("pack", "--json")["error"]
    user.run(user.script("pass"))
    notes = user.write("notes.md", "mine")
    assert "would replace notes.md" in user.lab("pack", "-o", "notes.tar.gz", "--json")["error"]
    assert (user.lab("pack", "-o", "case.py").code, notes.read_text()) == (129, "mine")


def repacked(change):
    """The stored archive, with `change` applied to its list of entries."""
    with tarfile.open(STORED / "archive-format-1.tar.gz") as tar:
        entries = [(entry, tar.extractfile(entry).read()) for entry in tar]
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for entry, content in change(entries):
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def with_entry(name, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = kind, "elsewhere"
    return lambda: repacked(lambda entries: [*entries, (entry, b"")])


def with_text(old, new):
    return lambda: repacked(lambda entries: [(entry, content.replace(old, new)) for entry, content in entries])


def whole():
    return (STORED / "archive-format-1.tar.gz").read_bytes()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: whole()[:-5], "cut short"),
        (lambda: whole()[:-8] + bytes(8), "damaged"),
        (lambda: b"", "cut short"),
        (lambda: b"<html>", "not a .tar.gz"),
        (with_text(b"reproduced", b"clean"), "has changed"),
        (lambda: repacked(lambda entries: entries[:-1]), "is missing"),
        (lambda: repacked(lambda entries: entries[1:]), "no readable manifest"),
        (lambda: repacked(lambda entries: [*entries, entries[-1]]), "twice"),
        (with_entry("a/extra.py"), "was added"),
        (with_text(b'"format": 1', b'"format": 2'), "newer gpu-repro-lab"),
        (with_entry("a/../../b"), "points outside"),
        (with_entry("/b"), "points outside"),
        (with_entry("a/b", tarfile.SYMTYPE), "is a link"),
        (with_entry("a/b", tarfile.LNKTYPE), "is a link"),
        (lambda: gzip.compress(bytes(3_000_000)), "unpacks to more than 2 MB"),
        (lambda: archive_bytes("a", {"result.json": b"[]"}, Manifest()), "damaged"),
    ],
)
def test_a_bad_archive_is_refused(tmp_path, monkeypatch, make, words):
    monkeypatch.setattr(archive, "LARGEST_UNPACKED", 2_000_000)
    (tmp_path / "bad.tar.gz").write_bytes(make())
    with pytest.raises(LabError, match=re.escape(words)):
        open_archive(tmp_path / "bad.tar.gz")
    assert os.listdir(tmp_path) == ["bad.tar.gz"]


@pytest.mark.parametrize(
    ("pins", "words"),
    [
        ("toy @ file:///etc\n", "does not hold"),
        ("toy==1.0 \\\n    --index-url=http://127.0.0.1:1\n", "more in it than"),
    ],
)
def test_an_archives_pins_cannot_name_a_file_or_steer_the_installer(user, index, pins, words):
    files = {
        name: Path(user.run(user.script("pass"))["path"], name).read_bytes() for name in ("result.json", "case.py")
    }
    (user.folder / "a.tgz").write_bytes(archive_bytes("a", {**files, "requirements.txt": pins.encode()}, Manifest()))
    assert words in user.lab("replay", "a.tgz", "--trust", "--json").stdout
    assert index.requests == []


def test_an_archive_of_format_1_still_opens(user):
    shown = user.lab("show", STORED / "archive-format-1.tar.gz", "--json")
    stored = json.loads((STORED / "bisect-format-1/result.json").read_text())
    assert (shown["answer"], shown["pin"]) == (stored["answer"], stored["pin"])
    assert "probes/1.16.0/run/stderr.log" in open_archive(STORED / "archive-format-1.tar.gz").files


def test_a_run_that_lacked_a_gpu_can_be_replayed_on_one(gpu_user, index):
    index.add("toy", "1.0")
    script = gpu_user.script("import toy", lab="gpus = 1")
    assert gpu_user.run(script, "--with", "toy==1.0", "--device", "cpu")["verdict"] == "untestable"
    replayed = gpu_user.lab(
        "replay", gpu_user.lab("pack", "--json")["path"], "--trust", "--sanitizer", "none", "--json"
    )
    assert (replayed["verdict"], replayed["agrees"]) == ("clean", False)
    assert "evidence: none there, gpu here" in replayed["differences"]


def test_a_comment_opens_with_the_finding_and_the_versions_and_is_short(user, index):
    index.add("toy", "1.0", "def work(depth): return work(depth - 1) + 1 if depth else [][0]")
    others = [f"other{number}" for number in range(30)]
    for name in others:
        index.add(name, "1.0")
    index.add("trainer", "1.0", "from toy import work", requires=["toy", *others])
    code = """
        import sys, trainer
        for number in range(9):
            sys.modules["_lab_guest.reporting"].unchecked(f"Kernel {number} did not run.")
        print("a line of the log\\n" * 500, file=sys.stderr)
        trainer.work(2)
    """
    user.run(user.script(code, dependencies=["trainer"]))
    comment = Path(user.lab("pack", "--json")["comment"]).read_text()
    finding, _, versions, *rest = comment.splitlines()
    assert finding == "**reproduced:** IndexError: list index out of range"
    assert versions.startswith("- packages: toy 1.0, trainer 1.0, Python 3.")
    assert [line for line in rest if line.startswith("- unchecked")] == [
        "- unchecked: Kernel 0 did not run.",
        "- unchecked: Kernel 1 did not run. (The archive has more.)",
    ]
    assert {"IndexError: list index out of range", "trainer.work(2)"} <= set(rest)
    assert len(rest) < 60

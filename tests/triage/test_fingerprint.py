"""Versions from a stack, against real archives on a local index."""

import io
import os
import random
import tarfile

import pytest

from lab.backends.gc import _cached
from lab.support.errors import MachineFault
from lab.support.progress import Progress
from lab.triage.report import with_fingerprints
from tests.triage.reading import SITE, read


def source(blank_lines, function="launch", call="kernel(q, k)"):
    return "raise SystemExit('never run')\n" + "\n" * blank_lines + f"def {function}(q, k):\n    {call}\n"


def report(words="", file="demo/ops.py", function="launch"):
    return f'{words}\nFile "{SITE}/{file}", line 5, in {function}\n    kernel(q, k)\nKeyError: 1\n'


def fingerprint(text):
    return with_fingerprints(read(text), Progress()).as_json()


@pytest.fixture(autouse=True)
def releases(user, index, monkeypatch):
    monkeypatch.setattr(os, "environ", user.variables)
    texts = {
        "1.0": source(1),
        "1.1": source(2),
        "1.2": source(2),
        "1.3": source(2, "start"),
        "1.4": source(2, call="go()"),
    }
    for version, text in texts.items():
        index.add("demo", f"{version}.0", files={"demo/ops.py": text})


def test_line_function_and_source_must_all_fit():
    found = fingerprint(report())
    assert found["fingerprints"]["demo"] == {"candidates": ("1.1.0", "1.2.0"), "misfits": (), "unchecked": ()}
    assert "demo" not in found["packages"]


def test_a_single_candidate_fills_the_gap():
    assert fingerprint(report(function="start"))["packages"] == {"demo": "1.3.0"}


def test_a_stated_version_that_fits_is_the_only_one_fetched(index):
    assert fingerprint(report("demo==1.2.0"))["fingerprints"]["demo"]["candidates"] == ("1.2.0",)
    assert [path for path in index.requests if "files" in path] == ["/files/demo-1.2.0-py3-none-any.whl"]


def test_a_stated_version_that_does_not_fit_gets_a_warning(user):
    user.write("report.txt", report("demo==1.0.0"))
    shown = user.lab("triage", "report.txt", "--fingerprint").stdout
    assert "demo 1.1.0 or 1.2.0" in shown
    assert "the report states demo 1.0.0, which does not fit" in shown


def test_what_was_fetched_is_kept_until_collected(index):
    first = fingerprint(report())
    index.requests.clear()
    assert (fingerprint(report()), index.requests) == (first, [])
    assert all(remove() for _, _, remove in list(_cached()))
    assert fingerprint(report()) == first
    assert len(index.requests) == 6


def test_a_release_that_cannot_be_read_is_no_misfit(index):
    index.files["demo-1.0.0-py3-none-any.whl"] = b"not a zip"
    found = fingerprint(report("demo==1.0.0"))["fingerprints"]["demo"]
    assert (found["misfits"], found["unchecked"]) == ((), ("demo-1.0.0-py3-none-any.whl is damaged",))


def test_a_refusing_index_is_a_fault_and_is_not_remembered(index):
    index.before_answer = lambda path: 401 if "files" in path else None
    with pytest.raises(MachineFault, match="HTTP 401"):
        fingerprint(report())
    index.before_answer = lambda path: None
    assert fingerprint(report())["fingerprints"]["demo"]["candidates"] == ("1.1.0", "1.2.0")


def test_a_package_that_is_not_published_says_so():
    found = fingerprint(report(file="ours/ops.py"))["fingerprints"]["ours"]
    assert (found["candidates"], found["unchecked"]) == ((), ("the index has no ours",))


def test_a_source_archive_will_do_and_markdown_may_have_eaten_the_name(index):
    content, text = io.BytesIO(), source(2, "__call__").encode()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        entry = tarfile.TarInfo("built-2.0/src/built/__init__.py")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    index._publish("built", "built-2.0.tar.gz", content.getvalue(), None, False)
    assert fingerprint(report(file="built/init.py", function="call"))["packages"] == {"built": "2.0"}


def test_the_stack_picks_among_stated_versions_of_a_split_package(index):
    for version, blank_lines in (("0.4.0", 2), ("0.4.1", 3)):
        index.add("fla-core", version, files={"fla/ops/a.py": source(blank_lines)})
    found = fingerprint(report("fla: 0.4.0 / 0.4.1\nfla-core: 0.4.0 / 0.4.1", "fla/ops/a.py"))
    assert (found["packages"]["fla-core"], found["fingerprints"]["fla-core"]["misfits"]) == ("0.4.0", ("0.4.1",))


def test_only_a_little_of_a_large_wheel_is_fetched(index):
    filler = random.Random(0).randbytes(5_000_000)
    index.add("large", "1.0", files={"large/a.so": filler, "large/ops.py": source(2), "large/b.so": filler})
    index.ranges = True
    assert fingerprint(report(file="large/ops.py"))["packages"] == {"large": "1.0"}
    assert index.bytes_sent < 1_000_000


@pytest.mark.parametrize("where", ["address", "variables", "netrc"])
def test_an_index_with_credentials_is_read_and_they_are_not_cached(user, index, where):
    index.login = "me:index-password"
    named = {"UV_INDEX": f"own={index.url}", "UV_INDEX_OWN_USERNAME": "me", "UV_INDEX_OWN_PASSWORD": "index-password"}
    variables = {
        "address": {"UV_DEFAULT_INDEX": index.url.replace("//", "//me:index-password@")},
        "variables": named,
        "netrc": {"NETRC": str(user.write("netrc", "machine 127.0.0.1 login me password index-password"))},
    }[where]
    answer = user.lab("triage", user.write("report.txt", report()), "--fingerprint", "--json", **variables)
    assert answer["fingerprints"]["demo"]["candidates"] == ["1.1.0", "1.2.0"]
    cached = [file.read_text() for file in (user.folder.parent / "cache").rglob("*") if file.is_file()]
    assert cached
    assert "index-password" not in "".join(cached)


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_an_index_that_is_a_folder_is_read(user, index, scheme):
    user.write("simple/demo/index.html", "".join(f'<a href="../../{name}">{name}</a>' for name in index.files))
    for name, content in index.files.items():
        (user.folder / name).write_bytes(content)
    user.variables["UV_DEFAULT_INDEX"] = f"{scheme}{user.folder}/simple"
    assert fingerprint(report())["fingerprints"]["demo"]["candidates"] == ("1.1.0", "1.2.0")
    assert index.requests == []

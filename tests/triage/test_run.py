"""From a report, or its address, to a verdict and a reply."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.triage.reading import stack

pytestmark = pytest.mark.slow

ISSUE = "/some/where/issues/7"
CODE = "import peft\nopen('ran', 'w').close()\npeft.go()"
REPORT = f"```python\n{CODE}\n```\n" + stack("KeyError: 'lost @all'", "peft/__init__.py")
BROKEN, MENDED = "def go():\n    raise KeyError('lost @all')", "def go():\n    pass"


@pytest.fixture
def github(user):
    """A server with one issue of 101 comments. The last has the script."""
    post = {"user": {"login": "someone"}, "created_at": "2024-02-10T08:00:00Z"}
    issue = {**post, "title": "go() fails", "body": "See below.\r\n```\r\nan open block", "comments": 101}
    answers = {
        "": issue,
        "/comments?per_page=100&page=1": [{**post, "user": None, "body": None}] * 100,
        "/comments?per_page=100&page=2": [{**post, "created_at": "2024-05-01T08:00:00Z", "body": REPORT}],
    }
    tokens = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            tokens.append(self.headers["Authorization"])
            answer = answers.get(self.path.removeprefix("/repos/some/where/issues/7"))
            self.send_response(403 if self.path.endswith("/9") else 404 if answer is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        user.variables["GITHUB_API_URL"] = f"http://127.0.0.1:{server.server_port}"
        yield tokens
        server.shutdown()


def test_an_issues_address_ends_in_a_reply_that_names_the_fix(user, index, github):
    for month, code in enumerate((BROKEN, BROKEN, BROKEN, MENDED, MENDED), 1):
        index.add("peft", f"0.{month}.0", code, day=f"2024-0{month}-01")
    answer = user.lab(
        "triage",
        f"{user.variables['GITHUB_API_URL']}{ISSUE}#issuecomment-1",
        "--run",
        "--trust",
        "--json",
        GH_TOKEN="a-token-of-ours",
    )
    assert (answer.code, answer["date"], answer["run"]["packages"]) == (1, "2024-02-10", {"peft": "0.2.0"})
    assert "Fixed between peft 0.3.0 and 0.4.0. Install peft==0.4.0." in answer["reply"]
    assert "@all" not in answer["reply"]
    assert "    peft.go()\n" in answer.stderr
    assert set(github) == {"Bearer a-token-of-ours"}


@pytest.mark.parametrize(
    ("address", "code", "words"),
    [
        (f"{ISSUE}0", 129, "GitHub has no some/where/issues/70"),
        (ISSUE.replace("7", "9"), 128, "limit on requests"),
        ("/some/where", 129, "only GitHub's issues"),
    ],
)
def test_an_address_that_gives_no_issue_says_why(user, github, address, code, words):
    answer = user.lab("new", "case.py", "--from", user.variables["GITHUB_API_URL"] + address)
    assert (answer.code, words in answer.stderr, (user.folder / "case.py").exists()) == (code, True, False)


def test_without_docker_or_trust_nothing_runs(user, index):
    index.add("peft", "0.1.0", BROKEN)
    user.write("report.txt", REPORT)
    answer = user.lab("triage", "report.txt", "--run", DOCKER_HOST=f"unix://{user.folder}/no.sock")
    assert (answer.code, "pass --trust" in answer.stderr, "peft.go()" in answer.stderr) == (128, True, True)
    assert user.lab("triage", "report.txt", "--run", "--backend", "venv").code == 128
    assert user.lab("triage", "report.txt", "--trust").code == 129
    assert not (user.folder / "ran").exists()


def test_the_reply_says_when_no_release_fixes_it_and_what_is_missing(user, index):
    index.add("peft", "0.1.0", BROKEN)
    user.write("report.txt", REPORT)
    assert (
        "No release fixes it yet: peft 0.1.0 is the newest."
        in user.lab("triage", "report.txt", "--run", "--trust").stdout
    )
    user.write("words.txt", "It hangs in the second step.")
    answer = user.lab("triage", "words.txt", "--run", "--json")
    assert (answer.code, answer["run"], "- a script that shows it" in answer["reply"]) == (125, None, True)


def test_a_draft_without_a_date_resolves_as_of_its_newest_pin(user, index):
    index.add("peft", "0.1.0", BROKEN, day="2024-02-01", requires=["einops"])
    index.add("einops", "1.0", day="2024-01-01")
    index.add("einops", "2.0", day="2024-06-01")
    user.write("report.txt", f"peft 0.1.0\n{REPORT}")
    user.lab("new", "undated.py", "--from", "report.txt")
    user.lab("new", "dated.py", "--from", "report.txt", "--date", "2024-07-01")
    assert [user.run(name)["packages"]["einops"] for name in ("undated.py", "dated.py")] == ["1.0", "2.0"]


def test_wrong_numbers_that_are_only_printed_are_never_clean(user, index):
    index.add("peft", "0.1.0", MENDED)
    user.write("report.txt", "The results are wrong.\n```\nimport peft\nprint(peft.go())\n```")
    user.lab("new", "case.py", "--from", "report.txt")
    answer = user.run("case.py", "--with", "peft==0.1.0")
    assert (answer["verdict"], "assert_close" in answer["reason"]) == ("untestable", True)
    script = user.folder / "case.py"
    script.write_text(script.read_text() + "assert abs(1 - 3) < 0.1\n")
    assert user.run("case.py")["verdict"] == "reproduced"

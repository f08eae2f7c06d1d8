"""The benchmark that holds the virtual GPU against a card. No card has run it, so that half is made up here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from lab.failures.sanitizer import read_sanitizer_log
from tests.run.test_gpu_passes import LOGS, add_sanitizer

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return __import__("agreement_report")


def result(verdict="reproduced", evidence="sanitizer", tool="memcheck", **changes):
    finding = read_sanitizer_log((LOGS / "05-triton-out-of-bounds.log").read_text()).finding
    failure = {**finding.model_dump(mode="json"), **changes} if verdict == "reproduced" else None
    return {
        "verdict": verdict,
        "reason": "why",
        "evidence": evidence,
        "failure": failure,
        "passes": [{"sanitizer": tool}],
    }


def called_at(line):
    return {"evidence": "gpu", "frames": [{"file": "/a/cases.py", "line": line, "function": "overrun"}]}


@pytest.mark.parametrize(
    ("card", "virtual", "status", "words", "code"),
    [
        (result(), result(kernel_line="/elsewhere/repro.py:14"), "agree", "illegal-address at repro.py:14", 0),
        (result(), result("clean"), "differ", "verdict: reproduced on the card, clean virtual", 1),
        (result(), result(kind="race"), "differ", "kind: illegal-address on the card, race virtual", 1),
        (result(), result(kernel_line="repro.py:15"), "differ", "line: repro.py:14 on the card, repro.py:15", 1),
        (result(**called_at(3), kernel_line=None), result(**called_at(3)), "agree", "cases.py:3", 0),
        (result(**called_at(3)), result(**called_at(4)), "differ", "line: cases.py:3 on the card", 1),
        (result("clean"), result("clean"), "both wrong", "illegal-address was planted", 1),
        (result("untestable"), result("untestable"), "not compared", "on the card: why", 125),
        (result(), {"error": "no disk"}, "not compared", "on the virtual GPU: no disk", 125),
        (result(tool=None), result(), "not compared", "the sanitizer did not run", 125),
    ],
)
def test_the_comparison_says_what_differs(report, card, virtual, status, words, code):
    found, said = report.compare(report.Case("overrun", "illegal-address"), card, virtual)
    assert (found, report.exit_code(["agree", found])) == (status, code)
    assert words in said


def benchmark(user, *arguments):
    command = [sys.executable, BENCHMARKS / "agreement.py", "--backend", "current", *arguments]
    return subprocess.run(command, cwd=user.folder, env=user.variables, capture_output=True, text=True)


@pytest.mark.slow
def test_without_a_card_it_says_so(user):
    done = benchmark(user)
    assert done.returncode == 125
    assert "no GPU" in done.stdout


@pytest.mark.slow
@pytest.mark.long
def test_the_cards_half_runs_under_the_sanitizer_and_keeps_its_logs(gpu_user, tmp_path):
    add_sanitizer(gpu_user, "05")
    # In this Python, torch and Triton do nothing.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    modules = "import sys, unittest.mock\nfor name in ('torch', 'triton', 'triton.language'): sys.modules[name] = "
    (packages / "torch.py").write_text(modules + "unittest.mock.MagicMock()")
    benchmark(gpu_user, "gather_index-planted", "--python", tmp_path / "venv/bin/python", "--output", tmp_path)
    card = json.loads((tmp_path / "card/bad_gather_index-planted.json").read_text())
    assert (card["verdict"], card["evidence"], card["backend"]) == ("reproduced", "sanitizer", "current")
    (log,) = Path(card["path"]).glob("sanitizer/sanitizer.*.log")
    assert log.is_relative_to(tmp_path / "card")

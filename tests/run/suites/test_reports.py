"""What a suite's run leaves for a CI system."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.run.suites.conftest import KERNELS
from tests.run.suites.test_outcomes import MIXED
from tests.user import need

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[3] / "docs"


def file_of(result, name):
    return Path(result["path"], name).read_text()


def test_junit_fails_only_what_counts(run_suite):
    (suite,) = ElementTree.fromstring(file_of(run_suite(MIXED, findings_only=True), "junit.xml"))
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["10", "4", "1", "2"]
    cases = {case.get("name"): case for case in suite}
    assert cases["test_rope[60-8]"].get("classname") == "test_ops"
    assert cases["test_rope[60-8]"].find("failure").get("message") == "rope overruns `x`"
    assert cases["test_unknown"].find("error").get("message").startswith("Not checked: ")


def test_junit_is_not_green_when_nothing_was_checked(run_suite):
    result = run_suite("from kernels import *\ndef test_one(): launch_unknown()")
    assert ElementTree.fromstring(file_of(result, "junit.xml"))[0].get("errors") == "1"


def test_each_test_of_a_finding_has_its_own_reason(run_suite):
    tests = """
        import kernels, pytest
        @pytest.mark.parametrize("index", [5, -1])
        def test_one(index): kernels.reporting.found("device-assert", f"index {index} is out of range", kernel="gather")
    """
    result = run_suite(tests)
    assert len(result["findings"]) == 1
    assert [case["reason"] for case in result["cases"].values()] == [f"index {n} is out of range" for n in (5, -1)]


def test_sarif_points_at_the_kernels_line_in_the_repository(user, run_suite):
    (user.folder.parent / ".git").mkdir()
    (run,) = json.loads(file_of(run_suite(MIXED), "findings.sarif"))["runs"]
    places = [result["locations"][0]["physicalLocation"] for result in run["results"]]
    region = {"startLine": 3, "endLine": 3, "startColumn": 1}
    assert places == [{"artifactLocation": {"uri": "work/kernels.py"}, "region": region}] * 2
    assert {"fullDescription", "help"} < run["tool"]["driver"]["rules"][0].keys()
    assert len({result["partialFingerprints"]["primaryLocationLineHash"] for result in run["results"]}) == 2
    (other,) = json.loads(file_of(run_suite(MIXED, command="python -m pytest"), "findings.sarif"))["runs"]
    assert run["automationDetails"]["id"] != other["automationDetails"]["id"]
    assert "all 3 with D=60; none with D=64" in run["results"][0]["message"]["text"]


def test_a_tests_words_stay_text_and_its_secrets_stay_hidden(run_suite):
    tests = """
        import os, pytest
        @pytest.mark.parametrize("text", ["<img> @someone ]]>"])
        def test_odd(text): raise ValueError("\\x1b[31m\\0<b> " + os.environ["MY_TOKEN"])
    """
    result = run_suite(tests, env=["MY_TOKEN=s3cr&t-value"])
    assert len(ElementTree.fromstring(file_of(result, "junit.xml"))[0]) == 1
    assert not re.search("<img|<b>|@someone", file_of(result, "summary.md"))
    assert not any("t-value" in file_of(result, name) for name in ("junit.xml", "summary.md", "tests.json"))


@pytest.mark.slow
def test_the_command_counts_as_it_goes_and_writes_the_job_summary(user):
    user.write("kernels.py", KERNELS)
    user.write("test_ops.py", MIXED + "\n    def test_long(): __import__('time').sleep(2)")
    summary = user.write("summary.md", "An earlier step.\n")
    arguments = ["run", "--command", "python -m pytest -q", "--python", sys.executable, "--findings-only"]
    answer = user.lab(*arguments, GITHUB_STEP_SUMMARY=str(summary))
    assert answer.code == 1
    assert "of 11 tests" in answer.stderr
    assert "test_rope: all 3 with D=60; none with D=64" in answer.stdout
    assert summary.read_text().startswith("An earlier step.\n## gpu-repro-lab: reproduced\n")
    assert "### illegal-address in gate" in summary.read_text()


def test_the_workflow_in_the_docs_passes_actionlint(tmp_path):
    need(shutil.which("actionlint"), "actionlint")
    (workflow,) = re.findall(r"```yaml\n(.*?)```", (DOCS / "test-suites.md").read_text(), re.S)
    (tmp_path / "gate.yml").write_text(workflow)
    linted = subprocess.run(["actionlint", tmp_path / "gate.yml"], capture_output=True, text=True, check=False)
    assert (linted.returncode, linted.stdout) == (0, "")
    assert len(workflow.splitlines()) <= 10

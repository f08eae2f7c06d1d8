"""A suite's result in the forms that CI systems read: JUnit XML, SARIF and Markdown."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from lab.failures.failure import Finding
from lab.failures.sameness import stable_name
from lab.model.accepted import line_for_unchecked
from lab.results.markdown import fenced, markdown_text
from lab.results.record import Result
from lab.results.suites import CaseResult
from lab.results.summary import plain
from lab.support.cache import content_key

SUMMARY_FILE = "summary.md"
# GitHub refuses a job summary of over 1 MiB.
MOST_IN_SUMMARY = 50
LONGEST_MESSAGE = 2_000

_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def reports_of(result: Result, cases: Sequence[CaseResult], folder: Path) -> dict[str, str]:
    """Return each report under its file name. `folder` is the one that the suite ran in."""
    unchecked = [line_for_unchecked(case.id) for case in cases if case.outcome == "untestable"]
    lines = dict.fromkeys([*map(stable_name, result.findings), *unchecked])
    to_accept = {"findings.txt": "".join(f"{line}\n" for line in lines)}
    if not result.tests:
        return to_accept if lines or result.request.accepted else {}
    return {
        **to_accept,
        "tests.json": json.dumps([case.model_dump() for case in cases], indent=1) + "\n",
        "junit.xml": _junit(result, cases),
        "findings.sarif": json.dumps(_sarif(result, folder), indent=2) + "\n",
        SUMMARY_FILE: _summary(result),
    }


# JUnit


def _junit(result: Result, cases: Sequence[CaseResult]) -> str:
    suite = ElementTree.Element("testsuite", name="gpu-repro-lab", timestamp=result.created.isoformat())
    suite.extend(map(_testcase, cases))
    if result.verdict != "clean" and not any(case.counts for case in cases):
        # Otherwise a run that has failed outside its tests would look green.
        whole = ElementTree.SubElement(suite, "testcase", classname="gpu-repro-lab", name="the run as a whole")
        ElementTree.SubElement(whole, "error", message=_xml_text(result.reason), type=result.verdict)
    tags = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in tags.items()}
    suite.set("time", f"{sum(case.seconds for case in cases):.3f}")
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _testcase(case: CaseResult) -> ElementTree.Element:
    path, bracket, parameters = _xml_text(case.id).partition("[")
    classname, _, name = path.replace(".py::", "::").rpartition("::" if "::" in path or "/" in path else ".")
    classname = re.sub("/|::", ".", classname)
    element = ElementTree.Element("testcase", classname=classname, name=name + bracket + parameters)
    element.set("time", f"{case.seconds:.3f}")
    if case.outcome != "passed":
        preface = {"untestable": "Not checked: ", "failed": "" if case.counts else "Failed, which does not count: "}
        tag = "skipped" if not case.counts else "error" if case.outcome == "untestable" else "failure"
        child = ElementTree.SubElement(element, tag, type=case.kind or case.outcome)
        child.set("message", _xml_text(preface.get(case.outcome, "") + case.reason))
        child.text = _xml_text(case.detail)
    return element


def _xml_text(text: str) -> str:
    return _NOT_IN_XML.sub("", plain(text))


# SARIF


def _sarif(result: Result, folder: Path) -> dict[str, Any]:
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    kinds = dict.fromkeys(finding.kind for finding in result.findings)
    run = {
        # GitHub refuses an upload in which two runs have one category, which is the part before the last slash.
        "automationDetails": {"id": f"gpu-repro-lab/{content_key(result.request.command or result.repro)}/"},
        "tool": {"driver": {"name": "gpu-repro-lab", "version": result.lab_version, "rules": list(map(_rule, kinds))}},
        "invocations": [{"executionSuccessful": result.verdict != "untestable"}],
        "results": [_sarif_result(finding, root, folder) for finding in result.findings],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _rule(kind: str) -> dict[str, Any]:
    return {
        "id": kind,
        "shortDescription": {"text": f"A GPU fault: {kind}"},
        "fullDescription": {"text": f"A test made a call that fails on a GPU, with a fault of the kind {kind}."},
        "help": {"text": "The message names the tests. To accept it, give its line of findings.txt to --accept."},
    }


def _sarif_result(finding: Finding, root: Path, folder: Path) -> dict[str, Any]:
    file, line = _place_in_repository(finding, root, folder)
    region = {"startLine": line, "endLine": line, "startColumn": 1}
    location = {"artifactLocation": {"uri": quote(file)}, "region": region}
    return {
        "ruleId": finding.kind,
        "level": "note" if finding.accepted else "error",
        "message": {"text": "\n".join([plain(finding.message[:LONGEST_MESSAGE]), *_about_its_tests(finding)])},
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": {"primaryLocationLineHash": content_key(stable_name(finding))},
    }


def _place_in_repository(finding: Finding, root: Path, folder: Path) -> tuple[str, int]:
    """Locate a finding at its kernel's line, or else at the innermost frame that lies in the repository."""
    file, _, line = (finding.kernel_line or "").rpartition(":")
    places = [(file, int(line))] if line.isdigit() else []
    places += [(frame.file, frame.line or 1) for frame in reversed(finding.frames)]
    places += [(test.partition("::")[0], 1) for test in finding.tests[:1]]
    for file, number in places:
        if found := _source_of(file, root, folder):
            return found.relative_to(root).as_posix(), number
    return places[0] if places else (".", 1)


def _source_of(file: str, root: Path, folder: Path) -> Path | None:
    """A package that was installed from the repository runs from a copy of its source."""
    _, installed, inside = file.rpartition("-packages/")
    parents = (root, *sorted(root.iterdir())) if installed else (folder,)
    candidates = ((parent / inside).resolve() for parent in parents)
    return next((path for path in candidates if path.is_file() and path.is_relative_to(root)), None)


# Markdown


def _summary(result: Result) -> str:
    parts = [f"## gpu-repro-lab: {result.verdict}", markdown_text(result.reason), f"Tests: {result.tests}."]
    for finding in result.findings[:MOST_IN_SUMMARY]:
        place = f" in {markdown_text(finding.kernel)}" if finding.kernel else ""
        parts.append(f"### {finding.kind}{place}{' (accepted)' if finding.accepted else ''}")
        parts += [fenced(finding.message[:LONGEST_MESSAGE]), _bullets(_about_its_tests(finding))]
    others = [" ".join([f"{each.headline}.", *_about_its_tests(each)]) for each in result.other_failures]
    for title, lines in (("Other failures", others), ("Unchecked", result.unchecked), ("Notes", result.notes)):
        parts += [f"### {title}", _bullets(lines[:MOST_IN_SUMMARY])] if lines else []
    if max(len(result.findings), len(others), len(result.notes)) > MOST_IN_SUMMARY:
        parts.append(f"Each list here stops at {MOST_IN_SUMMARY} entries, and result.json has the rest.")
    return "\n\n".join(filter(None, parts)) + "\n"


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {markdown_text(line[:LONGEST_MESSAGE])}" for line in lines)


def _about_its_tests(finding: Finding) -> list[str]:
    return [*([f"In {finding.some_tests}."] if finding.tests else []), *finding.parameters]

"""Runs cases inside the lab, and prints what became of each. `../answers.py` says how a case states its answer."""

import contextlib
import importlib
import json
import os
import re
import sys
import time
import traceback
from pathlib import Path

import torch

EVENTS = Path(json.loads(os.environ["LAB_SETTINGS"])["output"], "events.jsonl")
outcomes = {}
same = torch.testing.assert_close


def sent(kind):
    """A result names only the first of some events, so they are read from what this process has sent."""
    events = [json.loads(line) for line in EVENTS.read_text().splitlines() if f'"type": "{kind}"' in line]
    return [event["event"] for event in events if event["pid"] == os.getpid()]


def reported_gaps():
    return [event["reason"] for event in sent("Unsupported")]


def silent_outcomes():
    """Races, results that differ between configurations, and what could not be decided. None stops the script."""
    findings = [
        {"answer": each["kind"], "message": each["message"], "frames": each["frames"]} for each in sent("Found")
    ]
    return findings, [{"answer": "undecided", "message": each["reason"]} for each in sent("WorkNotDone")]


def record(name, function):
    torch.manual_seed(0)
    outcome, started, earlier_gaps = {"answer": "ok", "message": "", "lines": []}, time.monotonic(), reported_gaps()
    # Setting any default device, even the CPU, turns off some of torch's fast paths.
    is_on_cpu = function.__globals__.get("DEFAULT_DEVICE") == "cpu"
    file, (findings, undecided) = function.__code__.co_filename, silent_outcomes()
    try:
        with contextlib.nullcontext() if is_on_cpu else torch.device("cuda"):
            function()
    except Exception as error:
        kind, message = re.fullmatch(r"(?:\[([\w-]+)\] )?(.*)", str(error), re.DOTALL).groups()
        answers = {"CheckerFinding": kind, "UnsupportedCall": "unsupported"}
        outcome = {
            "answer": answers.get(type(error).__name__, type(error).__name__),
            "message": message,
            "lines": [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file],
        }
    else:
        all_findings, all_undecided = silent_outcomes()
        for finding in all_findings[len(findings) :][:1]:
            outcome = {**finding, "lines": [frame["line"] for frame in finding.pop("frames") if frame["file"] == file]}
        for doubt in all_undecided[len(undecided) :]:
            if outcome["answer"] == "ok" and "cannot tell whether they touch" in doubt["message"]:
                outcome = {**doubt, "lines": list(map(int, re.findall(r"\.py:(\d+)", doubt["message"])))}
    # Otherwise the next case could race with this one's streams.
    if torch.cuda.is_initialized():
        with contextlib.suppress(RuntimeError):
            torch.cuda.synchronize()
    gaps = reported_gaps()[len(earlier_gaps) :]
    # A gap in CUDA's own libraries reaches the script as an error of torch.
    if gaps and outcome["answer"] in ("RuntimeError", "AcceleratorError"):
        outcome |= {"answer": "unsupported", "message": gaps[0]}
    outcomes[name] = {**outcome, "gaps": gaps, "seconds": round(time.monotonic() - started, 2)}


def case(function):
    record(f"{function.__module__}.{function.__name__}", function)


def case_if(is_possible, reason):
    """For a case that needs a certain release, card or machine."""

    def skip(function):
        outcomes[f"{function.__module__}.{function.__name__}"] = {"answer": "skipped", "message": reason}

    return case if is_possible else skip


def release_of(package):
    return tuple(map(int, importlib.import_module(package).__version__.split(".")[:2]))


def without_values(*shape, dtype=torch.bfloat16):
    """What is computed from a huge tensor has no values either."""
    return torch.empty(2**28, dtype=torch.bfloat16)[:1].to(dtype).expand(shape).clone()


def has_values(tensor):
    from _lab_guest.device.tensors import has_values

    return has_values(tensor)


def run(modules):
    """Importing a module runs its cases. One write keeps the lines of several ranks apart."""
    for module in modules:
        importlib.import_module(module)
    sys.stdout.flush()
    os.write(1, f"\noutcomes: {json.dumps(outcomes)}\n".encode())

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
bytes_read = 0
same = torch.testing.assert_close


def new_events():
    """What this process has sent since the last call. A result names only the first gap, and no case."""
    global bytes_read
    with EVENTS.open("rb") as file:
        file.seek(bytes_read)
        lines = [line for line in file if line.endswith(b"\n")]
    bytes_read += sum(map(len, lines))
    return [event for event in map(json.loads, lines) if event["pid"] == os.getpid()]


def silent_outcome(events, file):
    """The first race, or difference between tuned configurations. Neither stops the script."""
    for event in events:
        content = event["event"]
        if event["type"] == "Found" and (content["kind"] == "race" or "may pick either" in content["message"]):
            lines = [frame["line"] for frame in content["frames"] if frame["file"] == file]
            return {"answer": content["kind"], "message": content["message"], "lines": lines}
        if event["type"] == "WorkNotDone" and "cannot tell whether" in content["reason"]:
            lines = list(map(int, re.findall(r"\.py:(\d+)", content["reason"])))
            return {"answer": "undecided", "message": content["reason"], "lines": lines}
    return None


def record(name, function):
    torch.manual_seed(0)
    outcome, started, file = None, time.monotonic(), function.__code__.co_filename
    new_events()
    # Setting any default device, even the CPU, turns off some of torch's fast paths.
    is_on_cpu = function.__globals__.get("DEFAULT_DEVICE") == "cpu"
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
    # Otherwise the next case could race with this one's streams.
    if torch.cuda.is_initialized():
        with contextlib.suppress(RuntimeError):
            torch.cuda.synchronize()
    events = new_events()
    outcome = outcome or silent_outcome(events, file) or {"answer": "ok", "message": "", "lines": []}
    gaps = [event["event"]["reason"] for event in events if event["type"] == "Unsupported"]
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

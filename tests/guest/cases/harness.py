"""Runs cases inside the lab, and prints what became of each. `../answers.py` says how a case states its answer."""

import importlib
import json
import re
import sys
import time
import traceback

import torch

outcomes = {}
same = torch.testing.assert_close


def record(name, function):
    torch.manual_seed(0)
    outcome, started = {"answer": "ok", "message": "", "lines": []}, time.monotonic()
    try:
        with torch.device("cuda"):
            function()
    except Exception as error:
        file = function.__code__.co_filename
        kind, message = re.fullmatch(r"(?:\[([\w-]+)\] )?(.*)", str(error), re.DOTALL).groups()
        answers = {"CheckerFinding": kind, "UnsupportedCall": "unsupported"}
        outcome = {
            "answer": answers.get(type(error).__name__, type(error).__name__),
            "message": message,
            "lines": [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file],
        }
    outcomes[name] = {**outcome, "seconds": round(time.monotonic() - started, 2)}


def case(function):
    record(f"{function.__module__}.{function.__name__}", function)


def case_if(is_possible, reason):
    """For a case that needs a newer torch or Triton."""

    def skip(function):
        outcomes[f"{function.__module__}.{function.__name__}"] = {"answer": "skipped", "message": reason}

    return case if is_possible else skip


def release_of(package):
    return tuple(map(int, importlib.import_module(package).__version__.split(".")[:2]))


def without_values(*shape, dtype=torch.bfloat16):
    """What is computed from a huge tensor has no values either."""
    return torch.empty(2**28, dtype=torch.bfloat16)[:1].to(dtype).expand(shape).clone()


if __name__ == "__main__":
    sys.modules["harness"] = sys.modules["__main__"]
    for module in sys.argv[1:]:
        importlib.import_module(module)
    print(f"outcomes: {json.dumps(outcomes)}")

"""Runs each script of the folder SCRIPTS as one test, so that they share one start of torch."""

import os
import runpy
import sys
from pathlib import Path

import pytest
import torch
import triton.testing

SCRIPTS = sorted(Path(os.environ["SCRIPTS"]).resolve().glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_script(script, monkeypatch):
    # A plot of timings launches each kernel hundreds of times at its largest sizes, and checks nothing.
    monkeypatch.setattr(triton.testing.Mark, "run", lambda *args, **kwargs: None)
    monkeypatch.setattr(sys, "argv", [str(script)])
    torch.manual_seed(0)
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        torch.set_default_device(None)
        torch.set_default_dtype(torch.float32)

"""Python imports this at start-up, which attaches the guest to every process that the script starts."""

import importlib.machinery
import importlib.util
import os
import sys

from _lab_guest.process.attach import attach


def run_hidden_sitecustomize() -> None:
    """The environment may have a sitecustomize of its own, which this file stands in front of."""
    here = os.path.dirname(os.path.abspath(__file__))
    elsewhere = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


attach()
run_hidden_sitecustomize()

"""Runs the `main` of a program in CUDA C++. It lies in a library, so that the checks, which need Python, can load."""

from __future__ import annotations

import ctypes
import importlib
import os
from contextlib import suppress

from ..reporting import CheckerFinding, UnsupportedCall
from .gpus import wait_for_the_gpu


def run_program(library: str, arguments: list[str]) -> int:
    importlib.import_module("torch").cuda.init()
    words = (ctypes.c_char_p * (len(arguments) + 1))(*map(os.fsencode, arguments))
    code = int(ctypes.CDLL(library).main(len(arguments), words, ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ")))
    # These have been reported. What is left to raise is a launch that the card has refused, and nobody has asked.
    with suppress(CheckerFinding, UnsupportedCall):
        wait_for_the_gpu()
    return code

"""Entry point: `python _lab_toolkit.py HOME PROGRAM ARGUMENTS...` is a program of the stand-in for the CUDA toolkit."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))

from _lab_guest.executors.cuda.toolkit.nvcc import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:]))

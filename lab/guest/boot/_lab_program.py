"""Entry point: `python _lab_program.py LIBRARY NAME ARGUMENTS...` runs a program that the lab's nvcc has linked."""

import sys

from _lab_guest.process.programs import run_program

if __name__ == "__main__":
    sys.exit(run_program(sys.argv[1], sys.argv[2:]))

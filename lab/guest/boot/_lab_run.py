"""Entry point: `python _lab_run.py SCRIPT`."""

import sys

from _lab_guest.process.runner import run_script

if __name__ == "__main__":
    run_script(sys.argv[1])

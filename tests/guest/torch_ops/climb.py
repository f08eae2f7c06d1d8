"""Runs the named rungs of the ladder in one process, since importing torch is most of their time."""

import runpy
import sys
from pathlib import Path

for rung in sys.argv[1:]:
    runpy.run_path(str(Path(__file__).parent / "ladder" / f"{rung}.py"), run_name="__main__")

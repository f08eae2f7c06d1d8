"""Entry point: `python -I -S _lab_supervise.py TIMEOUT COMMAND...`."""

import os
import sys

if __name__ == "__main__":
    # With -I, Python leaves this folder off the path.
    sys.path.insert(0, os.path.dirname(__file__))
    from _lab_guest.process.supervisor import main

    main(*sys.argv[1:])

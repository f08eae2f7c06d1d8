"""Entry point: `python _lab_serve.py SCRIPT`."""

import sys

from _lab_guest.forking import serve

if __name__ == "__main__":
    serve(sys.argv[1])

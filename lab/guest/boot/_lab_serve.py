"""Entry point: `python _lab_serve.py SCRIPT`."""

import sys

from _lab_guest.process.fork_server import serve

if __name__ == "__main__":
    serve(sys.argv[1])

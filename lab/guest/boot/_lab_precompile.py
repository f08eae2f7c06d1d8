"""Entry point: `python _lab_precompile.py BYTECODE_FOLDER`."""

import sys

from _lab_guest.process.precompile import compile_ahead

if __name__ == "__main__":
    compile_ahead(sys.argv[1])

"""Entry point: `python _lab_patch.py EDITS OVERLAY COMMAND...`. It applies the patch, and becomes the command."""

import os
import sys

from _lab_guest.process.patching import apply_patch

if __name__ == "__main__" and apply_patch(sys.argv[1], sys.argv[2], sys.argv[-1]):
    os.execvp(sys.argv[3], sys.argv[3:])

"""Entry point: `python _lab_command.py COMMAND`. It reports the environment, and becomes a shell."""

import os
import signal
import sys

from _lab_guest.process.runner import report_start
from _lab_guest.settings import hand_down

if __name__ == "__main__":
    report_start()
    hand_down(is_command=True, parent_rank=None)
    # Without pipefail, `train | tee log` would exit 0 after a crash.
    shell = ["/bin/bash", "-o", "pipefail"] if os.path.exists("/bin/bash") else ["/bin/sh"]
    # Python ignores SIGPIPE, and the shell's programs would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A process tells by this signal whether its own shell has put it in the background.
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    os.execv(shell[0], [*shell, "-c", sys.argv[1]])

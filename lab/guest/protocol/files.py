"""The files that a run leaves in its output folder, and how both sides describe the user's files."""

from __future__ import annotations

import hashlib
import os
import stat

EVENTS_FILE = "events.jsonl"
STDOUT_FILE = "stdout.log"
STDERR_FILE = "stderr.log"
PRIVATE_FOLDER = "private"
"""It has the files that exist only for this run, and is there only once values are missing."""
LEFTOVERS_FILE = "leftovers"
STACKS_FILE = "stacks.log"
"""faulthandler's dumps: of a crash, and of every process at the timeout."""
STACK_HEADING = "\nProcess {pid} at the timeout:\n"
PROCESS_LOG = "process.{pid}.log"
"""What one process of a command printed."""
ENDING_FILE = "ending.{pid}"
"""One byte, the exit code, if the process exited. More if SIGTERM ended it. Empty if it was killed or it crashed."""
ACTIVITY_FILE = "activity.{pid}"
"""One native double: when the virtual GPU last finished an operator or a kernel. During one it is infinite."""
MEMORY_FILE = "memory"
"""It starts with native 64-bit integers: the number of virtual cards, then each one's peak allocated and reserved."""
COMPILING_FILE = "compiling.{pid}.{call}"
"""It is there while a compiler's function runs in this process."""
COMPILE_TIME_FILE = "compile-time"
"""From the supervisor to a test's time limit: for how many seconds the run has compiled so far."""
TARGET_FILE = "target"
"""Under the sanitizer: the id of the process that it has started, and of its own process above that one."""
ACCEPTED_FILE = "accepted.txt"
"""From the lab: the names of the accepted findings, one to a line."""
RANKS_FOLDER = "ranks"
UNMATCHED_SUFFIX = ".unmatched"
"""Such a file in `RANKS_FOLDER` describes a send or a receive for as long as its peer has made no matching call."""
SELECTION_FILE = "selection.json"
"""From the supervisor to a relaunched test suite: the tests that are `done`, and the one to run `alone`, if any."""
SERVER_FILE = "server.{name}.json"
"""From a server to the supervisor: a `Server`. The supervisor removes the file to stop that server."""


def twins_folder_name(folder: os.stat_result) -> str:
    """Where in `PRIVATE_FOLDER` the private files of one of the user's folders lie."""
    return f"{folder.st_dev}-{folder.st_ino}"


def state_of(path: str, *, is_listing: bool) -> str:
    """Text that changes when the path comes, goes or is edited."""
    try:
        if is_listing:
            return hashlib.sha256(b"/".join(sorted(os.listdir(os.fsencode(path))))).hexdigest()
        status = os.stat(path)
    except OSError:
        return "absent"
    return "folder" if stat.S_ISDIR(status.st_mode) else f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


SOURCES_FOLDER = "sources"
"""It has CUDA C++ that exists only for this run, such as what NVRTC was given."""
PATCHED_FOLDER = f"{SOURCES_FOLDER}/patched"
"""Under their full paths, it has the user's own files of CUDA C++, if the patch changes one of them."""
PATCHED_PACKAGES = "patched/site-packages"
"""Under this name, a traceback's frames still show which package they are in."""

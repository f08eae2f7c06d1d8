"""An input that has no end, or is past its limit, is refused. One from a pipe is read."""

import os
import threading

import pytest


@pytest.mark.parametrize(
    "arguments",
    [
        "triage /dev/zero",
        "triage huge",
        "new new.py --from huge",
        "run huge",
        "run case.py --patch /dev/zero",
        "blame /dev/zero /dev/zero --repro case.py",
        "show /dev/zero",
        "replay huge",
        "pack result",
    ],
)
def test_it_is_refused_with_its_limit(user, arguments):
    user.script("pass")
    os.truncate(user.write("huge", ""), 3 * 10**9)
    (user.folder / "result").mkdir()
    (user.folder / "result" / "result.json").symlink_to("../huge")
    answer = user.lab(*arguments.split())
    assert (answer.code in (128, 129), "MB, the limit for a" in answer.stderr) == (True, True), answer.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_report_may_come_through_a_pipe(user, encoding):
    os.mkfifo(pipe := user.folder / "pipe")
    text = "step\n" * 200_000 + "RuntimeError: CUDA error: an illegal memory access was encountered\n"
    threading.Thread(target=pipe.write_text, args=(text, encoding), daemon=True).start()
    assert user.lab("triage", "pipe", "--json")["kind"] == "illegal-address"

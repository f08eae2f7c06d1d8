import io
import textwrap
from pathlib import Path

from lab.triage.excerpts import excerpts_of
from lab.triage.report import triage

FORMS = sorted(Path(__file__).with_name("forms").glob("*.txt"))
PASTES = Path(__file__).with_name("pastes")
SITE = "/venv/lib/python3.12/site-packages"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"


def read(text):
    return triage(excerpts_of(io.StringIO(textwrap.dedent(text), newline=None), "report"))


def facts(text):
    return read(text).as_json()


def stack(error, *files, prefix=""):
    """A traceback through files of installed packages, outermost first."""
    lines = ["Traceback (most recent call last):", '  File "/srv/job/train.py", line 3, in <module>', "    main()"]
    for file in files:
        lines += [f'  File "{SITE}/{file}", line 20, in forward', "    return inner(x)"]
    return "".join(f"{prefix}{line}\n" for line in [*lines, *error.splitlines()])

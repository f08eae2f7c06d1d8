"""`lab new`."""

import datetime
import json
import shlex

from lab.cli.terminal import show_report
from lab.model.machine import visible_gpus
from lab.support.outputs import write_file
from lab.support.secrets import Secrets
from lab.triage.drafting import TEMPLATE, Draft, check_target, draft_from
from lab.triage.excerpts import read_excerpts
from lab.triage.report import triage


def write_new(file: str, report: str | None, as_json: bool, date: datetime.date | None = None) -> None:
    path = check_target(file)
    if report is None:
        draft = Draft(TEMPLATE, ("fill in the header, and write the call that fails in place of the last line",))
    else:
        draft = draft_from(triage(read_excerpts(report), date), has_gpu=bool(visible_gpus()))
    write_file(path, draft.text, Secrets())
    if as_json:
        print(json.dumps({"path": str(path.absolute()), "notes": draft.notes}))
    else:
        rows = [*(("note", note) for note in draft.notes), ("next", f"lab run {shlex.quote(file)}")]
        show_report("wrote", "green", file, rows)

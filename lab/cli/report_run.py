"""What `lab triage --run` prints."""

import shlex
import sys
import textwrap
from pathlib import Path

from lab.cli.known_secrets import known_secrets
from lab.cli.search_view import shown_search
from lab.cli.summaries import show_result
from lab.cli.terminal import short_path, show_report
from lab.model.options import RunOptions
from lab.model.vocabulary import EXIT_CODES
from lab.results.summary import plain
from lab.sharing.reply import reply_to
from lab.sharing.report_run import run_report
from lab.triage.report import Triage


def run_and_reply(read: Triage, options: RunOptions, *, trust: bool, as_json: bool) -> int:
    with shown_search() as progress:

        def show(script: str) -> None:
            with progress.paused():
                print(f"The report's script:\n\n{textwrap.indent(plain(script), '    ')}", file=sys.stderr)

        done = run_report(read, options, progress, show, trust=trust)
    reply, result = reply_to(read, done), done.result
    script = str(Path(result.path, result.request.script)) if result else None
    if as_json:
        searches = [search.as_json() for search in done.fix.searches]
        facts = {"verdict": done.verdict, "reason": done.reason, "script": script, "notes": done.notes, "reply": reply}
        runs = {"run": result.as_json() if result else None, "searches": searches}
        print(known_secrets().hide_in_json({**read.as_json(), **facts, **runs}))
        return EXIT_CODES[done.verdict]
    notes = [("draft", note) for note in done.notes]
    if result and script:
        changes = [word for change in result.request.with_packages for word in ("--with", change)]
        show_result(result, [f"lab run {shlex.join([short_path(script), *changes])}  # after you have read it"], notes)
    else:
        show_report(done.verdict, "yellow", done.reason, notes)
    for search in done.fix.searches:
        print()
        show_result(search)
    print(f"\nA reply to paste:\n\n{reply}", end="")
    return EXIT_CODES[done.verdict]

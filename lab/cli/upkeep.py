"""What `lab doctor` and `lab gc` print."""

import json
from dataclasses import asdict

from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from lab.backends.gc import collect
from lab.cli.terminal import shown_progress
from lab.model.vocabulary import EVIDENCE_MEANINGS
from lab.results.summary import plain
from lab.run.doctor import diagnose
from lab.support.errors import LabError

_STYLES = {"ok": "green", "absent": "yellow", "broken": "bold red"}


def show_diagnosis(as_json: bool) -> int:
    with shown_progress() as progress:
        diagnosis = diagnose(progress)
    is_broken = any(check.status == "broken" for check in diagnosis.checks)
    if as_json:
        print(json.dumps(asdict(diagnosis)))
    else:
        console = Console(soft_wrap=True, highlight=False)
        for check in diagnosis.checks:
            status = (f"{check.status:<7}", _STYLES[check.status])
            console.print(Text.assemble(status, f"{check.name:<15} {plain(check.finding)}"))
            if check.remedy:
                console.print(Text(f"{'':<23}{check.remedy}", "dim"))
        evidence = f"{diagnosis.evidence} evidence: {EVIDENCE_MEANINGS[diagnosis.evidence]}"
        subject = "Once that is mended, a run" if is_broken else "A run"
        print(f"\n{subject} gets the {diagnosis.backend} backend and {evidence}.")
    return LabError.exit_code if is_broken else 0


def show_collection(dry_run: bool, as_json: bool) -> None:
    holdings = collect(dry_run=dry_run)
    freed = sum(holding.freed_bytes for holding in holdings)
    if as_json:
        print(json.dumps({"holdings": list(map(asdict, holdings)), "freed_bytes": freed}))
        return
    for holding in holdings:
        kept = f"; {holding.in_use} kept, in use" if holding.in_use else ""
        print(f"{decimal(holding.bytes):>10}  {holding.name} ({holding.count}{kept})")
    total = decimal(sum(holding.bytes for holding in holdings))
    print(f"`lab gc` would free {total}." if dry_run else f"Freed {decimal(freed)}.")
    print("Downloads are in uv's own cache, which other projects share: see `uv cache prune`.")

"""Shows a suite's result on the page of the GitHub Actions job that has run it."""

import os
import sys
from pathlib import Path

from lab.results.record import Result
from lab.results.reports import SUMMARY_FILE


def add_to_job_summary(result: Result) -> None:
    target = os.environ.get("GITHUB_STEP_SUMMARY")
    if not (target and result.tests):
        return
    try:
        with open(target, "ab") as summary:
            summary.write(Path(result.path, SUMMARY_FILE).read_bytes())
    except OSError as error:
        # The verdict still stands.
        print(f"lab: The job summary cannot be written to {target}: {error.strerror}.", file=sys.stderr)

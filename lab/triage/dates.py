"""The day of a report, as of which its packages resolve."""

import datetime
import re
from contextlib import suppress

from lab.triage.lines import Line

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_FORMS = tuple(
    re.compile(form)
    for form in (
        r"(?<![\d.-])(?P<year>20[123]\d)[-/年](?P<month>\d\d?)[-/月](?P<day>\d\d?)(?!\d)",
        rf"\b{_MONTH} +(?P<day>\d\d?)(?:st|nd|rd|th)?,?(?: \d\d:\d\d:\d\d)? (?P<year>20[123]\d)\b",
        rf"\b(?P<day>\d\d?) {_MONTH},? (?P<year>20[123]\d)\b",
    )
)
_SAYS_WHEN = re.compile(
    r"\b(?:opened|created|reported|posted|filed|submitted|commented)(?:\b|_)|^\W*date\b", re.IGNORECASE
)


def date_of(lines: list[Line]) -> datetime.date | None:
    """The day on which the text says that it was written, or else the last one in its logs' timestamps.

    Other dates are those of builds, such as Python's and nvcc's.
    """
    dated = [line for line in lines if "20" in line.verbatim[:200]]
    stated = (_date_in(line.verbatim) for line in dated if _SAYS_WHEN.search(line.verbatim[:200]))
    logged = (_date_in(line.verbatim[:40]) for line in dated if line.prefix.logged)
    return next(filter(None, stated), None) or max(filter(None, logged), default=None)


def _date_in(text: str) -> datetime.date | None:
    for found in filter(None, (form.search(text[:200]) for form in _FORMS)):
        month = int(found["month"]) if found["month"].isdigit() else _MONTHS.index(found["month"]) + 1
        with suppress(ValueError):
            return datetime.date(int(found["year"]), month, int(found["day"]))
    return None

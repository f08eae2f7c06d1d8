"""A result, for a tired person: the answer, what, where, how sure, and what to try next."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.text import Text

from lab.cli.search_view import strip
from lab.cli.terminal import VERDICT_STYLES, Row, short_path, show_report
from lab.results.record import Stored
from lab.results.searches import Bisection
from lab.results.summary import MARKS, plain, summarise

_STYLES = {**VERDICT_STYLES, "unknown": "yellow", "unchanged": "cyan"}


def show_result(result: Stored, next_steps: Iterable[str] = (), more: Iterable[Row] = ()) -> None:
    summary = summarise(result)
    first, *others = summary.rows
    rows: list[Row] = [first, *_picture(result), *others, *more]
    rows += [("result", short_path(result.path))] if result.path else []
    rows += [("next", step) for step in next_steps]
    show_report(summary.word, _STYLES.get(summary.word, "green"), summary.sentence, rows)


def _picture(result: Stored) -> Iterator[Row]:
    if isinstance(result, Bisection):
        yield "range", strip(result.versions, {probe.version: probe.verdict for probe in result.probes})
        for verdict, probes in groupby(result.probes, lambda probe: probe.verdict):
            versions = ", ".join(probe.version + " (yanked)" * probe.yanked for probe in probes)
            word = (f"{MARKS[verdict]} {verdict:<13}", VERDICT_STYLES[verdict])
            yield "probes", Text.assemble(word, f" {plain(versions)}")

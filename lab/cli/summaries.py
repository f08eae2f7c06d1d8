"""Prints a result: the answer, the failure and its place, the evidence, and what to try next."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from rich.text import Text

from lab.cli.next_steps import SHARE
from lab.cli.search_view import shown_search, strip
from lab.cli.terminal import VERDICT_STYLES, Row, short_path, show_report
from lab.results.record import Stored
from lab.results.searches import Bisection, Matrix, Probe
from lab.results.summary import MARKS, plain, short, summarise
from lab.support.progress import Progress

_STYLES = {**VERDICT_STYLES, "unknown": "yellow", "unchanged": "cyan"}


def show_result(result: Stored, next_steps: Iterable[str] = (), more: Iterable[Row] = ()) -> None:
    summary = summarise(result)
    first, *others = summary.rows
    rows: list[Row] = [first, *_picture(result), *others, *more]
    rows += [("result", short_path(result.path))] if result.path else []
    rows += [("next", step) for step in next_steps]
    show_report(summary.word, _STYLES.get(summary.word, "green"), summary.sentence, rows)


def search_and_show(search: Callable[[Progress], Stored], as_json: bool) -> int:
    with shown_search() as progress:
        found = search(progress)
    if as_json:
        print(json.dumps(found.as_json()))
    else:
        show_result(found, [SHARE] if found.exit_code == 0 else [])
    return found.exit_code


def _picture(result: Stored) -> Iterator[Row]:
    if isinstance(result, Bisection):
        yield "range", strip(result.versions, {probe.version: probe.verdict for probe in result.probes})
        for verdict, probes in groupby(result.probes, lambda probe: probe.verdict):
            versions = ", ".join(map(_label, probes))
            word = (f"{MARKS[verdict]} {verdict:<13}", VERDICT_STYLES[verdict])
            yield "probes", Text.assemble(word, f" {plain(versions)}")
    if isinstance(result, Matrix):
        grid = [list(map(plain, row)) for row in result.grid]
        widths = [max(map(len, column)) for column in zip(*grid, strict=False)]
        for row in grid:
            cells = zip(row, widths, strict=False)
            yield "grid", Text.assemble(*((f"{cell:<{n}}  ", VERDICT_STYLES.get(cell, "")) for cell, n in cells))


def _label(probe: Probe) -> str:
    counts = "" if probe.failures is None or not probe.runs else f" ({probe.failures}/{probe.runs})"
    return short(probe.version) + counts + (" (yanked)" if probe.yanked else "")

"""Versions in the lists, tables and banners that programs print and issue templates ask for."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from lab.triage.lines import Line, is_fence
from lab.triage.package_names import known_name, listed_name
from lab.triage.prose import DOTTED, ProseReader
from lab.triage.statements import VERSION, Source, Stance, Statement
from lab.triage.works_or_fails import stance_of

_NAME = r"(?P<name>[A-Za-z][\w.-]{0,60})"
_VERSION = rf"v?(?P<version>{VERSION})"
# Whole lines that may name any package.
_ROWS = tuple(
    (source, re.compile(form))
    for source, form in (
        # pip freeze
        (Source.LIST, rf"(?:\[pip3?\] |[-+*•] )?{_NAME}(?:\[[\w,]+\])? ?== ?{_VERSION}(?P<remark> +[#(].*)?,?$"),
        (Source.SECOND_LIST, rf"\[conda\] {_NAME} +{_VERSION}(?: |$)"),
        (Source.LIST, rf"{_NAME}\s+{_VERSION}\s+(?:pypi_0|\w*[a-z][\w.]*_\w+|\d)(?:\s+[\w<>:/.-]+)?$"),  # conda list
        (Source.LIST, rf"- {_NAME}={_VERSION}(?:=\S+)?$"),  # conda env export
        (Source.LIST, rf"{_NAME} @ \S*/[\w.]+-{_VERSION}[-%]\S*\.whl"),
    )
)
_SIGNED = re.compile(r"(?<!\S)(?P<sign>[-+]) (?P<pin>[\w.-]{1,60}==\S+)")
_PLAIN_ROW = re.compile(rf"{_NAME}\s+{_VERSION}(?:\s+(?:/|\w:\\)\S*)?$")
_TABLE_HEAD = re.compile(r"Package\s+Version|# Name\s+Version")
# These match anywhere in a line. Where the name is empty, the pattern captures it.
_BANNERS = tuple(
    (name, source, re.compile(form))
    for name, source, form in (
        ("python", Source.LIST, rf"(?:platform \w+ --|^Using) C?Python {_VERSION}"),
        ("vllm", Source.LIST, rf"(?:vLLM API server version |LLM engine \(){_VERSION}"),
        ("deepspeed", Source.LIST, rf"(?:DeepSpeed info: version=|deepspeed info \.+ ){_VERSION}"),
        ("cuda", Source.LIST, rf"Cuda compilation tools, release {_VERSION}"),
        ("cuda", Source.SECOND_LIST, rf"CUDA (?:runtime version|Toolkit) *: {_VERSION}"),
        ("cuda", Source.COMMAND, rf"CUDA used to build PyTorch *: {_VERSION}"),
        ("cuda", Source.PATH, rf"Driver Version: [\d.]+ +CUDA Version: {_VERSION}"),
        (
            "",
            Source.PATH,
            rf"(?<![\w.-])(?P<name>[A-Za-z]\w{{0,60}})-{_VERSION}(?:%2B[\w.]+)?-(?:cp|py)\d[\w.-]*\.(?:whl|egg)",
        ),
    )
)
_BANNER_LIKE = re.compile(r"(?:\w ?[:=]|[Vv]ersion) ?v?\d+\.\d")
_INSTALLED = re.compile(rf"(?<= ){_NAME}-{_VERSION}(?= |$)")
_PIN = re.compile(rf"(?<![\w.-]){_NAME}(?:\[[\w,]+\])?=={_VERSION}")
_INSTALL_COMMAND = re.compile(r"(?:[$!%>] ?|RUN )?(?:uv |python3? -m )?pip3? install ")
# What pip considers or removes is not what ran.
_INSTALLER_CHATTER = re.compile(
    r"Collecting |Downloading |Using cached |Uninstalling |Successfully uninstalled|Found existing|.*\(from versions"
)
_SATISFIED = re.compile(rf"Requirement already satisfied: {_NAME}.*\({_VERSION}\)$")
_SECTION = re.compile(r"-{3,} ?(\w+) Info ?-{3,}$|Name: (\S+)$")
_LABELLED = re.compile(rf"(?P<label>[^:=|]{{1,60}}?)\s*(?:[:=\ufffd]+|\.{{3,}}|\s)[\s`*'\"]*(?P<value>v?{VERSION}.*)")
_LABEL_NOISE = re.compile(
    r"\(.*?\)|\.?__version__|\bversion\b"
    r"|\b(?:library|package|installed|runtime)\b|版本号?|^\W*\d+\.|[`*•#\ufffd]|^[-+ ]+|[-. ]+$",
    re.IGNORECASE,
)
_CHOICE = re.compile(rf"(?:^|\s*(?:[/,、]|\band\b|\bor\b|&)\s*)`?{_VERSION}`?(?P<remark>\s*\([^)]*\))?")
# A heading is a few words. A sentence that ends in a colon may say anything of what follows it.
LONGEST_HEADING = 60
LONGEST_VERDICT = 24


def read_statements(lines: list[Line]) -> list[Statement]:
    reader, removed = _Reader(), _removed_by_uv(lines)
    return [
        replace(said, quoted=bool(line.prefix.quotes), line=line.number)
        for line in lines
        if line.number not in removed
        for said in reader.read(line)
    ]


def _removed_by_uv(lines: list[Line]) -> set[int]:
    """Find the lines of versions that uv has replaced. In a list that has no `+`, a `-` is only a bullet."""
    # A timestamp's prefix takes a `-` for its separator, so the sign is read from the line as it was.
    signed = [(line.number, _SIGNED.search(line.verbatim) if "==" in line.text else None) for line in lines]
    removed: set[int] = set()
    installed_at: dict[str, int] = {}
    for _, run in groupby(signed, lambda pair: pair[1] is not None):
        changes = [(number, found["sign"], found["pin"]) for number, found in run if found]
        for number, sign, pin in changes if any(sign == "+" for _, sign, _ in changes) else ():
            if sign == "+":
                installed_at[pin] = number
            else:
                removed |= {number, installed_at.get(pin, number)}
    return removed


class _Reader:
    def __init__(self) -> None:
        self._prose = ProseReader()
        self._section: str | None = None
        self._in_table = self._heading_used = False
        self._heading: Stance | None = None
        self._columns: list[str] = []

    def read(self, line: Line) -> Iterator[Statement]:
        text = line.text.strip()
        self._follow_layout(line, text)
        if not DOTTED.search(text) or _INSTALLER_CHATTER.match(text):
            return
        banners = [
            Statement(name or listed_name(found["name"]), found["version"], source)
            for name, source, form in _BANNERS
            if (found := form.search(text))
        ]
        # A wheel may be named in a sentence that says that it works.
        if banners and not line.prefix.logged and "works" in (stance_of(text), self._heading):
            banners = [replace(said, stance="works") if said.source == Source.PATH else said for said in banners]
        bannered = {banner.name for banner in banners if banner.source != Source.PATH or banner.name == "cuda"}
        listed = [said for said in self._listed(text) if said.name not in bannered]
        self._heading_used = True
        yield from (replace(said, stance=said.stance or self._heading) for said in (*banners, *listed))
        # A log's sentences speak of other releases; only its banners, such as `Torch: 2.6.0`, speak of this one.
        if not listed and (not line.prefix.logged or _BANNER_LIKE.search(text)):
            if line.prefix.logged:
                self._prose.forget()
            prose = self._prose.read(text, Source.PATH if line.prefix.logged else Source.PROSE)
            inherited: Stance | None = "works" if self._heading == "works" else None
            yield from (replace(said, stance=said.stance or inherited) for said in prose if said.name not in bannered)

    def _follow_layout(self, line: Line, text: str) -> None:
        """Headings say whose versions follow, and whether they are those that work."""
        if not text or is_fence(line):
            self._heading = None if self._heading_used and (text or not line.fenced) else self._heading
            if not text:
                self._prose.forget()
        elif section := _SECTION.match(text):
            self._section = known_name(section[1]) if section[1] else listed_name(section[2])
        elif _TABLE_HEAD.match(text):
            self._in_table = True
        elif "|" in text and not DOTTED.search(text) and re.search(r"\w", text):
            self._columns = _cells(text)
        elif not DOTTED.search(text) and (text.endswith((":", "**")) or text.startswith(("#", "<summary"))):
            if not text.startswith(("# Name", "# packages", "Versions of", "GPU models", "CPU:")) and text != "#":
                heading = text.rpartition(". ")[2]
                self._heading = stance_of(heading) if len(heading) <= LONGEST_HEADING else None
                self._heading_used = False
        elif not self._heading_used and not line.fenced and not DOTTED.search(text) and text.endswith("."):
            self._heading = None

    def _listed(self, text: str) -> Iterator[Statement]:
        if row := next(((source, found) for source, form in _ROWS if (found := form.match(text))), None):
            source, found = row
            remark = found.groupdict().get("remark") or ""
            yield Statement(listed_name(found["name"]), found["version"], source, stance_of(remark))
            yield from self._prose.read(f"{found['name']} {remark}")
        elif (found := _PLAIN_ROW.match(text)) and (self._in_table or known_name(found["name"])):
            yield Statement(listed_name(found["name"]), found["version"], Source.LIST)
        elif found := _SATISFIED.match(text):
            yield Statement(listed_name(found["name"]), found["version"], Source.COMMAND)
        elif "Successfully installed " in text or _INSTALL_COMMAND.match(text):
            form, source = (_INSTALLED, Source.LIST) if "Successfully" in text else (_PIN, Source.COMMAND)
            stance = stance_of(text.partition(" #")[2])
            yield from (
                Statement(listed_name(pin["name"]), pin["version"], source, stance) for pin in form.finditer(text)
            )
        elif text.startswith("|") or (self._columns and text.count("|") == len(self._columns) - 1 > 0):
            yield from self._table_row(_cells(text))
        elif (found := _LABELLED.match(text)) and (name := self._labelled_name(found["label"])):
            yield from self._choices(name, found["value"], text)

    def _labelled_name(self, label: str) -> str | None:
        return self._section if label.strip() == "Version" else _name_in(label)

    def _choices(self, name: str, value: str, text: str) -> Iterator[Statement]:
        """Read a list such as `2.9.0 / 2.10.0 (both affected)`, with a remark on each version or on all."""
        choices, at = [], 0
        while choice := _CHOICE.match(value, at):
            choices.append(choice)
            at = choice.end()
        rest = value[at:]
        after_first = value[choices[0].end("version") :]
        if not re.search(r"[:=\ufffd]|\.{3}", text.removesuffix(value)) and re.search(r"\w\W+\w", rest):
            yield from self._prose.read(text)
            return
        if name != "python" and len(choices) == 1 and DOTTED.search(after_first):
            yield from self._prose.read(f"{name} {value}", Source.LIST)
            return
        shared = (choices[-1]["remark"] or "") if re.search("both|all|都", choices[-1]["remark"] or "") else rest
        for choice in choices:
            remark = choice["remark"] or shared
            # In a list of the failing set-up, "works without it" does not say that the version works.
            stance = stance_of(remark) if len(remark) <= LONGEST_VERDICT else None
            # What nvcc says of CUDA counts for more than a label, which may mean the driver or torch's build.
            yield Statement(name, choice["version"], Source.SECOND_LIST if name == "cuda" else Source.LIST, stance)
        self._prose.forget()
        yield from self._prose.read(rest, Source.LIST)

    def _table_row(self, cells: list[str]) -> Iterator[Statement]:
        """Read a table with one package per row or per column. Other cells or the column's head may say if it works."""
        name_of_row = next(filter(None, map(_name_in, cells)), None)
        verdict = stance_of(" ".join(cell for cell in cells if not DOTTED.search(cell)))
        heads = self._columns if len(self._columns) == len(cells) else [""] * len(cells)
        for cell, head in zip(cells, heads, strict=True):
            name = name_of_row or _name_in(head)
            if name and re.match(rf"v?{VERSION}", cell):
                said = self._choices(name, cell, f"{name}: {cell}")
            else:
                said = self._prose.read(cell) if re.match(r"[A-Za-z]", cell) else iter(())
            yield from (replace(each, stance=each.stance or verdict or stance_of(head)) for each in said)


def _name_in(label: str) -> str | None:
    return known_name(_LABEL_NOISE.sub("", label).strip())


def _cells(text: str) -> list[str]:
    return [cell.strip(" `*") for cell in text.strip("|").split("|")]

"""Versions in sentences, and whether the sentence says that they work or fail."""

import re
from collections.abc import Iterator
from typing import cast

from lab.reports.packages import NAME_PATTERN, PLATFORM, known_name
from lab.reports.statements import VERSION, Source, Stance, Statement
from lab.reports.symptoms import SENTENCE_END

_FLAGS = re.IGNORECASE | re.ASCII
_TROUBLE = r"(?:errors?|issues?|problems?|trouble|complaints?|crash\w*|hang\w*|fail\w*|bugs?|regressions?)"
_NOT = r"(?:\bnot|n't|\bnever|\bno longer|\bcannot|\bstop(?:s|ped)?|\bneither)"
# The first alternative that matches at a place decides, so denials come before the words that they deny.
_CUE = re.compile(
    rf"(?P<fails>{_NOT} (?:\w+ ){{0,2}}?(?:work|help|fix|solv|resolv|run|load|pass|start|chang)\w*|\bno (?:luck|change|difference)"
    r"|不行|不能|不正常|无法|没用|未解决|没有?解决)"
    rf"|(?P<works>(?:\bno|\bwithout|{_NOT})(?: \w+){{0,3}}? (?:{_TROUBLE}|happen\w*|occur\w*|reproduc\w*|affected|appear\w*)\b"
    rf"|\b(?:fix|solv|resolv)(?:e[sd]?)?\b(?: (?:the|this|my) {_TROUBLE})?|\b{_TROUBLE} (?:is |was |has )?(?:gone|goes away|went away|disappear\w*)"
    r"|\bwork(?:s|ed|ing|around)?\b(?! on (?:a|an|the|my) (?:project|model|task))|\b(?:fine|ok|okay|good|unaffected|pass(?:es|ed)?|succeed\w*)\b"
    r"|\b(?:runs?|ran|trains?|trained) (?:\w+ )?(?:well|normally|correctly|cleanly|successfully|smoothly)|\b(?:is|was) (?:clean|stable|correct)\b"
    r"|\b(?:goes|went) away|[✅✓✔]|正常|没有?问题|没事|可以(?:跑|运行|用)|就好了?|不会?报错|解决)"
    rf"|(?P<also_fails>\b(?:{_TROUBLE}|br[eo]ak\w*|broke\w*|bad|dies|died|affected|segfault\w*|oom|nan|wrong|garbage|throws?|raises?"
    r"|happens?|occurs?|reproduc\w+|persists?|still|same (?:thing|result))\b|[❌✗✘]|报错|出错|失败|崩溃|有问题|卡住|卡死|挂"
    r"|\b(?:I|we)(?:'m| am|'re| are)? (?:now |currently )?(?:on|using|use|running|have(?! tried| seen))\b|\byou have\b|\bcurrent(?:ly)?\b|\bnow (?:on|has|have)\b)",
    _FLAGS,
)
_ASIDE = re.compile(
    r"\b(?:would|should|could|will|try|plan(?:s|ning)?|going to|wants?|requires?|required|needs?|recommend\w*|suggest\w*|supports?"
    r"|please|until \w+ is|if (?:you|I|we)|yesterday\w*|previous(?:ly)?|used to|old(?:er)? (?:image|env\w*)|uninstall\w*|existing installation"
    r"|deprecated|removed|added|docs?|documentation|readme|at least|or (?:later|newer|higher|above)|(?:built|compiled) (?:for|against|with))\b"
    r"|建议|试试|是否|需要|之前|以前",
    _FLAGS,
)
_CONTRAST = re.compile(
    r";|\b(?:but|while|whereas|however|although|though|until|before|yet|unlike)\b|但|而|(?=\([^()]*\d\.\d[^()]* [^()]*\))|(?<=\))(?=[,.]? )",
    _FLAGS,
)
_PAUSE = re.compile(r",|\band\b|\bso\b| - |—", _FLAGS)
_LINKING = r"(?:[\s`*'\":=@(\ufffd-]|\b(?:versions?|ver|is|was|at|to|from|of|release|wheel|back|nightly|upgraded|downgraded|updated)\b|_*version_*|版本号?|[是为从到]|[升降]级?){0,12}"
_MENTION = re.compile(
    rf"(?:(?<![\w/.-])(?P<name>{NAME_PATTERN})(?![a-z]|(?<=\d)\.\d)\.?{_LINKING}(?P<bound>[<>~!≥≤]=? ?)?|(?<![\w./+-]))"
    rf"v?(?P<version>{VERSION})(?P<unit>\.[x*]|\+(?!\w)| ?(?:%|x\b|[kmgt]i?b?\b|b\b|m?s\b|sec|min|hour|it/s|e-?\d|tok))?",
    _FLAGS,
)
_NAME = re.compile(rf"(?<![\w/.-])(?:{NAME_PATTERN})(?![\w/-])", _FLAGS)
# A version with no name before it belongs to the package last named only after words like these.
_CARRIES_ON = re.compile(
    r"(?:^|\b(?:on|with|in|to|from|and|or|since|than|under|version|but|while|using|also|of)|[,/(;:>→到回至从和但而])[\s`*]*$",
    _FLAGS,
)
_LEFT_BEHIND = re.compile(r"[\s`*]*(?:(?:up |down |back )?to\b|-+>|→|[升降]级?[到至])", _FLAGS)
_DOTTED = re.compile(r"\d\.\d")


def stance_of(text: str) -> Stance | None:
    """What a heading, a cell or a remark says, if it says one thing."""
    stances = {stance for _, stance in _cues(text)}
    return stances.pop() if len(stances) == 1 else None


class ProseReader:
    """Remembers the package last named, because the next sentence may give only a number."""

    def __init__(self) -> None:
        self._subject: Statement | None = None

    def read(self, text: str, source: Source = Source.PROSE) -> Iterator[Statement]:
        if not _DOTTED.search(text):
            return
        for sentence in SENTENCE_END.split(text):
            for clause in _CONTRAST.split(sentence):
                yield from self._clause(clause, sentence.rstrip().endswith("?"), source)

    def forget(self) -> None:
        self._subject = None

    def _clause(self, clause: str, is_question: bool, source: Source) -> Iterator[Statement]:
        mentions = list(_MENTION.finditer(clause))
        cues = _cues(clause) if mentions else []
        for mention in mentions:
            name = self._name_of(mention, clause)
            if name is None:
                continue
            stance = _stance_at(mention.start("version"), clause, cues, mentions[0].start("version"))
            piece = clause[slice(*_piece_around(mention.start("version"), clause))]
            doubtful = is_question or (
                _ASIDE.search(clause)
                if stance is None
                else stance == "fails" and _ASIDE.search(piece) and not stance_of(piece)
            )
            if (
                mention["bound"]
                or mention["unit"]
                or (doubtful and not (is_question and stance == "fails" and not _ASIDE.search(clause)))
            ):
                stance = "aside"
            elif _LEFT_BEHIND.match(clause, mention.end()) and re.search(r"from|从|->|→", clause):
                # From a failing version to one that works, or the other way round.
                stance = "fails" if stance == "works" else "aside"
            statement = Statement(name, mention["version"], source, stance)
            self._subject = statement if name not in PLATFORM or self._subject is None else self._subject
            yield statement

    def _name_of(self, mention: re.Match[str], clause: str) -> str | None:
        if mention["name"]:
            return known_name(mention["name"])
        before = clause[: mention.start()]
        if mention["unit"] or not _CARRIES_ON.search(before[-20:]):
            return None
        if named := _NAME.match(clause[mention.end() :].removeprefix(" of ")):
            return known_name(named[0])
        # A bare 0.9 is more often a setting than a version, unless it looks like its neighbour.
        full = mention["version"].count(".") > 1
        subject = self._subject
        if (
            subject
            and subject.version.partition(".")[0] == mention["version"].partition(".")[0]
            and (full or not subject.version.startswith("0.") or subject.version.count(".") == 1)
        ):
            return subject.name
        names = _NAME.findall(before)
        return (known_name(names[-1]) if names else subject and subject.name) if full else None


def _cues(text: str) -> list[tuple[int, Stance]]:
    return [(cue.start(), cast(Stance, str(cue.lastgroup).removeprefix("also_"))) for cue in _CUE.finditer(text)]


def _piece_around(at: int, clause: str) -> tuple[int, int]:
    pauses = [pause.start() for pause in _PAUSE.finditer(clause)]
    return max((p for p in pauses if p < at), default=0), min((p for p in pauses if p > at), default=len(clause))


def _stance_at(at: int, clause: str, cues: list[tuple[int, Stance]], first_version: int) -> Stance | None:
    start, end = _piece_around(at, clause)
    near = [cue for cue in cues if start <= cue[0] < end] or cues
    before = [stance for place, stance in near if place < at][-1:]
    after = [stance for place, stance in near if place > at][:1]
    # "works on A, B, fails on C" or "A, B work, C fails": the first pair shows which way the sentence runs.
    leads = bool(cues) and cues[0][0] < first_version
    return next(iter(before + after if leads else after + before), None)

"""Whether the words around a version say that it works, that it fails, or neither."""

import re

from lab.triage.statements import Stance

# Chinese has no spaces, so only ASCII counts as a word's letters.
FLAGS = re.IGNORECASE | re.ASCII
_TROUBLE = r"(?:errors?|issues?|problems?|trouble|complaints?|crash\w*|hang\w*|fail\w*|bugs?|regressions?)"
_NOT = r"(?:\bnot|n't|\bnever|\bno longer|\bcannot|\bstop(?:s|ped)?|\bneither)"
# The first row that matches at a place decides, so denials come before the words that they deny.
_CUES: tuple[tuple[Stance, str], ...] = (
    ("fails", rf"{_NOT} (?:\w+ ){{0,2}}?(?:work|help|fix|solv|resolv|run|load|pass|start|chang)\w*"),
    ("fails", r"\bno (?:luck|change|difference)|不行|不能|不正常|无法|没用|未解决|没有?解决"),
    ("works", rf"(?:\bno|\bwithout|\bnone of|{_NOT})(?: \w+){{0,3}}? {_TROUBLE}\b"),
    ("works", rf"{_NOT}(?: \w+)? (?:happen|occur|reproduc|affected|appear|show|see|ha(?:ve|d) (?:it|this))\w*"),
    ("works", rf"\b(?:fix|solv|resolv)(?:e[sd]?)?\b(?: (?:the|this|my) {_TROUBLE})?"),
    ("works", rf"(?:\b{_TROUBLE} (?:is |was |has )?)?\b(?:gone|(?:go|goes|went) away|disappear\w*)"),
    ("works", r"\bwork(?:s|ed|ing|around)?\b(?! on (?:a|an|the|my) (?:project|model|task))"),
    ("works", r"\b(?:fine|ok|okay|good|unaffected|passe[sd]|pass$|succeed\w*|(?:is|was) (?:clean|stable|correct))\b"),
    (
        "works",
        r"\b(?:well|normally|correctly|cleanly|successfully|smoothly|happily|flawlessly|as expected)\b(?<!as well)",
    ),
    ("works", r"\b(?:correct|right) (?:numbers|results?|outputs?|gradients)|\bnever did (?:this|that)|\bto the end\b"),
    ("works", r"\b(?:ran|trained|served) for (?:\w+ )?(?:days|weeks|months|years)|是好的"),
    ("works", r"[✅✓✔]|正常|没有?问题|没事|可以(?:跑|运行|用|的)|就好了?|(?:不会?|没有?)报错|解决"),
    ("fails", rf"\b(?:{_TROUBLE}|break\w*|broke\w*|bad|dies|died|affected|segfault\w*|oom|nan|wrong|garbage)\b"),
    ("fails", r"\b(?:throws?|raises?|happens?|occurs?|reproduc\w+|persists?|still|same (?:thing|result))\b"),
    ("fails", r"[❌✗✘]|报错|出错|失败|崩溃|有问题|卡住|卡死|挂"),
    # What the reporter has now is what fails.
    ("fails", r"\b(?:I|we)(?:'m| am|'re| are)? (?:now |currently )?(?:on|using|use|running|have(?! \w+(?:ed|en)\b))\b"),
    (
        "fails",
        r"\byou have\b|\bwhat (?:I|we) (?:run|use|have)\b|\binstalled now\b|\bcurrent(?:ly)?\b|\bnow (?:on|has|have)\b",
    ),
)
_CUE = re.compile("|".join(f"({cue})" for _, cue in _CUES), FLAGS)
# The version is asked about, required, or in the past.
ASIDE = re.compile(
    r"\b(?:would|should|could|will|try(?! to)|plan(?:s|ning)?|going to|wants?|please|if (?:you|I|we)"
    r"|requires?|required|needs?|expect(?:s|ed)|recommend\w*|suggest\w*|supports?|at least|or (?:later|newer|higher)"
    r"|yesterday\w*|previous(?:ly)?|used to|old(?:er)? (?:image|env\w*)|uninstall\w*|(?:have|has)(?: not|n't) tried"
    r"|roll(?:ing|ed)? back|revert(?:ing|ed)?|deprecated|removed|docs?|documentation|readme"
    r"|(?:built|compiled) (?:for|against|with))\b"
    r"|建议|试试|是否|需要|之前|以前",
    FLAGS,
)
_PAUSE = re.compile(r",|\band\b|\bso\b| - |—", FLAGS)


def stance_of(text: str) -> Stance | None:
    """What a heading, a cell or a remark says, if it says one thing."""
    stances = {stance for _, stance in _cues(text)}
    return stances.pop() if len(stances) == 1 else None


class Clause:
    """A part of a sentence, which may say that a version works or fails."""

    def __init__(self, text: str, first_version: int) -> None:
        self._cues = _cues(text)
        self._pauses = [0, *(pause.start() for pause in _PAUSE.finditer(text)), len(text)]
        # "works on A, B, fails on C" or "A, B work, C fails": the first pair shows which way the clause runs.
        self._cues_lead = bool(self._cues) and self._cues[0][0] < first_version

    def piece_around(self, at: int) -> slice:
        return slice(max(p for p in self._pauses if p <= at), min(p for p in self._pauses if p > at))

    def stance_at(self, at: int) -> Stance | None:
        piece = self.piece_around(at)
        near = [cue for cue in self._cues if piece.start <= cue[0] < piece.stop] or self._cues
        before = [stance for place, stance in near if place < at][-1:]
        after = [stance for place, stance in near if place > at][:1]
        return next(iter(before + after if self._cues_lead else after + before), None)


def _cues(text: str) -> list[tuple[int, Stance]]:
    return [(cue.start(), _CUES[(cue.lastindex or 1) - 1][0]) for cue in _CUE.finditer(text)]

"""Whether a report shows the crash of one of the lab's repros. A wrong claim here is worse than none."""

import json
import re
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from lab.environments.pins import exact_version, name_of
from lab.failures.cuda_errors import cuda_error_in, library_behind
from lab.failures.failure import FRAMEWORKS, Failure
from lab.model.packages import members, module_of
from lab.model.repro import Repro
from lab.model.vocabulary import GENERIC
from lab.support import paths
from lab.triage.setup import Setup

# This matches the names in a title, such as Qwen3.5, flash_attention_2, trtllm-gen and SM100, but no plain word.
_TERM = re.compile(r"(?<![\w.-])[A-Za-z]+[\d_-][\w.-]*\w")
# Shorter names, such as from_pretrained, and those of torch.distributed are called by every script.
_CALL = re.compile(r"\b(?!\w+_process_group)(\w{20,})\(")
_LONG_WORD = re.compile(r"[a-z]{7,}")
# A title's long words name the conditions, such as "deterministic". A reporter may reword a quarter of them.
SHARE_OF_TITLE = 0.75
_GITHUB = re.compile(r"github\.com/([\w.-]+/[\w.-]+)/(?:issues|pull)/(\d+)")


@dataclass(frozen=True)
class Known:
    """A repro of the lab that resembles a report, and why."""

    repro: Repro
    sure: bool
    """It is False for a mere resemblance, which gets no answer."""
    because: tuple[str, ...]
    answer: str | None = None
    page: str | None = None


def known_crashes(failures: list[Failure], setup: Setup, text: str, repros: list[Repro]) -> list[Known]:
    """Find the best repro for each failure, if any is good enough."""
    answers = json.loads(paths.ANSWERS.read_bytes()) if paths.ANSWERS.is_file() else {}
    words = _squeezed(text)
    found: dict[str, Known] = {}
    for failure in failures:
        likenesses = filter(None, (_likeness(repro, failure, setup, text, words) for repro in repros))
        if best := max(likenesses, key=lambda known: (known.sure, len(known.because)), default=None):
            entry = answers.get(best.repro.name, {}) if best.sure else {}
            found.setdefault(best.repro.name, replace(best, answer=entry.get("answer"), page=entry.get("page")))
    return list(found.values())


def _likeness(repro: Repro, failure: Failure, setup: Setup, text: str, words: str) -> Known | None:
    expect = repro.lab.expect
    stack = {frame.package for frame in failure.frames if frame.package} - FRAMEWORKS
    pins = {name_of(pin): exact_version(pin) for pin in map(Requirement, repro.header.dependencies)}
    modules = list(dict.fromkeys(filter(None, [expect.site, *map(module_of, repro.lab.suspects)])))
    same_message = bool(expect.message and failure.kind in GENERIC and re.search(expect.message, failure.message))
    if expect.kind != failure.kind or (failure.kind in GENERIC and not same_message):
        return None
    # Any kernel may fail with one of CUDA's errors, or its libraries', so those words prove nothing.
    same_message = same_message and not (cuda_error_in(failure.headline) or library_behind(failure.headline))
    # A stack that shows packages must show the repro's site. One that shows none leaves that to the text.
    if stack and expect.site and expect.site not in stack:
        return None
    if not same_message and not all(module in stack or _squeezed(module) in words for module in modules):
        return None
    packages = dict.fromkeys([*modules, *map(module_of, pins)])
    terms = [term for term in _TERM.findall(repro.lab.title or "") if module_of(term) not in packages]
    named = [term for term in terms if _squeezed(term) in words]
    calls = [call for call in dict.fromkeys(_CALL.findall(repro.content.decode(errors="replace"))) if call in text]
    shared = [module for module in packages if module in stack]
    cited = _cites(text, repro.lab.report or "")
    if not (cited or same_message or (shared and (named or calls)) or (named and calls)):
        return None
    because = ["it cites the repro's report"] if cited else []
    because += ["the same message"] if same_message else []
    because += [f"{module} on the stack" for module in shared] + [f"it names {name}" for name in (*named, *calls)]
    # Names alone are weak, and so is one package: most crashes in flash-attn are not ours.
    title = _LONG_WORD.findall((repro.lab.title or "").lower())
    same_case = bool(calls) and sum(word in words for word in title) >= SHARE_OF_TITLE * len(title)
    recognised = bool(terms) and named == terms and (len(shared) > 1 or same_case)
    sure = same_message or cited or recognised
    return Known(repro, sure and not _other_era(repro, pins, setup), tuple(because))


def _cites(text: str, address: str) -> bool:
    """Whether the text cites an issue by its address, or by the number that GitHub puts after a page's title."""
    place = _GITHUB.search(address)
    if place is None:
        return bool(address) and address in text
    repository, number = map(re.escape, place.groups())
    in_title = text.partition("\n")[0].endswith(f"#{number}")
    return in_title or bool(re.search(rf"{repository}(?:/issues/|/pull/|#){number}\b", text))


def _other_era(repro: Repro, pins: dict[str, str | None], setup: Setup) -> bool:
    """A later release of the main suspect that still fails may well have another bug."""
    for name in (name for suspect in repro.lab.suspects[:1] for name in members(suspect)):
        if (pin := pins.get(name)) and (stated := setup.failing.get(name)):
            pinned, oldest = Version(pin), min(map(Version, stated))
            if oldest.release[:2] > pinned.release[:2] or oldest.major != pinned.major:
                return True
    return False


def _squeezed(text: str) -> str:
    return text.lower().replace("-", "").replace("_", "").replace(".", "")

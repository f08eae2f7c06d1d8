"""Which packages are worth a search after a run has failed."""

from collections.abc import Iterator
from importlib.util import decode_source

from lab.failures.failure import FRAMEWORKS, TEST_RUNNERS, Failure, is_own_code, lacks_the_call
from lab.guest.protocol import OWN_CODE
from lab.model.packages import group_of, members_named_in, module_of
from lab.model.repro import Repro
from lab.model.vocabulary import GENERIC
from lab.results.record import Result


def suspects_of(result: Result, repro: Repro) -> list[str]:
    """The likeliest comes first. There are none if the fault seems to lie in the user's own code."""
    failure = result.failure
    if failure is None:
        return []
    modules = _suspected_modules(failure, result)
    installed = {module_of(name): group_of(name) for name in sorted(result.packages, reverse=True)}
    if named := list(map(group_of, repro.lab.suspects)):
        # A draft knows only the part of the stack that its report shows.
        if repro.lab.expect.as_reported and (maker := installed.get(result.blamed_maker or "")):
            named = list(dict.fromkeys([maker, *named]))
        return sorted(named, key=lambda name: [*modules, module_of(name)].index(module_of(name)))
    libraries = [installed[module] for module in modules if module in installed]
    if libraries or _is_the_users_argument(failure):
        return libraries
    return list(_without_a_library_on_the_stack(failure, result, repro, installed))[:1]


def may_be_the_kernels_fault(failure: Failure) -> bool:
    """A broken contract is the caller's fault. A kernel that runs from its source, or on a card, may have a bug."""
    return not (failure.found_by == "checker" and failure.argument and not failure.kernel_line)


def _suspected_modules(failure: Failure, result: Result) -> list[str]:
    """Whoever made a bad argument comes first. Its kernel follows, or comes last if it only received the argument."""
    modules = [module for module in _called_packages(failure) if module not in FRAMEWORKS]
    if not may_be_the_kernels_fault(failure) and failure.site in result.kernels and failure.made_by != failure.site:
        callers = [module for module in modules if module != failure.site]
        modules = callers if _is_the_users_argument(failure) else [*callers, *modules]
    return list(dict.fromkeys(filter(None, [result.blamed_maker, *modules])))


def _is_the_users_argument(failure: Failure) -> bool:
    return failure.made_by == OWN_CODE and not may_be_the_kernels_fault(failure)


def _without_a_library_on_the_stack(
    failure: Failure, result: Result, repro: Repro, installed: dict[str, str]
) -> Iterator[str]:
    named = [members_named_in(text)[0] for text in (*result.request.with_packages, *repro.header.dependencies)]
    if lacks_the_call(failure) or failure.kind in ("assertion", "wrong-result"):
        words = f"{failure.message} {failing_line(failure, repro)}"
        yield from (name for module, name in installed.items() if f"{module}." in words or f"'{module}'" in words)
        if failure.kind != "assertion" or result.request.expect.is_given:
            yield from (group_of(name) for name in named if name in result.packages)
    # torch raises for wrong shapes, bad indexes and full cards, and no other release would do otherwise.
    if failure.kind not in (*GENERIC, "device-assert", "out-of-memory") or result.request.expect.is_given:
        yield from (installed[module] for module in _called_packages(failure)[:1] if module in installed)


def _called_packages(failure: Failure) -> list[str]:
    """Innermost first, as far up as the user's own code. A trainer that calls the user's code is not at fault."""
    packages = []
    for frame in reversed(failure.frames):
        if is_own_code(frame):
            break
        if frame.package and frame.package not in TEST_RUNNERS and not frame.only_compares:
            packages.append(frame.package)
    return packages


def failing_line(failure: Failure, repro: Repro) -> str:
    lines = decode_source(repro.content).splitlines()
    own = [frame.line or 0 for frame in failure.frames if frame.file.endswith(f"/{repro.path.name}")]
    return lines[own[-1] - 1] if own and 0 < own[-1] <= len(lines) else ""

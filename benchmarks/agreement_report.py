"""Compares the results of one case, as `lab run --json` prints them: one from a card, and one from the virtual GPU."""

from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["agree", "differ", "both wrong", "not compared"]


@dataclass(frozen=True)
class Case:
    """A function of agreement_cases.py, with its fault or without."""

    function: str
    planted: str | None
    """The kind of the fault. None for the sound twin."""
    tool: str = "memcheck"

    @property
    def name(self) -> str:
        return f"{self.function}-{'planted' if self.planted else 'sound'}"


def compare(case: Case, card: Any, virtual: Any) -> tuple[Status, str]:
    for side, result in (("card", card), ("virtual GPU", virtual)):
        if result.get("verdict", "untestable") == "untestable":
            return "not compared", f"on the {side}: {result.get('reason') or result['error']}"
    if not any(each["sanitizer"] for each in card["passes"]):
        return "not compared", "on the card, the sanitizer did not run"
    # CUDA's own errors name no line of a kernel, so there the lines that made the call are compared.
    in_the_kernel = card["evidence"] == "sanitizer"
    real, checked = (_facts(case, result, in_the_kernel) for result in (card, virtual))
    if differing := [name for name in real if real[name] != checked[name]]:
        names = ["verdict"] if "verdict" in differing else differing
        return "differ", "; ".join(f"{name}: {real[name]} on the card, {checked[name]} virtual" for name in names)
    if real["kind"] != case.planted:
        return "both wrong", f"both found {real['kind'] or 'nothing'}, and {case.planted or 'nothing'} was planted"
    return "agree", f"{real['kind']} at {real['line']}" if case.planted else "clean"


def exit_code(statuses: list[Status]) -> int:
    if {"differ", "both wrong"} & set(statuses):
        return 1
    return 125 if "not compared" in statuses else 0


def _facts(case: Case, result: Any, in_the_kernel: bool) -> dict[str, str | None]:
    failure = result["failure"]
    if failure is None:
        return {"verdict": result["verdict"], "kind": None, "line": None}
    calls = [f"{frame['file']}:{frame['line']}" for frame in failure["frames"] if frame["function"] == case.function]
    line = failure["kernel_line"] if in_the_kernel else next(iter(calls), None)
    return {"verdict": result["verdict"], "kind": failure["kind"], "line": line and line.rpartition("/")[2]}

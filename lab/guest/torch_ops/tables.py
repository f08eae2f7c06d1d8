"""Says what an embedding's bad index is: a token, a position or a token type. The module's name tells which."""

from __future__ import annotations

import re
import traceback

import torch

from .indices import BadIndex

_OF_POSITIONS = re.compile(r"(?<![a-z])(pos|wpe)|Position")
_OF_TYPES = re.compile(r"token_type|segment")


def in_its_modules_terms(bad: BadIndex, weight: torch.Tensor) -> BadIndex:
    name, table = _table_in_use(weight) or ("", None)
    if not name:
        return bad
    noun, cause = bad.noun, ""
    if _OF_TYPES.search(name):
        noun = "token type"
    elif _OF_POSITIONS.search(f"{name.rpartition('.')[2]} {type(table).__name__}"):
        noun = "position"
        cause = "; the sequence is too long for this table of positions" if bad.value > 0 else ""
    explanation = bad.explanation.replace(bad.noun, noun, 1).replace("the embedding", f"the embedding `{name}`")
    return bad._replace(noun=noun, explanation=explanation + cause)


def _table_in_use(weight: torch.Tensor) -> tuple[str, torch.nn.Module] | None:
    """The innermost module on the stack, if it looks up this weight, with its name in the outermost that holds it."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    modules = [each for each in owners if isinstance(each, torch.nn.Module)]
    if not modules or getattr(getattr(modules[0], "weight", None), "shape", None) != weight.shape:
        return None
    named = (pair for outer in reversed(modules) for pair in outer.named_modules())
    return next((pair for pair in named if pair[1] is modules[0]), None)

"""Applies a change, such as redaction, to every string of a result.

A new field is covered without an edit here. Only the places that are listed below are treated otherwise.
"""

import re
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel

from lab.failures.failure import Failure, Finding, Frame
from lab.model.header import Expectation
from lab.results.record import Pass, Request, Result, Stored
from lab.results.searches import Bisection, Cell, Change, Culprit, Probe

AnyRecord = TypeVar("AnyRecord", bound=BaseModel)
Places = dict[type[BaseModel], set[str]]

# The lab reads these names and versions back, and a variable that was passed through could spell one by chance.
NAMES_AND_VERSIONS: Places = {
    Stored: {"lab_version", "backend", "repro"},
    Result: {"device", "python", "packages", "kernels"},
    Request: {"environment", "must_reach"},
    Expectation: {"site"},
    Failure: {"site", "exception"},
    Frame: {"package"},
    Pass: {"name"},
    Bisection: {"package", "versions"},
    Probe: {"version"},
    Change: {"before", "after", "between", "moved"},
    Culprit: {"package", "good", "bad"},
    Cell: {"packages"},
}
# These name files of the result's folder, so they can change only together with those files.
FILE_NAMES: Places = {Request: {"script"}, Probe: {"folder"}, Finding: {"script"}}

# Even in those places, a string stays only if it is made of short words, which no token is.
_NAME_OR_VERSION = re.compile(r"(?!.*[^\W_]{20})[\w.+!-]{1,100}")


def with_texts_changed(
    record: AnyRecord, change: Callable[[str], str], rename: Callable[[str], str] = lambda path: path
) -> AnyRecord:
    """Copy a record, with `rename` applied to the names of its files and `change` to every other string."""

    def unless_name_or_version(text: str) -> str:
        return text if _NAME_OR_VERSION.fullmatch(text) else change(text)

    def walk_record(model: BaseModel) -> Any:
        changed = {}
        for name, field in type(model).model_fields.items():
            if field.exclude:
                # It is never stored, so a result that was just written equals one that was read back.
                changed[name] = field.default
            elif _is_listed(model, name, FILE_NAMES):
                changed[name] = walk(getattr(model, name), rename)
            elif _is_listed(model, name, NAMES_AND_VERSIONS):
                changed[name] = walk(getattr(model, name), unless_name_or_version)
            else:
                changed[name] = walk(getattr(model, name), _except_for(_fixed_words(field.annotation), change))
        if isinstance(model, Expectation):
            changed = _still_valid(changed)
        return model.model_copy(update=changed)

    def walk(value: Any, apply: Callable[[str], str]) -> Any:
        if isinstance(value, BaseModel):
            return walk_record(value)
        if isinstance(value, dict):
            return walk_dict(value, apply)
        if isinstance(value, list | tuple | set | frozenset):
            return type(value)(walk(item, apply) for item in value)
        return apply(value) if isinstance(value, str) else value

    def walk_dict(items: dict[Any, Any], apply: Callable[[str], str]) -> dict[Any, Any]:
        changed: dict[Any, Any] = {}
        for key, value in items.items():
            new_key = walk(key, apply)
            if new_key in changed:
                new_key = f"{new_key} {len(changed) + 1}"
            if isinstance(value, str) and apply is not unless_name_or_version:
                # Often only its key shows that a value is private, as with DB_PASSWORD.
                changed[new_key] = apply(f"{new_key}={value}").removeprefix(f"{new_key}=")
            else:
                changed[new_key] = walk(value, apply)
        return changed

    changed_record: AnyRecord = walk_record(record)
    return changed_record


def _is_listed(model: BaseModel, field: str, places: Places) -> bool:
    return any(field in places.get(kind, ()) for kind in type(model).__mro__)


def _fixed_words(annotation: Any) -> set[object]:
    """Collect the Literal values in a field's type, such as the verdicts. They are never private."""
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {word for part in get_args(annotation) for word in _fixed_words(part)}


def _except_for(words: set[object], change: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: text if text in words else change(text)


def _still_valid(expectation: dict[str, Any]) -> dict[str, Any]:
    """Drop what a change has left unreadable, such as half a pattern, so that the result still opens."""
    valid = {}
    for name, value in expectation.items():
        try:
            Expectation.model_validate({name: value})
        except ValueError:
            value = None
        valid[name] = value
    return valid

"""Plants a secret in each string of each record type. The fields come from the models, so new ones are covered."""

import datetime
import types
from collections.abc import Mapping
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from lab.results.archive import open_archive
from lab.results.folder import parse_result, record_bytes
from lab.results.record import Result, Stored
from lab.results.texts import with_texts_changed
from lab.sharing.pack import pack
from lab.sharing.redacted_files import RedactedFiles
from lab.support.secrets import Secrets

RANDOM = "Zx81kQ0pLm27VbN4sT9aWc53YdE6uHj0"
SECRETS = [f"hf_{RANDOM}", RANDOM, f"--api-key {RANDOM}", f"https://bob:{RANDOM}@example.org", f"/home/{RANDOM}/a"]


def record_types(base=Stored):
    for kind in base.__subclasses__():
        yield from [kind] if "command" in kind.model_fields else record_types(kind)


def filled(kind, text_at, place=()):
    """A value of this type with every optional part present. `text_at` gives the string for each place."""
    origin, parts = get_origin(kind), [part for part in get_args(kind) if part not in (type(None), ...)]
    if origin is Literal:
        return parts[0]
    if origin in (Annotated, Union, types.UnionType):
        return filled(parts[0], text_at, place)
    if origin in (dict, Mapping):
        return {filled(parts[0], text_at, (*place, "key")): filled(parts[1], text_at, (*place, "value"))}
    if origin in (tuple, list, set, frozenset):
        parts = parts * 2 if len(parts) == 1 else parts
        return origin(filled(part, text_at, place) for part in parts)
    if issubclass(kind, BaseModel):
        fields = {name: field for name, field in kind.model_fields.items() if not field.exclude and name != "path"}
        return kind.model_construct(**{n: filled(f.annotation, text_at, (*place, n)) for n, f in fields.items()})
    if kind is str:
        return text_at(place)
    day = {datetime.datetime: datetime.datetime(2025, 1, 1), datetime.date: datetime.date(2025, 1, 1)}
    return day.get(kind) or kind(1)


def places_of(kind):
    places = set()
    filled(kind, lambda place: places.add(place) or "")
    return sorted(places)


def planted(kind, place, secret):
    return filled(kind, lambda here: secret if here == place else "plain")


@pytest.mark.parametrize("kind", list(record_types()))
@pytest.mark.slow
def test_no_field_of_any_record_keeps_a_secret(kind):
    assert {("request", "command"), ("request", "variables", "key"), ("failure", "frames", "file")} < {*places_of(kind)}
    for place in places_of(kind):
        # This one must be a name that Python can import, or the result would not open.
        for secret in SECRETS[:2] if place == ("request", "expect", "site") else SECRETS:
            stored = record_bytes(planted(kind, place, secret))
            assert RANDOM.encode() in stored, place
            redacted = RedactedFiles({"result.json": stored}).files["result.json"]
            assert RANDOM.encode() not in redacted, place
            assert isinstance(parse_result(redacted, "it"), kind)


@settings(max_examples=20)
@given(st.sampled_from(SECRETS[:2]), st.sets(st.sampled_from(places_of(Result)), min_size=10))
def test_nothing_that_pack_writes_keeps_a_planted_secret(tmp_path_factory, secret, places):
    folder = tmp_path_factory.mktemp("result")
    result = filled(Result, lambda place: secret if place in places else "plain")
    (folder / "result.json").write_bytes(record_bytes(result))
    (folder / result.request.script).write_text("pass")
    packed = pack(folder, folder)
    archive = open_archive(packed.path)
    assert archive.result.request.script in archive.files
    assert RANDOM not in f"{archive}{packed.path.name}{packed.comment.read_text()}"


@pytest.mark.parametrize("word", ["reproduced", "transformers", "4.5.0.1"])
def test_a_passed_value_that_spells_a_name_by_chance_goes_only_from_free_text(word):
    result = filled(Result, lambda _: word)
    stored = with_texts_changed(result, Secrets(passed_through=[word]).hide)
    assert (stored.verdict, stored.packages, stored.failure.site) == ("reproduced", {word: word}, word)
    assert (stored.reason, stored.request.variables) == ("[hidden]", {"[hidden]": "[hidden]"})


def test_a_value_goes_when_only_its_key_gives_it_away():
    result = filled(Result, lambda _: "plain")
    variables = {"DB_PASSWORD": "hunter", "MASTER_ADDR": "gpu-07", "HEAD_DIM": "256"}
    result = result.model_copy(update={"passes": (result.passes[0].model_copy(update={"variables": variables}),)})
    redacted = parse_result(RedactedFiles({"result.json": record_bytes(result)}).files["result.json"], "it")
    assert list(redacted.passes[0].variables.values()) == ["[hidden]", "private.invalid", "256"]

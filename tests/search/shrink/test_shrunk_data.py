"""What a script may hold of the job's strings, numbers and variables."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from lab.guest.protocol.calls import Argument, Constant, Container, OwnCode
from lab.model.machine import this_machine
from lab.model.options import RunOptions
from lab.model.repro import command_repro
from lab.run.job import Job
from lab.search.shrink.script import code_of
from lab.search.shrink.smaller import real_values_in
from lab.search.shrink.strings import versions_of
from lab.search.shrink.variables import JobVariables
from lab.support.secrets import Secrets
from tests.search.shrink.calls import recipe, tensor
from tests.search.shrink.test_shrinking import shrunk

TOKEN = "Zq8vK2mN4pR7sT1wX5yB9cD3fG6hJ0kL"


def codes(made, *strings, real_values=False):
    made = replace(made, call=replace(made.call, users_strings=list(strings)))
    return [code_of(each) for each in versions_of(made, Secrets({"MY_TOKEN": TOKEN}), real_values=real_values)]


def test_strings_and_keys_get_stand_ins_and_a_secret_gets_one_even_with_real_values():
    tables = Container("dict", [Argument("Jane", tensor(4, 16), True, True)])
    made = recipe(tables=tables, who="Jane", token=f"Bearer {TOKEN}", act="silu", path="/data/x", optional=["path"])
    first, second, real = codes(made, "Jane", "/data/x", real_values=True)
    assert 'work({"text_1": text_1}, "text_1", "text_2", "silu")' in first
    assert 'path="text_3"' in second
    assert 'work({"Jane": Jane}, "Jane", "text_1", "silu", path="/data/x")' in real
    assert codes(made, "Jane", "/data/x") == [first, second]


def test_a_string_that_a_kernel_reads_from_a_global_gets_a_stand_in():
    kernel = OwnCode("work", [], "WHO = tl.constexpr('Jane')\n\n\n@triton.jit\ndef work(): ...", ["Jane"])
    assert "WHO = tl.constexpr('text_1')" in codes(recipe(kernel, grid=[1]), "Jane")[0]


@given(st.integers(10**6, 10**12).map(lambda number: number * 1000 + 777), st.sampled_from(["ids", "rows"]))
def test_an_index_that_only_has_to_be_out_of_range_becomes_the_first_such(number, name):
    def fails(made):
        indexes = made.at((name,))
        return made.sizes.now(3) == 3 and max(indexes.values or [0]) >= 100

    start = recipe(table=tensor(100, 16), **{name: tensor(3, values=[3, number, 5])}, account=number + 1)
    assert real_values_in(start) == [name, "account"]
    best = shrunk(start, fails)
    assert (str(number)[:-1] in code_of(best), ", 100, " in code_of(best), real_values_in(best)) == (False, True, [])


def test_a_large_number_that_the_failure_needs_exactly_is_a_real_value():
    best = shrunk(recipe(x=tensor(2), account=123456789), lambda made: made.at(("account",)).value == 123456789)
    assert real_values_in(best) == ["account"]


def test_a_list_of_token_ids_is_replaced():
    ids = list(range(7001, 7301, 7))
    start = recipe(x=tensor(2), tokens=Container("list", [Argument("", Constant(each), False) for each in ids]))
    assert real_values_in(start) == ["tokens"]
    assert not any(str(each) in code_of(shrunk(start, lambda made: True)) for each in ids)


def test_variables_are_sorted_by_what_they_may_give_away(monkeypatch):
    for name, value in {"DEBUG": "1", "CUSTOMER": "Jane"}.items():
        monkeypatch.setenv(name, value)
    given = ["PYTORCH_ALLOC_CONF=expandable_segments:True", "DATA=/data", "DB_PASSWORD=12345", "CUDA_VISIBLE_DEVICES=3"]
    options = RunOptions.checked(env=["DEBUG", "CUSTOMER", *given])
    assert JobVariables.of(Job.of(command_repro("true"), options, this_machine())) == JobVariables(
        {"DEBUG": "1", "PYTORCH_ALLOC_CONF": "expandable_segments:True"},
        {"DATA": "/data"},
        ["CUSTOMER", "DB_PASSWORD"],
        {"CUDA_VISIBLE_DEVICES"},
    )

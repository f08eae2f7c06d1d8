"""The moves of a shrink and the code that it writes, against made-up failures."""

import ast
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.guest.protocol.calls import Argument, Built, Constant, Container, Imported, Opaque, OwnCode
from lab.search.shrink.matters import what_matters
from lab.search.shrink.script import code_of
from lab.search.shrink.smaller import Shrinker, first_tries, real_values_in, with_threshold
from tests.search.shrink.calls import arguments, recipe, tensor


def shrunk(start, fails):
    assert fails(start)
    shrinker = Shrinker(start, fails, lambda better: None)
    shrinker.shrink(keeps_sizes=False)
    return shrinker.best


def shape(made, name):
    return made.sizes.shape_of(made.at((name,)))


def test_it_keeps_what_the_failure_needs_and_says_so():
    def fails(made):
        return made.at(("initial_state",)) is not None and shape(made, "x")[1] % 16 != 0

    optional = {"bias": tensor(96), "initial_state": tensor(4, 96, 3), "activation": "silu"}
    best = shrunk(recipe(x=tensor(4, 70, 96), **optional, optional=optional), fails)
    assert "batch, tokens, channels, inner = 1, 1, 16, 3\n" in code_of(best)
    assert "work(x, initial_state=initial_state)" in code_of(best)
    needs = what_matters(best, fails, lambda made: not fails(made))
    assert needs == ["initial_state", "a tokens size that 16 does not divide"]


@given(st.lists(st.integers(1, 300), min_size=2, max_size=8), st.integers(1, 40))
def test_packed_lengths_always_add_up_to_the_tokens_and_have_a_state_each(lengths, shortest):
    lengths = [*lengths, 400]
    boundaries = [sum(lengths[:end]) for end in range(len(lengths) + 1)]

    def fails(made):
        packed = made.sizes.packing.lengths
        assert (shape(made, "x")[1], shape(made, "state")[0]) == (sum(packed), len(packed))
        return max(packed) >= shortest

    cu_seqlens = tensor(len(boundaries), values=boundaries)
    start = recipe(x=tensor(1, sum(lengths), 32), state=tensor(len(lengths), 32), cu_seqlens=cu_seqlens, max_seqlen=400)
    code = code_of(shrunk(start, fails))
    assert f"tokens, channels, sequences = {shortest}, 16, 1\n" in code
    assert 'cu_seqlens = torch.tensor([0, tokens], device="cuda")' in code
    assert f"work(x, state, cu_seqlens, {shortest})" in code


def test_boundaries_that_match_no_tensor_keep_the_tokens_as_they_are():
    best = shrunk(recipe(q=tensor(256, 8, 64), cu_seqlens=tensor(4, values=[0, 256, 512, 768])), lambda made: True)
    assert shape(best, "q") == [256, 8, 16]
    assert "[0, 256, 512, 768]" in code_of(best)


def test_sizes_that_depend_on_one_another_change_together():
    start = recipe(
        x=tensor(6, 50, 256), up=tensor(2048, 256), down=tensor(256, 1024), labels=tensor(300, values=[0] * 300)
    )
    best = shrunk(start, lambda made: shape(made, "x")[1] >= 7)
    assert [shape(best, name) for name in ("x", "up", "down", "labels")] == [[1, 7, 16], [32, 16], [16, 16], [7]]


def test_indexes_stay_within_the_table_that_they_were_within():
    best = shrunk(
        recipe(table=tensor(100, 32), rows=tensor(3, values=[99, 5, 42])), lambda made: shape(made, "rows") == [3]
    )
    assert shape(best, "table") == [1, 16]
    assert "torch.tensor([0, 0, 0]" in code_of(best)


def test_token_ids_are_replaced_and_values_that_cannot_be_are_reported():
    ids = list(range(7001, 7031))
    start = recipe(input_ids=tensor(1, 30, values=ids))
    code = code_of(shrunk(start, lambda made: shape(made, "input_ids") == [1, 30]))
    assert "torch.randint(" in code
    assert not any(str(token) in code for token in ids)
    best = shrunk(start, lambda made: made.at(("input_ids",)).values == ids and shape(made, "input_ids") == [1, 30])
    assert real_values_in(best) == ["input_ids"]


def test_a_model_keeps_one_layer_of_the_kind_that_fails():
    kinds = Container("list", [Argument("", Constant(kind), False) for kind in ["linear"] * 3 + ["full"]])
    settings = arguments(hidden_size=4096, num_hidden_layers=4, layer_types=kinds, eps=0.1, optional=["eps"])
    config = Built(Imported("models", "Config"), [Argument(a.name, a.value, True, a.is_optional) for a in settings])
    model = Built(Imported("models", "Model"), arguments(config=config), "torch.bfloat16", False)
    code = code_of(shrunk(recipe(model, x=tensor(2, 9)), lambda made: '"full"' in code_of(made)))
    assert 'config = Config(hidden_size=16, num_hidden_layers=1, layer_types=["full"])\n' in code
    assert 'Model(config).to("cuda", torch.bfloat16).eval()\n' in code


def test_a_large_model_is_first_tried_narrow_and_its_configuration_gets_its_parts_as_dicts():
    sizes = arguments(vocab_size=250_000, hidden_size=4096, num_attention_heads=4, head_dim=256, pad_token_id=249_000)
    text = Built(Imported("transformers", "TextConfig"), [replace(each, by_keyword=True) for each in sizes])
    config = Built(Imported("transformers", "Config"), [Argument("text_config", text, True)])
    start = recipe(Built(Imported("transformers", "Model"), arguments(config=config), None, True), x=tensor(2, 9))
    narrow, whole, *_ = map(code_of, first_tries(replace(start, call=replace(start.call, level="model"))))
    assert "(vocab_size=1024, hidden_size=64, num_attention_heads=4, head_dim=256, pad_token_id=0)" in narrow
    assert "vocab_size=250000, hidden_size=4096" in whole
    assert "Config(text_config=text_config.to_dict())" in whole


def test_a_model_and_its_cache_keep_one_configuration_whose_numbers_are_its_own():
    config = Built(Imported("models", "Config"), [Argument("hidden_size", Constant(64), True)])
    model = Built(Imported("models", "Model"), arguments(config=config), None, True)
    cache = Built(Imported("models", "Cache"), arguments(config=config))
    code = code_of(shrunk(recipe(model, pixels=tensor(3, 16), cache=cache), lambda made: True))
    assert (code.count("Config("), "Config(hidden_size=16)" in code, "Cache(config)" in code) == (1, True, True)


def test_a_launchs_numbers_and_grid_follow_its_tensors():
    kernel = OwnCode("work", ["import triton"], "@triton.jit\ndef work(): ...")
    start = recipe(kernel, grid=[37, 4], x=tensor(37, 208), stride_x=208, N=208, count=37 * 208, BLOCK=64)
    assert "work[(rows, triton.cdiv(N, 64))](x, x.stride(0), N, x.numel(), 64)" in code_of(
        shrunk(start, lambda made: True)
    )
    unexplained = recipe(kernel, grid=[108], x=tensor(37, 208))
    assert shape(shrunk(unexplained, lambda made: True), "x") == [37, 208]


def test_a_size_that_a_tile_divides_stays_a_multiple_of_it():
    assert shape(shrunk(recipe(x=tensor(1, 512, 32), chunk_size=64), lambda made: True), "x") == [1, 64, 16]


def test_a_call_that_needs_an_opaque_value_has_no_recipe():
    assert recipe(x=tensor(2), cache=Opaque("Cache")) is None
    made = recipe(x=tensor(2), cache=Opaque("Cache"), scale=0.5, optional=["cache", "scale"])
    assert "work(x, scale=0.5)" in code_of(made)


@given(st.integers(2, 5000))
def test_the_threshold_of_an_overflow_is_exact(threshold):
    best = with_threshold(recipe(x=tensor(5001, 1 << 20)), 5001, lambda made: shape(made, "x")[0] >= threshold)
    assert shape(best, "x")[0] == threshold


@given(st.text(), st.sampled_from(["x", "lambda", "torch", "input", "", "batch"]))
def test_any_text_stays_a_string_and_any_name_a_free_variable(text, name):
    items = Container("list", [Argument("", tensor(2, 3, 4), False)])
    tree = ast.parse(code_of(recipe(mode=text, **{name or "states": items})))
    assert tree.body[-2].value.args[0].value == text
    assigned = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store]
    assert len(assigned) == len(set(assigned))
    assert "torch" not in assigned


def shrink(user, *arguments):
    return user.lab("shrink", *arguments, "--python", sys.executable, "--json")


@pytest.mark.parametrize(
    ("code", "verdict", "why"),
    [
        ("pass", "clean", "there is no failure to shrink"),
        ("assert 1 == 2", "reproduced", "no single call shows the failure"),
        ("import not_installed", "untestable", "there is no failure to shrink"),
    ],
)
def test_without_a_failing_call_it_says_why_and_writes_nothing(user, code, verdict, why):
    answer = shrink(user, user.script(code), "-o", "small.py")
    assert (answer.code, answer["verdict"], answer["path"], answer["level"]) == (125, verdict, None, None)
    assert why in answer["reason"]
    assert not (user.folder / "small.py").exists()


@pytest.mark.parametrize(("output", "why"), [("case.py", "never overwrites"), ("small.txt", "ends in .py")])
def test_a_bad_target_is_refused_before_anything_runs(user, output, why):
    answer = shrink(user, user.script("open('ran', 'w')"), "-o", output)
    assert (answer.code, why in answer["error"]) == (129, True)
    assert [path.name for path in user.folder.iterdir()] == ["case.py"]


def test_an_earlier_result_is_run_again_with_its_python_and_variables(user):
    script = user.script("import os, beside; assert os.environ['MODE'] != 'bad', 'the mode is bad'")
    user.write("beside.py", "")
    earlier = user.run(script, "--python", sys.executable, "--env", "MODE=bad", "--env", "KEPT", KEPT="a secret value")
    assert "--env KEPT" in user.lab("shrink", earlier["path"], "--json")["error"]
    answer = user.lab("shrink", earlier["path"], "--env", "KEPT", "--json", KEPT="1")
    assert answer["failure"]["message"] == "AssertionError: the mode is bad"


def test_a_run_with_no_call_to_grow_is_not_clean_and_a_search_refuses_to_grow(user, index):
    answer = user.run(user.script("pass"), "--grow", "--python", sys.executable)
    assert (answer.code, answer["reason"]) == (125, "the run is clean, but none of its calls could be fully grown")
    search = user.lab("bisect", "thing", "1", "2", "--repro", "case.py", "--grow")
    assert (search.code, "--grow is for `lab run`" in search.stderr) == (129, True)

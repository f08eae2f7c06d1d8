"""The reader of Triton's IR, on modules that are written here in MLIR's generic form."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.guest.executors.triton.mlir import Module

# Its package loads only inside a run.

texts = st.lists(st.sampled_from([*'<>(){}[],"\\#%^:=\né a', " loc(", " -> ", "}> ", "} : (", "({", "#loc1"])).map(
    "".join
)
types = st.tuples(
    st.lists(st.integers(1, 4096), max_size=3).map(tuple), st.sampled_from(["i1", "i64", "bf16", "!tt.ptr<f32>"])
)


def quoted(text):
    is_plain = lambda byte: 32 <= byte < 127 and chr(byte) != '"'  # noqa: E731
    return '"' + "".join(chr(b) if is_plain(b) else f"\\{b:02X}" for b in text.replace("\\", "\\\\").encode()) + '"'


def spelled(shape, element):
    return f"tensor<{'x'.join([*map(str, shape), element])}>" if shape else element


def module_of(*lines, file="kernel.py"):
    return Module(
        "\n".join(
            [
                '"builtin.module"() ({',
                '"tt.func"() <{function_type = (i32) -> (), sym_name = "kernel"}> ({',
                '^bb0(%arg0: i32 loc("n"(#loc1))):',
                *lines,
                '"tt.return"() : () -> () loc(#loc1)',
                "}) : () -> () loc(#loc1)",
                "}) : () -> () loc(#loc1)",
                f"#loc1 = loc({quoted(file)}:7:0)",
                '#loc2 = loc("/site/triton/language/standard.py":290:36)',
                "#loc3 = loc(callsite(#loc2 at #loc1))",
            ]
        )
    )


@given(texts, texts)
def test_any_text_in_a_property_or_an_attribute_is_read_back(first, second):
    attributes = f"<{{one = {quoted(first)}, n = 3 : i32}}> {{two = {quoted(second)}}}"
    line = f'%0 = "a.b"(%arg0) {attributes} : (i32) -> i1 loc(#loc1)'
    operation = module_of(line).operations[1]
    assert (operation.text("one"), operation.number("n"), operation.text("two")) == (first, 3, second)
    assert operation.results[0].type == ((), "i1")


@given(texts)
def test_a_line_is_the_callers_whatever_its_file_is_called(file):
    module = module_of('"a.b"() : () -> () loc(#loc3)', file=file)
    assert module.lines_of(module.operations[1]) == [(file, 7)]


@given(st.lists(types, min_size=2, max_size=5), st.integers(0, 3), st.data())
def test_results_keep_their_types_and_their_users_at_any_depth(results, depth, data):
    used = data.draw(st.integers(0, len(results) - 1))
    module = module_of(
        f'%0:{len(results)} = "a.make"() : () -> ({", ".join(spelled(*each) for each in results)}) loc(#loc1)',
        *['"a.around"(%arg0) ({'] * depth,
        f'"a.use"(%0#{used}) : ({spelled(*results[used])}) -> () loc(#loc1)',
        *["}) : (i32) -> () loc(#loc1)"] * depth,
    )
    make, *around, use = module.operations[1:-1]
    assert [result.type for result in make.results] == results
    assert use.operands == [result for result in make.results if result.is_used] == [make.results[used]]
    assert [len(list(each.nested())) for each in around] == list(range(depth + 1, 1, -1))


def test_the_usual_form_is_refused():
    with pytest.raises(ValueError, match="not generic MLIR"):
        module_of("%0 = arith.addi %arg0, %arg0 : i32")

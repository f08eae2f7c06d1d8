"""The parts of the executor that need neither a compiler nor torch."""

import ctypes

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.guest.executors.cuda.lowering.flow import Flow
from lab.guest.executors.cuda.lowering.ir import Function, Instruction, Layouts, Value, parse_function, split
from lab.guest.executors.cuda.lowering.ptx import function_for
from lab.guest.executors.cuda.toolkit.diagnostics import why_unsupported
from lab.guest.executors.cuda.toolkit.options import parse

SCALARS = {"i8": ctypes.c_int8, "half": ctypes.c_int16, "float": ctypes.c_float, "ptr": ctypes.c_void_p}


def struct_of(members, is_packed):
    text = f"{{ {', '.join(each for each, _ in members)} }}"
    fields = {"_fields_": [(f"f{index}", kind) for index, (_, kind) in enumerate(members)]}
    packing = {"_pack_": 1, "_layout_": "ms"} if is_packed else {}
    return f"<{text}>" if is_packed else text, type("Struct", (ctypes.Structure,), packing | fields)


TYPES = st.recursive(
    st.sampled_from(list(SCALARS.items())),
    lambda inner: (
        st.builds(lambda each, count: (f"[{count} x {each[0]}]", each[1] * count), inner, st.integers(1, 5))
        | st.builds(struct_of, st.lists(inner, min_size=1, max_size=4), st.booleans())
    ),
    max_leaves=8,
)


@given(TYPES)
def test_a_types_layout_is_that_of_c(kind):
    text, in_c = kind
    assert (Layouts({}).size(text), Layouts({}).alignment(text)) == (ctypes.sizeof(in_c), ctypes.alignment(in_c))


@given(st.lists(TYPES.map(lambda kind: kind[0]) | st.just('%"a, (b"'), max_size=5))
def test_a_list_is_split_only_at_its_own_commas(parts):
    assert split(", ".join(parts) + "), beyond") == parts


def test_instructions_are_read_with_their_types():
    text = """define internal { i32, i1 } @f(ptr noundef align 4 %0, <2 x half> %named) #1 !dbg !4 {
  %2 = load atomic volatile i32, ptr getelementptr (i8, ptr @g, i64 4) syncscope("block") seq_cst, align 4, !dbg !7
  %3 = fcmp contract olt <2 x half> %named, splat (half 0xH3C00)
  switch i32 %2, label %4 [
    i32 1, label %4
  ], !dbg !8

4:                                                ; preds = %1, %1
  %5 = phi { i32, i1 } [ { i32 1, i1 false }, %1 ], [ zeroinitializer, %1 ]
  %6 = extractvalue { i32, i1 } %5, 1
  %7 = tail call noundef range(i32 0, 33) i32 @llvm.ctpop.i32(i32 %2) #3
  ret { i32, i1 } %5
}"""
    function = parse_function(text, Layouts({}))
    assert [str(each.result) for each in function if each.result] == [
        "i32 %.2", "<2 x i1> %.3", "{ i32, i1 } %.5", "i1 %.6", "i32 %.7",
    ]  # fmt: skip
    load, _, switch = function.blocks["%.1"]
    assert (load.operands, load.alignments, load.location) == (
        [Value("ptr", "getelementptr (i8, ptr @g, i64 4)")],
        [4],
        "!7",
    )
    assert (switch.labels, function.returns) == (["%.4", "%.4"], "{ i32, i1 }")


@st.composite
def graphs(draw):
    """Block 0 is the entry, and the last one returns."""
    count = draw(st.integers(2, 8))
    targets = st.lists(st.integers(1, count - 1), min_size=1, max_size=2)
    return [*(draw(targets) for _ in range(count - 1)), []]


def returns_without(successors, start, avoided):
    seen, waiting = set(), [start]
    while waiting:
        if (block := waiting.pop()) not in seen and block != avoided:
            seen.add(block)
            waiting += successors[block]
    return len(successors) - 1 in seen


@given(graphs())
def test_the_join_of_a_choice_lies_on_every_way_to_the_end(successors):
    blocks = {
        f"%{index}": [Instruction("", "br" if targets else "ret", labels=[f"%{each}" for each in targets])]
        for index, targets in enumerate(successors)
    }
    flow = Flow(Function("@f", "void", [], blocks), lambda _: False)
    for block, targets in enumerate(successors[:-1]):
        join = flow.join_of_a_choice(f"%{block}")
        if join:
            assert not returns_without(successors, block, int(join[1:]))
        elif all(each > index for index, later in enumerate(successors) for each in later):
            pytest.fail(f"block {block}, which goes to {targets}, has no join in a graph without loops")


@pytest.mark.parametrize(
    ("arguments", "card", "expected"),
    [
        ("", 80, 52),
        ("-arch=native", 89, 89),
        ("-arch sm_75", 90, 75),
        ("-arch=sm_90a", 100, None),
        ("--gpu-architecture=compute_80 --gpu-code=sm_80", 90, None),
        ("-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90", 86, 80),
        ("-gencode arch=compute_86,code=sm_86", 80, None),
        ("-gencode arch=compute_80,code=[sm_80,compute_80]", 120, 80),
        ("-gencode=arch=compute_86,code=compute_86 -gencode=arch=compute_80,code=sm_80", 89, 80),
    ],
)
def test_the_architecture_is_the_one_that_the_card_would_run(arguments, card, expected):
    assert parse(arguments.split()).architecture(card, 52) == expected


def test_options_keep_their_values_apart_from_the_inputs():
    words = "--threads 4 -lineinfo -Xptxas -v -Iinc -isystem sys -DN=2 --compiler-options '-fPIC',-DM -lm -O3 -c a.cu -o a.o"
    options = parse(words.split())
    assert (options.inputs, options.last("o"), options.listed("l"), options.last("O")) == (["a.cu"], "a.o", ["m"], "3")
    assert options.for_clang == ["-std=gnu++17", "-I", "inc", "-isystem", "sys", "-D", "N=2", "-DM"]


@pytest.mark.parametrize(
    ("messages", "is_a_mistake"),
    [
        ("a.cu:3:9: error: expected ';' after expression", True),
        ("a.cu:3:9: error: use of undeclared identifier 'lenght'", True),
        ("a.cu:3:9: error: use of undeclared identifier 'known_to_nvcc'", False),
        ("a.cu:3:9: error: use of undeclared identifier '__nv_anything'", False),
        ("a.cu:3:9: error: no matching function for call to 'scale'\na.cu:1:1: note: candidate", True),
        ("a.cu:3:9: error: no matching function for call to 'max'\n/usr/include/x.h:1:1: note: candidate", False),
        ("a.cu:3:9: error: call to 'min' is ambiguous", False),
        ("a.cu:1:10: fatal error: 'mine.cuh' file not found\n 1 | #include \"mine.cuh\"", True),
        ("a.cu:1:10: fatal error: 'cutlass/cutlass.h' file not found\n 1 | #include \"cutlass/cutlass.h\"", False),
        ("HOME/include/cub/a.cuh:3:9: error: expected expression", False),
        ("clang: error: unable to execute command: Killed", False),
    ],
)
def test_only_a_plain_mistake_is_blamed_on_the_source(tmp_path, messages, is_a_mistake):
    (tmp_path / "include/crt").mkdir(parents=True)
    (tmp_path / "include/crt/math.h").write_text("/* lenght(x) */\nextern float known_to_nvcc(float x);\n")
    assert (why_unsupported(messages.replace("HOME", str(tmp_path)), str(tmp_path)) is None) == is_a_mistake


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("add.rz.f32 $0, $1, $1;", "the PTX instruction add.rz.f32"),
        ("ld.param.u32 $0, [$1];", "the PTX instruction ld.param.u32"),
        ("mov.u32 $0, %smid;", "the register %smid of inline assembly"),
        ("{ .reg .pred p;", "inline assembly that spans several statements"),
        ("@elsewhere mov.u32 $0, 1;", "the register elsewhere of inline assembly"),
    ],
)
def test_an_instruction_is_refused_unless_all_of_it_is_understood(text, reason):
    assert f'lab_call_unsupported_here((u64)"{reason}")' in function_for("f", text, "=r,r")

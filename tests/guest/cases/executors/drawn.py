"""Kernels and launches that are drawn at random from a seed, and compared with numpy."""

import importlib.util
import random
import tempfile
from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl
from harness import case

LEAVES = ["row", "column", "program", "small", "large", "loaded", "(row * 8 + column)", "(program * large)"]
# Each form is written for Triton and for numpy. A divisor is positive, and both round the quotient towards zero.
FORMS = [
    *((form, form) for form in ("({} + {})", "({} - {})", "({} * {})", "({} & {})", "({} | {})", "({} ^ {})")),
    *((form, form) for form in ("({} << 7)", "({} >> 3)", "({} * 65537)", "({} * -3)")),
    ("({} // 5)", "divided({}, 5)"),
    ("({} % 7)", "np.fmod({}, 7)"),
    ("({} // ({} & 15 | 1))", "divided({}, {} & 15 | 1)"),
    ("tl.minimum({}, {})", "np.minimum({}, {})"),
    ("tl.where({} < {}, {}, {})", "np.where({} < {}, {}, {})"),
    ("tl.where({} >= {}, {}, {})", "np.where({} >= {}, {}, {})"),
    ("{}.to(tl.int64)", "{}.astype(np.int64)"),
    ("{}.to(tl.int8).to(tl.int32)", "{}.astype(np.int8).astype(np.int32)"),
    ("{}.to(tl.int32).to(tl.uint32).to(tl.int64)", "{}.astype(np.uint32).astype(np.int64)"),
]
KERNEL = """
import triton
import triton.language as tl

@triton.jit
def evaluate(x, out, small, large):
    row, column, program = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :], tl.program_id(0)
    loaded = tl.load(x + row * 8 + column)
    out += program * 32 + row * 8 + column
"""


def expression(draw, depth):
    if depth == 0:
        return [draw.choice(LEAVES)] * 2
    forms = draw.choice(FORMS)
    parts = [expression(draw, draw.randrange(depth)) for _ in range(forms[0].count("{}"))]
    return [form.format(*texts) for form, texts in zip(forms, zip(*parts, strict=True), strict=True)]


def divided(a, b):
    return (a - np.fmod(a, b)) // b


@case
def integers_wrap_as_in_numpy():
    draw = random.Random(0)
    drawn = [expression(draw, 4) for _ in range(150)]
    stores = [f"    tl.store(out + {index * 96}, {text})\n" for index, (text, _) in enumerate(drawn)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "drawn_kernel.py").write_text(KERNEL + "".join(stores))
        specification = importlib.util.spec_from_file_location("drawn_kernel", Path(folder, "drawn_kernel.py"))
        module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        for small, large in ((3, 1_000_000_007), (-5, -2_147_483_647), (7, 9)):
            x, out = torch.randint(-(2**31), 2**31, (4, 8)).int(), torch.zeros(150, 3, 4, 8, dtype=torch.int64)
            module.evaluate[(3,)](x, out, small, large)
            names = dict(zip(("program", "row", "column"), np.indices((3, 4, 8), np.int32), strict=True))
            names |= {"small": np.int32([small]), "large": np.int32([large]), "loaded": x.cpu().numpy()}
            for (text, for_numpy), got in zip(drawn, out.cpu().numpy(), strict=True):
                assert (got == eval(for_numpy, globals(), names)).all(), text


@triton.jit(do_not_specialize=range(3, 11))
def move(x, y, holes, start, step, down, across, rows, columns, first, turns, STORES: tl.constexpr):
    program, row, column = tl.program_id(0), tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    for turn in range(turns + program % 2):
        there = x + start + (program + turn) * step + row * down + column * across
        here = y + (program * 3 + turn) * 32 + row * 8 + column
        mask = (program + row < rows) & (column < columns) & (column >= first) & (tl.load(holes + column) == 0)
        if STORES:
            tl.store(there, 1, mask)
        else:
            tl.store(here, tl.load(there, mask, other=-1))


@case
def accesses_fail_just_where_numpy_says():
    draw, overruns = random.Random(0), 0
    program, turn, row, column = np.indices((5, 3, 4, 8))
    for _ in range(300):
        start, step, down, across = draw.randrange(200), *(draw.choice([-9, -1, 0, 1, 2, 8, 20]) for _ in range(3))
        rows, columns, first, turns = draw.randrange(12), draw.randrange(12), draw.randrange(-3, 3), draw.randrange(3)
        holes, stores = np.array([draw.random() < 0.05 for _ in range(8)]), draw.random() < 0.5
        runs = turn < turns + program % 2
        is_on = runs & (program + row < rows) & (column < columns) & (column >= first) & ~holes
        places = start + (program + turn) * step + row * down + column * across
        # The tensor ends at the last lane that is on, or just before it.
        length = max(1, places[is_on].max(initial=0) + draw.choice([0, 1, 1, 100]))
        x, y = torch.arange(2, length + 2), torch.zeros(5, 3, 4, 8, dtype=torch.int64)
        numbers = start, step, down, across, rows, columns, first, turns
        is_outside = (is_on & ((places < 0) | (places >= length))).any()
        try:
            move[(5,)](x, y, torch.tensor(holes).int(), *numbers, stores)
            is_found = False
        except RuntimeError as error:
            is_found = "[illegal-address]" in str(error)
        assert is_found == is_outside, numbers
        overruns += is_found
        if stores and not is_found:
            assert set(torch.nonzero(x == 1).ravel().tolist()) == set(places[is_on]), numbers
        elif not is_found:
            assert (y.cpu().numpy() == np.where(is_on, places + 2, -1) * runs).all(), numbers
    assert 50 < overruns < 250

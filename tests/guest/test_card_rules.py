"""Rules that need a card of their own, or a process of their own, since a failed capture spoils torch's state."""

import textwrap

import pytest

pytestmark = [pytest.mark.real, pytest.mark.long, pytest.mark.xdist_group("card-rules")]

START = "import sys, torch, triton, triton.language as tl\n"
FILL = """
@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1.0)
x = torch.zeros(64, device="cuda")
"""
PRODUCTS = """
@triton.jit
def products(a, c, steps, ROWS: tl.constexpr, TWICE: tl.constexpr):
    m, n, k = tl.arange(0, ROWS), tl.arange(0, 256), tl.arange(0, 32)
    first, second = tl.zeros((ROWS, 256), tl.float32), tl.zeros((ROWS, 256), tl.float32)
    for step in range(steps):
        left = tl.load(a + step * 8192 + m[:, None] * 32 + k)
        first = tl.dot(left, tl.load(a + step * 8192 + k[:, None] * 256 + n), first)
        if TWICE:
            second = tl.dot(left, tl.load(a + step * 4096 + k[:, None] * 256 + n), second)
    tl.store(c + m[:, None] * 256 + n, (first * second if TWICE else first).to(tl.float16))
a, c = (torch.ones(2**17, dtype=torch.float16, device="cuda") for _ in "ac")
"""
CASES = {
    "tuning in a capture": (
        "a100",
        FILL
        + """
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=[])(fill)[(1,)](x)
""",
        "operation not permitted when stream is capturing",
    ),
    "the first backward product in a capture": (
        "a100",
        """
x = torch.ones(8, 8, device="cuda", requires_grad=True)
x @ x.detach()
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    (x @ x.detach()).sum().backward()
""",
        "cublasCreate",
    ),
    "an instruction that the card lacks": (
        "a100",
        FILL.replace("    tl.store", "    tl.extra.cuda.gdc_wait()\n    tl.store") + "fill[(1,)](x, 64)",
        "requires .target sm_90",
    ),
    "too much tensor memory": (
        "b200",
        PRODUCTS + "products[(1,)](a, c, 2, 256, True, num_warps=8, num_stages=1)",
        "out of resource: tensor memory",
    ),
    "a late pass of the compiler fails": (
        "b200",
        PRODUCTS + "products[(1,)](a, c, 1, 512, False, num_warps=8)",
        "PassManager::run failed",
    ),
    "cards without peer access": (
        "rtx4090",
        FILL + "fill[(1,)](x.to('cuda:1'), 64)",
        "cannot be accessed from Triton",
    ),
}


def run(user, code, card, *packages):
    script = user.script(START + textwrap.dedent(code), dependencies=["torch==2.10.0", "numpy", *packages])
    return user.run(script, f"--card={card}", "--gpus=2")


@pytest.mark.parametrize(("card", "code", "words"), CASES.values(), ids=CASES)
def test_what_a_card_refuses_is_reproduced(real_user, card, code, words):
    answer = run(real_user, code, card)
    assert answer["verdict"] == "reproduced", answer["reason"]
    assert words in f"{answer['failure']['message']} {answer['failure']['cause']}"


def test_a_probe_prints_nothing_of_its_own(real_user):
    code = """
        x = torch.ones(64, 64, device="cuda", dtype=torch.bfloat16)
        torch._grouped_mm(x, torch.stack([x, x]).mT, offs=torch.tensor([32, 64], device="cuda", dtype=torch.int32))
    """
    answer = run(real_user, code, "h100")
    assert (answer["verdict"], answer.file("run/stderr.log")) == ("clean", "")


@pytest.mark.parametrize(
    ("package", "code", "name"),
    [
        ("numba==0.61.2", "from numba import cuda\ncuda.jit(lambda x: None)[1, 1](cuda.device_array(4))", "Numba"),
        pytest.param(
            "cupy-cuda12x==13.6.0", "import cupy\nprint(cupy.arange(4) + 1)", "CuPy", marks=pytest.mark.exhaustive
        ),
    ],
)
def test_another_kernel_language_is_named(real_user, package, code, name):
    answer = run(real_user, code, "a100", package)
    assert (answer["verdict"], f"the GPU code of {name}" in answer["reason"]) == ("untestable", True), answer["reason"]

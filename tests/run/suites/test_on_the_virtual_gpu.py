"""The gate for test suites, with real pytest, torch and Triton on the virtual GPU."""

import json

import pytest

pytestmark = [pytest.mark.real, pytest.mark.long]

PACKAGES = ("--with=torch==2.10.0", "--with=numpy", "--with=pytest", "--backend=venv", "--device=virtual")
KERNELS = """
    import torch, triton, triton.language as tl

    @triton.jit
    def scale_kernel(x, y, D: tl.constexpr, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * D + tl.arange(0, BLOCK)
        tl.store(y + offsets, 2 * tl.load(x + offsets), mask=tl.arange(0, BLOCK) < D)

    @triton.jit
    def shift_kernel(x, y, n, BLOCK: tl.constexpr):
        offsets = tl.arange(0, BLOCK)
        tl.store(y + offsets + 1, tl.load(x + offsets, mask=offsets < n), mask=offsets < n)

    def scale(x):
        y = torch.empty_like(x)
        scale_kernel[(len(x),)](x, y, x.shape[1], triton.next_power_of_2(x.shape[1]))
        return y

    def shift(x):
        y = torch.zeros_like(x)
        shift_kernel[(1,)](x, y, len(x), 64)
        return y
"""
TESTS = """
    import pytest, torch
    from ops import scale, shift

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
    @pytest.mark.parametrize("D", [60, 64])
    def test_scale(D, dtype):
        if dtype is torch.bfloat16 and not torch.cuda.is_bf16_supported():
            pytest.skip("no bf16")
        x = torch.randn(3, D, dtype=dtype, device="cuda")
        torch.testing.assert_close(scale(x), 2 * x)

    def test_tolerance():
        x = torch.randn(3, 64, device="cuda")
        torch.testing.assert_close(scale(x), 2.001 * x)

    def test_shift():
        shift(torch.randn(16, device="cuda"))
"""
# After its first fault, this virtual GPU refuses all work, as a card does.
STICKY = """
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    faults, synchronize = [], torch.cuda.synchronize

    def refuse_after_a_fault():
        if faults:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    class Sticky(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            refuse_after_a_fault()
            if operator is torch.ops.aten.erfinv.default:
                faults.append(operator)
            return operator(*args, **(kwargs or {}))

    Sticky().__enter__()
    torch.cuda.synchronize = lambda device=None: (refuse_after_a_fault(), synchronize(device))
"""


def test_two_planted_bugs_are_both_named_with_their_tests(real_user):
    real_user.write("planted/ops.py", KERNELS)
    real_user.write("planted/test_ops.py", TESTS)
    answer = real_user.run("--command", "pytest -x planted", "--findings-only", *PACKAGES)
    assert (answer["verdict"], answer["tests"]) == (
        "reproduced",
        {"passed": 2, "failed": 4, "skipped": 0, "untestable": 0},
    )
    assert {each["kernel"]: [test.partition("::")[2] for test in each["tests"]] for each in answer["findings"]} == {
        "scale_kernel": ["test_scale[60-dtype0]", "test_scale[60-dtype1]"],
        "shift_kernel": ["test_shift"],
    }
    assert "D=60" in answer.file("summary.md")
    places = [
        each["locations"][0]["physicalLocation"]
        for each in json.loads(answer.file("findings.sarif"))["runs"][0]["results"]
    ]
    assert [(place["artifactLocation"]["uri"], place["region"]["startLine"]) for place in places] == [
        ("planted/ops.py", 7),
        ("planted/ops.py", 12),
    ]


def test_a_sticky_error_costs_only_its_own_test(real_user):
    real_user.write("sticky/conftest.py", STICKY)
    real_user.write(
        "sticky/test_sticky.py",
        """
        import pytest, torch

        def test_culprit():
            torch.zeros(2, device="cuda").erfinv()

        @pytest.mark.parametrize("n", range(5))
        def test_after(n):
            assert torch.ones(n, device="cuda").sum().item() == n
        """,
    )
    answer = real_user.run("--command", "pytest sticky", *PACKAGES)
    assert answer["tests"] == {"passed": 5, "failed": 1, "skipped": 0, "untestable": 0}
    assert (answer["verdict"], answer["failure"]["test"]) == ("reproduced", "sticky/test_sticky.py::test_culprit")
    assert any("It fails alone too" in note for note in answer["notes"])


DEATHS = """
    import ctypes, torch, triton, triton.language as tl

    @triton.jit
    def fill(y, BLOCK: tl.constexpr):
        tl.store(y + tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), 1.0)

    @triton.jit
    def square(y, BLOCK: tl.constexpr):
        at = y + tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
        tl.store(at, tl.dot(tl.load(at), tl.load(at)))

    def new(*shape):
        return torch.empty(*shape, device="cuda")

    def test_grid():
        fill[(1, 2**16)](new(2**16), 1)

    def test_compiling():
        fill[(1,)](new(3), 3)

    def test_shared_memory():
        square[(1,)](new(256, 256).zero_(), 256, num_warps=16)

    def test_replay_on_freed_memory():
        y, graph = new(2**22), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            fill[(1,)](y, 8)
        del y
        torch.cuda.empty_cache()
        graph.replay()

    def test_after_a_skipped_kernel():
        y = new(8)
        ctypes.CDLL("libcuda.so.1").cudaLaunchKernel(*[None] * 8)
        fill[(1,)](y, 4)
        y.sum().item()

    def test_ordinary_failure():
        def refuse(fresh, partly_written):
            raise ValueError("pytest prints the arguments of this frame")

        y = new(8)
        y[0] = 1
        refuse(new(8), y * 2)
"""


def test_only_what_a_card_would_die_of_fails_the_gate(real_user):
    real_user.write("deaths/test_deaths.py", DEATHS)
    answer = real_user.run("--command", "pytest deaths", "--findings-only", *PACKAGES)
    assert {each["test"].partition("::")[2]: each["kind"] for each in answer["findings"]} == {
        "test_grid": "exception",
        "test_compiling": "exception",
        "test_shared_memory": "triton-out-of-resources",
        "test_replay_on_freed_memory": "illegal-address",
    }
    assert (answer.code, answer["tests"]) == (1, {"passed": 0, "failed": 5, "skipped": 0, "untestable": 1})


GATHER = """
    import pytest, torch, triton, triton.language as tl

    @triton.jit
    def gather(table, x, y, n, loaded, stored):
        lanes = tl.program_id(0) * 4 + tl.arange(0, 4)
        rows = tl.load(table + lanes)
        values = tl.load(x + rows, lanes < loaded)
        tl.store(y + lanes, tl.where(lanes < n, values, rows), lanes < stored)

    def run(loaded=6, stored=6, size=8, x=None):
        x, y = torch.arange(6.0).cuda() if x is None else x, torch.zeros(size).cuda()
        gather[(2,)](torch.arange(6).flip(0).cuda(), x, y, 6, loaded, stored)
        return y

    def test_masked_away():
        assert run().tolist() == [5, 4, 3, 2, 1, 0, 0, 0]

    def test_without_values():
        assert run(x=torch.empty(2**28, device="cuda")).shape == (8,)
"""
AFTER_AN_OVER_READ = """
    def test_address():
        run(loaded=8)

    def test_result():
        assert run(stored=8).sum() == 15

    def test_later_store():
        run(size=5)

    def test_later_unsupported():
        run()
        triton.runtime.driver.active.utils.load_binary()
"""
SLOW = """
    @triton.jit
    def spin(y, turns):
        for turn in range(turns):
            tl.store(y, turn)

    def test_slow_kernel():
        run()
        spin[(1,)](torch.zeros(1).cuda(), 10**9)

    def test_slow_operators():
        x = torch.ones(64, 64).cuda()
        while True:
            x @ x

    def test_last():
        test_masked_away()
"""


def run_with_an_accepted_over_read(user, folder, tests, *options):
    user.write(f"{folder}/test_over.py", GATHER + tests)
    line = f"illegal-address in {folder}/test_over.py:gather, argument table: rows = tl.load(table + lanes)"
    user.write(f"{folder}/accepted.txt", line)
    options = ("--findings-only", f"--accept={folder}/accepted.txt", *options, *PACKAGES)
    answer = user.run("--command", f"pytest --tb=line {folder}", *options)
    return answer, {each["id"].partition("::")[2]: each for each in json.loads(answer.file("tests.json"))}


def test_the_rest_of_a_test_is_checked_after_an_accepted_over_read(real_user):
    answer, cases = run_with_an_accepted_over_read(real_user, "over", AFTER_AN_OVER_READ)
    assert {name: each["kind"] or each["outcome"] for name, each in cases.items()} == {
        "test_masked_away": "passed",
        "test_without_values": "passed",
        "test_address": "uninitialised-read",
        "test_result": "uninitialised-read",
        "test_later_store": "illegal-address",
        "test_later_unsupported": "untestable",
    }
    assert "depends on a load outside `table`" in cases["test_address"]["reason"]
    assert "stores to offset 5 of `y`" in cases["test_later_store"]["reason"]
    (accepted,) = (each for each in answer["findings"] if each["accepted"])
    assert (answer["verdict"], len(accepted["tests"])) == ("reproduced", len(cases))


@pytest.mark.exhaustive
def test_slow_kernels_and_operators_are_stopped_within_their_process(real_user):
    answer, cases = run_with_an_accepted_over_read(real_user, "slow", SLOW, "--test-timeout=10")
    assert [each["outcome"] for each in cases.values()] == ["passed", "passed", "untestable", "untestable", "passed"]
    assert (answer["verdict"], answer.file("run/stdout.log").count("test session starts")) == ("untestable", 1)

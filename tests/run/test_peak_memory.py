"""`peak_memory`, and what a result says when a card runs out of memory."""

import sys

import pytest

from lab.model.cards import CARDS
from tests.guest.process.test_commands import run

MIB, GIB = 1 << 20, 1 << 30
T4 = CARDS["t4"].usable_mib * MIB

# It takes so many GiB from a card without torch, and then runs its last argument.
TAKE = """
    import ctypes, os, subprocess, sys
    cuda = ctypes.CDLL("libcuda.so.1")
    cuda.cudaSetDevice(int(sys.argv[1]))
    if cuda.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(int(sys.argv[2]) << 30)):
        raise RuntimeError("CUDA error: out of memory")
    exec("".join(sys.argv[3:]))
"""


def meanwhile(arguments):
    return f"\"subprocess.run([sys.executable, 'take.py', *'{arguments}'.split()], check=True)\""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "verdict", "peaks"),
    [
        ("python -c pass", "clean", [0, 0]),
        ("python take.py 1 3 'os._exit(0)'", "clean", [0, 3]),
        ("python take.py 0 3 'os.kill(os.getpid(), 9)'", "untestable", [3, 0]),
        ("python take.py 0 9; python take.py 0 8", "clean", [9, 0]),
        (f"python take.py 0 9 {meanwhile('0 2')}", "clean", [11, 0]),
        (f"python take.py 0 9 {meanwhile('1 8')}", "clean", [9, 8]),
        (f"python take.py 0 9 {meanwhile('0 6')}", "reproduced", [9, 0]),
    ],
)
def test_the_processes_of_a_run_share_the_cards(user, command, verdict, peaks):
    user.write("take.py", TAKE)
    answer = run(user, command, "--device=virtual", "--card=t4", "--gpus=2")
    assert answer["verdict"] == verdict, answer["reason"]
    assert answer["peak_memory"] == [{"allocated": each * GIB, "reserved": each * GIB, "total": T4} for each in peaks]


@pytest.mark.slow
def test_nvidia_smi_counts_a_context_and_a_tight_fit_is_noted(user):
    user.write("take.py", TAKE)
    query = "nvidia-smi --query-gpu=memory.used --format=csv,noheader"
    answer = run(user, f"python take.py 0 14 \"os.system('{query}')\"; {query}", "--device=virtual", "--card=t4")
    assert answer.file("run/stdout.log").splitlines() == [f"{14 * 1024 + 100} MiB", "0 MiB"]
    assert [note for note in answer["notes"] if note.startswith("The job fits with only 477.0 MiB to spare")]


@pytest.mark.slow
def test_a_run_without_a_gpu_has_no_peak(user):
    assert user.run(user.script("pass"), "--device=cpu")["peak_memory"] is None


TORCH_CUDA = """
    import sys, types
    peak, waiting = 0, []
    current_stream = synchronize = _lazy_init = lambda: None
    _lazy_call, is_initialized, device_count = waiting.append, lambda: not waiting, lambda: 1
    max_memory_allocated, max_memory_reserved = lambda device: peak, lambda device: 2 * peak
    get_device_properties = lambda device: types.SimpleNamespace(uuid="aaaa", total_memory=1000)

    def use(size):
        global peak
        while waiting:
            waiting.pop()()
        peak = max(peak, size)
"""
TORCH = """
    from . import cuda
    class _C:
        def _cuda_resetPeakMemoryStats(device): cuda.peak = 0
"""
RESET = "torch._C._cuda_resetPeakMemoryStats(0)"
CHILD = "subprocess.run([sys.executable, '-c', 'import torch; torch.cuda.use(5)'])"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "allocated", "is_noted"),
    [
        (f"use(30); {RESET}; use(10)", 30, False),
        ("use(30); os._exit(0)", 30, False),
        (f"use(30); {CHILD}", 35, False),
        (f"{CHILD}; use(30)", 30, False),
        (f"use(30); {RESET}; use(40); os.kill(os.getpid(), 9)", 30, True),
    ],
)
def test_a_real_cards_peak_comes_from_torch(gpu_user, code, allocated, is_noted):
    gpu_user.write("torch/__init__.py", TORCH)
    gpu_user.write("torch/cuda.py", TORCH_CUDA)
    script = gpu_user.script(f"import os, subprocess, sys, torch\nfrom torch.cuda import use\n{code}")
    answer = gpu_user.run(script, "--sanitizer=none", "--python", sys.executable)
    assert answer["peak_memory"] == [{"allocated": allocated, "reserved": 2 * allocated, "total": 1000}]
    assert any("may be too low" in note for note in answer["notes"]) == is_noted


FILLS_THE_CARD = """\
    import torch
    try:
        [torch.empty(2**31, device="cuda") for _ in range(2)]
    except torch.OutOfMemoryError:
        torch.cuda.empty_cache()
    x = torch.empty(2**15, 2**14, device="cuda")
    kept = [x.neg() for _ in range(5)]
    del kept[0]
    torch.cuda.reset_peak_memory_stats()
    print(torch.empty(2**31, device="cuda"))
"""


@pytest.mark.real
def test_an_out_of_memory_names_the_largest_live_tensors(real_user):
    script = real_user.script(FILLS_THE_CARD, name="fills.py")
    answer = real_user.run(script, "--backend=venv", "--card=t4", "--with=torch==2.10.0", "--with=numpy")
    assert (answer["verdict"], answer["failure"]["kind"]) == ("reproduced", "out-of-memory")
    assert answer["peak_memory"] == [{"allocated": 12 * GIB, "reserved": 12 * GIB, "total": T4}]
    groups = [{**each, "frame": each["frame"]["line"]} for each in answer["out_of_memory"]["largest"]]
    alike = {"shape": [2**15, 2**14], "dtype": "float32"}
    assert groups == [
        {**alike, "count": 4, "bytes": 8 * GIB, "operator": "neg", "frame": 7},
        {**alike, "count": 1, "bytes": 2 * GIB, "operator": None, "frame": 6},
    ]
    shown = real_user.lab("show", answer["path"]).stdout
    assert "at most 12.00 GiB allocated" in shown
    assert "8.00 GiB: 4 of float32 [32768, 16384] from neg, at fills.py:7" in shown

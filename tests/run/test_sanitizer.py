"""The two passes under NVIDIA's own compute-sanitizer, on a machine without a GPU.

With a driver that does nothing, it starts and follows the script, but it never sees a CUDA call. So its findings and
its clean bill can only be replayed, which `test_gpu_passes.py` does.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from lab.model.cards import CARDS
from lab.model.machine import find_cuda_program
from lab.support.paths import GUEST
from tests.user import User, add_program, is_alive, need

pytestmark = pytest.mark.real

IDLE_DRIVER = Path(__file__).with_name("idle_driver.c")
ENVIRONMENT = 'environment = "cu128-torch2.10"\ndate = 2026-03-21'
UNSEEN = "before first instrumented API call"
STARTS_CUDA = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
SECOND_PASS = "import os\nif 'PYTORCH_NO_CUDA_MEMORY_CACHING' in os.environ: "
CRASH = "raise RuntimeError('CUDA error: an illegal memory access was encountered')"


def add_real_sanitizer(user):
    if shutil.which("nvidia-smi"):
        pytest.skip("this is about a machine without a driver")
    sanitizer = find_cuda_program("compute-sanitizer")
    need(sanitizer, "compute-sanitizer, such as conda-forge's cuda-sanitizer-api")
    add_program(user, "compute-sanitizer", f'exec {sanitizer} "$@"')


def build_library(file, soname, *arguments):
    need(shutil.which("cc"), "a C compiler")
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", file, *arguments], check=True)


@pytest.fixture
def sanitized(gpu_user, tmp_path):
    add_real_sanitizer(gpu_user)
    build_library(tmp_path / "libcuda.so.1", "libcuda.so.1", IDLE_DRIVER)
    gpu_user.variables["LD_LIBRARY_PATH"] = str(tmp_path)
    return gpu_user


def log_of(answer):
    (log,) = Path(answer["path"]).glob("sanitizer/sanitizer.*.log")
    return log.read_text()


def test_without_a_driver_it_starts_nothing_and_the_run_is_untestable(gpu_user):
    add_real_sanitizer(gpu_user)
    answer = gpu_user.run(gpu_user.script("pass"))
    assert answer["verdict"] == "untestable"
    assert UNSEEN in log_of(answer)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_each_tool_takes_our_flags_and_a_script_without_cuda_is_clean(sanitized, tool):
    code = "import ctypes; ctypes.CDLL('libcuda.so.1'); print('ran')"
    answer = sanitized.run(sanitized.script(code), "--sanitizer", tool)
    assert (answer["verdict"], answer["evidence"]) == ("clean", "cpu"), answer["reason"]
    assert answer.file("sanitizer/stdout.log") == "ran\n"


@pytest.mark.parametrize(
    "code",
    [
        STARTS_CUDA,
        f"import os, ctypes\nif os.fork(): os.wait()\nelse: {STARTS_CUDA}; os._exit(0)",
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {STARTS_CUDA!r}])",
        "import subprocess; subprocess.run('./program 1', shell=True, cwd='bin')",
    ],
    ids=["itself", "fork", "child", "program"],
)
def test_cuda_work_that_the_sanitizer_did_not_see_is_untestable(sanitized, code):
    add_program(sanitized, "program", "# As a compiled program would, this names libcuda.so.1.")
    answer = sanitized.run(sanitized.script(code))
    assert answer["verdict"] == "untestable"
    assert UNSEEN in answer["reason"]


@pytest.mark.parametrize(("command", "verdict"), [("python case.py", "clean"), ("ls; python case.py", "untestable")])
def test_only_a_command_that_is_all_python_is_known_to_have_used_no_cuda(sanitized, command, verdict):
    sanitized.script("pass")
    assert sanitized.run("--command", command, "--backend", "venv")["verdict"] == verdict


@pytest.mark.parametrize(
    ("code", "expect", "verdict"),
    [
        ("pass", 'kind = "illegal-address"', "untestable"),
        (CRASH, 'kind = "illegal-address"', "reproduced"),
        (SECOND_PASS + CRASH, "", "reproduced"),
        (SECOND_PASS + "raise RuntimeError('CUDA error: the launch timed out and was terminated')", "", "untestable"),
        (SECOND_PASS + "raise ValueError", "", "untestable"),
        (SECOND_PASS + "raise SystemExit(3)", "", "untestable"),
        (SECOND_PASS + "os._exit(0)", "", "untestable"),
        ("print('CUDA error:', 'an illegal memory access was encountered')", "", "clean"),
    ],
)
def test_the_scripts_own_ending_is_read_in_both_passes(sanitized, code, expect, verdict):
    answer = sanitized.run(sanitized.script(code, expect=expect))
    assert (answer["verdict"], len(answer["passes"])) == (verdict, 2), answer["reason"]


def test_a_pass_that_only_the_sanitizer_slows_is_stopped_and_is_no_hang(sanitized):
    answer = sanitized.run(sanitized.script(SECOND_PASS + "import time; time.sleep(60)"), "--timeout", "2")
    assert answer["verdict"] == "untestable"
    assert "raise --timeout" in answer["reason"]


def test_a_helper_that_is_left_behind_does_not_hold_the_sanitizer(sanitized):
    code = "import subprocess; print(subprocess.Popen(['sleep', '300'], start_new_session=True).pid)"
    answer = sanitized.run(sanitized.script(code), "--timeout", "60")
    assert answer["verdict"] == "clean", answer["reason"]
    assert answer["passes"][1]["seconds"] < 30
    assert not is_alive(int(answer.file("sanitizer/stdout.log")))


# The guest takes the run for one on a real card. The script itself then puts the virtual GPU under torch.
WITH_TORCH = f"""
    from _lab_guest import device, imports, settings, torch_ops
    from _lab_guest.executors.triton import driver
    from _lab_guest.protocol.settings import Card
    settings.SETTINGS.card = {CARDS["h100"]!r}
    device.install()
    driver.install()
    imports.after_import("torch", torch_ops.take_over)
    import torch
"""


@pytest.fixture
def run_with_torch(real_user, tmp_path):
    user = User(tmp_path, {**real_user.variables, "DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    add_real_sanitizer(user)
    add_program(user, "nvidia-smi", "echo '0, GPU-aaaa, 9.0, 81559, 570.86.10, NVIDIA H100'")
    # The two libraries have one soname, so the driver names the virtual GPU's by its path.
    virtual = GUEST / "device" / "built" / os.uname().machine / "libcuda.so.1"
    build_library(tmp_path / "name.so", virtual, "-x", "c", os.devnull)
    linking = ("-DVIRTUAL", "-Wl,--no-as-needed", tmp_path / "name.so")
    build_library(tmp_path / "libcuda.so.1", "libcuda.so.1", IDLE_DRIVER, *linking)
    user.variables |= {"PATH": f"{tmp_path}/bin:{user.variables['PATH']}", "LD_LIBRARY_PATH": str(tmp_path)}
    del user.variables["CUDA_VISIBLE_DEVICES"]

    def run(code, *arguments, lab=""):
        script = user.script(WITH_TORCH + code, lab=f"{ENVIRONMENT}\n{lab}")
        return user.run(script, *arguments)

    return run


@pytest.mark.long
def test_real_torch_loses_its_caching_allocator_in_the_second_pass_and_unseen_work_is_untestable(run_with_torch):
    code = """
    numbers = torch.ones(4, device="cuda")
    print((numbers * 2).sum().item(), torch.cuda.memory_reserved() > 0)
    """
    answer = run_with_torch(code)
    assert [answer.file(f"{name}/stdout.log") for name in ("run", "sanitizer")] == ["8.0 True\n", "8.0 False\n"]
    assert (answer["verdict"], answer["device"], answer["virtual_gpu"]) == ("untestable", "cuda", None)
    assert UNSEEN in answer["reason"]


@pytest.mark.long
def test_a_real_cuda_graph_keeps_the_caching_allocator(run_with_torch):
    code = """
    numbers, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        numbers += 1
    graph.replay()
    print(numbers.sum().item(), torch.cuda.memory_reserved() > 0)
    """
    answer = run_with_torch(code)
    assert answer.file("sanitizer/stdout.log") == "8.0 True\n"
    assert "small overrun" in " ".join(answer["notes"])


@pytest.mark.long
def test_the_launches_of_real_inductor_are_counted_for_the_package_that_wrote_the_kernel(run_with_torch):
    code = """
    import triton, triton.language as tl
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    def precompile(tuner, *args, **kwargs):
        launcher = lambda *args, **kwargs: None
        launcher.config, launcher.store_cubin = tuner.configs[0], False
        tuner.launchers = [launcher]

    # A binary cannot be loaded here, so only that is left out.
    CachingAutotuner.precompile = precompile

    @triton.jit
    def fill_kernel(numbers):
        tl.store(numbers + tl.arange(0, 4), 1.0)

    @torch.compile
    def work(numbers):
        fill_kernel[(1,)](numbers)
        return numbers.sin() + 1

    work(torch.zeros(4, device="cuda"))
    """
    in_this_process = ("--env=TORCHINDUCTOR_COMPILE_THREADS=1", "--env=TORCHINDUCTOR_FORCE_DISABLE_CACHES=1")
    answer = run_with_torch(code, "--sanitizer=none", *in_this_process, lab='must-reach = ["torch"]')
    assert answer["verdict"] == "clean", answer["reason"]
    assert answer["kernels"]["__main__"] == ["fill_kernel"]
    assert answer["kernels"]["torch"][0].startswith("triton_poi_fused")


@pytest.fixture
def run_with_idle_driver(sanitized, real_user):
    machine = {name: sanitized.variables[name] for name in ("PATH", "LD_LIBRARY_PATH", "DOCKER_HOST")}

    def run(code):
        script = sanitized.folder / sanitized.script(code, lab=ENVIRONMENT)
        return real_user.run(script, **machine, CUDA_VISIBLE_DEVICES="0")

    return run


@pytest.mark.long
def test_importing_real_torch_is_no_use_of_cuda(run_with_idle_driver):
    answer = run_with_idle_driver("import torch; assert torch.ones(4).sum() == 4")
    assert (answer["verdict"], answer["evidence"]) == ("clean", "cpu"), answer["reason"]


@pytest.mark.long
def test_work_that_is_skipped_because_torch_cannot_use_the_card_is_untestable(run_with_idle_driver):
    answer = run_with_idle_driver("import torch\nif torch.cuda.is_available(): torch.ones(4).cuda().sum()")
    assert answer["verdict"] == "untestable"
    assert "went on without one" in answer["reason"]


@pytest.mark.long
def test_real_triton_whose_helper_does_not_compile_is_untestable(sanitized, run_with_idle_driver):
    add_program(sanitized, "gcc", f'exec {shutil.which("cc")} -nostdinc "$@"')
    answer = run_with_idle_driver("from triton.backends.nvidia.driver import CudaUtils; CudaUtils()")
    assert (answer["verdict"], answer["failure"]["exception"]) == ("untestable", "CalledProcessError")
    assert "python3-dev" in answer["reason"]

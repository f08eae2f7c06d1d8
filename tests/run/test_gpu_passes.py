"""The two passes, on a made-up GPU: the sanitizer is a script that runs the command and replays a stored log.

This is for the logs that only a card can give. `test_sanitizer.py` has the real sanitizer.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.local_index import wheel_bytes
from tests.user import add_program, need

LOGS = Path(__file__).parents[1] / "failures" / "sanitizer_logs"
CRASH = "raise RuntimeError('CUDA error: an illegal memory access was encountered')"
OUT_OF_MEMORY = "raise RuntimeError('CUDA error: out of memory')"
SECOND_PASS = "import os\nif 'PYTORCH_NO_CUDA_MEMORY_CACHING' in os.environ: "
EXPECT = 'kind = "illegal-address"'

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        Path("/usr/bin/compute-sanitizer").exists(), reason="the real one would be found in the made-up one's absence"
    ),
]


def add_sanitizer(user, log, then='"$@"'):
    """`log` is a shell expression for a stored log's number."""
    add_program(
        user,
        "compute-sanitizer",
        f'echo "$@" > {user.folder}/flags\nwhile [ "$1" != --log-file ]; do shift; done\n'
        f'cat {LOGS}/{log}-*.log > "$(echo "$2" | sed s/%p/$$/)"\nshift 2\n{then}',
    )


@pytest.mark.parametrize(
    ("code", "log", "then", "verdict", "evidence"),
    [
        ("pass", "04", '"$@"', "clean", "sanitizer"),
        ("pass", "05", '"$@"; exit 86', "reproduced", "sanitizer"),
        ("pass", "06", '"$@"; exit 86', "other-failure", "sanitizer"),
        (CRASH, "05", '"$@"', "reproduced", "sanitizer"),
        (CRASH, "06", '"$@"', "reproduced", "gpu"),
        (CRASH, "01", "exit 255", "reproduced", "gpu"),
        ("assert False", "05", '"$@"', "reproduced", "sanitizer"),
        ("assert False", "10", '"$@"', "other-failure", "gpu"),
        (SECOND_PASS + CRASH, "10", '"$@"', "reproduced", "gpu"),
        (SECOND_PASS + CRASH, "11", '"$@"', "untestable", "gpu"),
        ("pass", "02", '"$@"', "untestable", "gpu"),
        ("pass", "08", '"$@"; exit 86', "untestable", "gpu"),
        ("pass", "09", '"$@"', "untestable", "gpu"),
        ("pass", "04", "exit 0", "untestable", "gpu"),
        ("pass", "04", '"$@"; exit 86', "untestable", "gpu"),
        ("pass", "none", '"$@"', "untestable", "gpu"),
        (SECOND_PASS + "os._exit(0)", "04", '"$@"', "untestable", "gpu"),
    ],
)
def test_the_two_passes_give_one_verdict(gpu_user, code, log, then, verdict, evidence):
    add_sanitizer(gpu_user, log, then)
    answer = gpu_user.run(gpu_user.script(code, expect=EXPECT))
    assert (answer["verdict"], answer["evidence"], answer["device"]) == (verdict, evidence, "cuda")


@pytest.mark.parametrize("trouble", ["raise ValueError", OUT_OF_MEMORY])
def test_trouble_that_only_the_sanitizer_brings_is_not_the_bug(gpu_user, trouble):
    add_sanitizer(gpu_user, "10")
    assert gpu_user.run(gpu_user.script(SECOND_PASS + trouble))["verdict"] == "untestable"


def test_each_pass_has_its_variables_and_its_logs(gpu_user):
    add_sanitizer(gpu_user, "05")
    script = gpu_user.script("import json, os; print(json.dumps(dict(os.environ)))")
    answer = gpu_user.run(script, "--env", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True")
    first, second = (json.loads(answer.file(f"{name}/stdout.log")) for name in ("run", "sanitizer"))
    assert (first["CUDA_LAUNCH_BLOCKING"], first.get("PYTORCH_NO_CUDA_MEMORY_CACHING")) == ("1", None)
    assert (second["PYTORCH_NO_CUDA_MEMORY_CACHING"], second.get("PYTORCH_CUDA_ALLOC_CONF")) == ("1", None)
    assert len(list(Path(answer["path"]).glob("sanitizer/sanitizer.*.log"))) == 1
    assert answer["failure"]["kernel"] == "scale_rows_kernel"
    assert answer["machine"]["gpus"][0]["name"] == "NVIDIA H100, 80GB"


def test_a_finding_without_python_frames_takes_the_scripts_stack(gpu_user, index):
    index.add("toy", "1.0", "def go(): raise RuntimeError('CUDA error: unspecified launch failure')")
    add_sanitizer(gpu_user, "06")
    script = gpu_user.script(
        "import toy; toy.go()", dependencies=["toy"], expect='kind = "misaligned-address"\nsite = "toy"'
    )
    assert gpu_user.run(script)["verdict"] == "reproduced"


@pytest.mark.parametrize(
    ("arguments", "tool", "verdict"),
    [
        (["--sanitizer", "initcheck"], "initcheck", "clean"),
        (["--expect", "race"], "racecheck", "clean"),
        (["--expect", "race", "--sanitizer", "memcheck"], "memcheck", "untestable"),
    ],
)
def test_the_tool_can_be_chosen_and_must_be_able_to_see_the_bug(gpu_user, arguments, tool, verdict):
    add_sanitizer(gpu_user, "04")
    answer = gpu_user.run(gpu_user.script("pass"), *arguments)
    assert answer["verdict"] == verdict
    assert any("shared memory only" in note for note in answer["notes"]) == (tool == "racecheck")
    assert (gpu_user.folder / "flags").read_text().startswith(f"--tool {tool} ")


@pytest.mark.parametrize(("arguments", "words"), [([], "not installed"), (["--sanitizer", "none"], "turned off")])
def test_without_the_sanitizer_the_evidence_is_gpu_and_the_run_says_so(gpu_user, arguments, words):
    answer = gpu_user.run(gpu_user.script("pass"), *arguments)
    assert (answer["verdict"], answer["evidence"], len(answer["passes"])) == ("clean", "gpu", 1)
    assert words in answer["notes"][0]


def test_allocator_settings_that_are_passed_through_stay_out_of_the_second_pass(gpu_user):
    add_sanitizer(gpu_user, "04")
    script = gpu_user.script("import os; print(os.environ.get('PYTORCH_ALLOC_CONF') is None)")
    answer = gpu_user.run(script, "--env", "PYTORCH_ALLOC_CONF", PYTORCH_ALLOC_CONF="expandable_segments:True")
    assert [answer.file(f"{name}/stdout.log") for name in ("run", "sanitizer")] == ["False\n", "True\n"]


@pytest.mark.parametrize(
    ("hangs_if", "verdict"), [("os.environ['CUDA_LAUNCH_BLOCKING'] == '1'", "untestable"), ("True", "reproduced")]
)
def test_a_hang_on_several_gpus_must_show_without_blocking_launches_too(gpu_user, hangs_if, verdict):
    add_program(gpu_user, "nvidia-smi", "for n in 0 1; do echo $n, GPU-$n, 9.0, 81559, 570.86.10, NVIDIA H100; done")
    answer = gpu_user.run(gpu_user.script(f"import os, time\nif {hangs_if}: time.sleep(60)"), "--timeout", "1.5")
    assert (answer["verdict"], [each["name"] for each in answer["passes"]]) == (verdict, ["run", "run-unblocked"])


def test_a_torch_without_cuda_is_named_and_work_that_it_skips_is_untestable(gpu_user, index):
    files = {
        "torch/__init__.py": "from . import cuda, version",
        "torch/version.py": "__version__, cuda = '1.0', None",
        "torch/cuda.py": "is_available = is_initialized = bool",
    }
    index.add("torch", "1.0", files=files)
    script = gpu_user.script("import torch\nif torch.cuda.is_available(): assert 0", dependencies=["torch"])
    answer = gpu_user.run(script)
    assert answer["verdict"] == "untestable"
    assert "torch 1.0 is built without CUDA" in answer["notes"][0]


def test_a_cuda_graph_keeps_the_caching_allocator(gpu_user, index):
    graphs = "class CUDAGraph:\n    def capture_begin(self): pass"
    index.add("torch", "1.0", files={"torch/cuda/graphs.py": graphs, "torch/cuda/__init__.py": "is_initialized = bool"})
    add_sanitizer(gpu_user, "04")
    code = "from torch.cuda.graphs import CUDAGraph; CUDAGraph().capture_begin()\n" + SECOND_PASS + "assert False"
    answer = gpu_user.run(gpu_user.script(code, dependencies=["torch"]))
    assert (answer["verdict"], answer["evidence"]) == ("clean", "sanitizer")
    assert "small overrun" in answer["notes"][0]


@pytest.mark.parametrize(
    ("code", "arguments", "verdict", "passes"),
    [
        (f"import os\nif not os.path.exists('tried'): open('tried', 'w'); {OUT_OF_MEMORY}", [], "clean", 2),
        (OUT_OF_MEMORY, [], "untestable", 2),
        (OUT_OF_MEMORY, ["--expect", "out-of-memory"], "reproduced", 1),
    ],
)
def test_running_out_of_memory_is_tried_again_and_is_not_the_bug(gpu_user, code, arguments, verdict, passes):
    answer = gpu_user.run(gpu_user.script(code), *arguments)
    assert (answer["verdict"], len(answer["passes"])) == (verdict, passes)


@pytest.mark.parametrize(
    ("visible", "lab", "verdict"),
    [
        ("0,1", 'needs = ["sm100"]', "untestable"),
        ("1", 'needs = ["sm100"]', "clean"),
        ("GPU-bb", 'needs = ["sm80", "sm103"]', "clean"),
        ("1", 'needs = ["sm120"]', "untestable"),
        ("1,0", "gpus = 2", "clean"),
        ("1,-1,0", "gpus = 2", "untestable"),
    ],
)
def test_needs_is_held_against_the_visible_gpus(gpu_user, visible, lab, verdict):
    add_program(
        gpu_user, "nvidia-smi", "echo '0, GPU-aaaa, 9.0, 1, 570.1, H100\n1, GPU-bbbb, 10.3, [N/A], 570.1, B300'"
    )
    assert gpu_user.run(gpu_user.script("pass", lab=lab), CUDA_VISIBLE_DEVICES=visible)["verdict"] == verdict


def test_device_cpu_hides_the_gpu(gpu_user):
    answer = gpu_user.run(
        gpu_user.script("import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == ''"), "--device", "cpu"
    )
    assert (answer["verdict"], answer["evidence"]) == ("clean", "cpu")


BUILD_BACKEND = """
import os, zipfile
def build_wheel(folder, *args, **kwargs):
    import torch
    names = ("FLASH_ATTENTION_SKIP_CUDA_BUILD", "FLASH_ATTN_CUDA_ARCHS")
    built = [torch.__version__, *map(os.environ.get, names)]
    with zipfile.ZipFile(f"{folder}/flash_attn-2.8.3-py3-none-any.whl", "w") as wheel:
        wheel.writestr("flash_attn.py", f"print({built})")
        wheel.writestr("flash_attn_2_cuda.py", "def fwd(): pass")
        wheel.writestr("flash_attn-2.8.3.dist-info/METADATA", open("PKG-INFO").read())
        wheel.writestr("flash_attn-2.8.3.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("flash_attn-2.8.3.dist-info/RECORD", "")
    return "flash_attn-2.8.3-py3-none-any.whl"
"""


@pytest.fixture
def compiled(gpu_user, index):
    """Runs a script that prints how flash-attn was built."""
    for name in ("einops", "ninja", "packaging", "psutil", "wheel", "nvidia-cublas-cu12"):
        index.add(name, "1.0")
    for version in ("2.9.1", "2.10.0"):
        index.add("torch", version, requires=["nvidia-cublas-cu12"])
    index.add_source("flash-attn", "2.8.3", BUILD_BACKEND)
    script = gpu_user.script("import flash_attn", dependencies=["flash-attn==2.8.3", "torch==2.9.1"])
    return lambda *arguments: gpu_user.run(script, *arguments)


def test_a_compiled_package_is_built_once_for_each_torch_and_device(gpu_user, index, compiled):
    add_program(gpu_user, "nvcc", "echo 'Cuda compilation tools, release 12.8, V12.8.93'")
    index.add("other", "1.0")
    assert compiled("--device", "cpu").file("run/stdout.log") == "['2.9.1', 'TRUE', None]\n"
    built = compiled()
    assert built.file("run/stdout.log") == "['2.9.1', None, '90']\n"
    assert all(words in built.stderr for words in ("can take hours", "To avoid it"))
    assert compiled("--with", "torch==2.10.0").file("run/stdout.log") == "['2.10.0', None, '90']\n"
    assert "Built flash-attn" not in compiled("--with", "other==1.0").file("install.log")


def test_the_makers_wheel_is_used_where_there_is_one(index, compiled):
    cpython = "cp{}{}".format(*sys.version_info)
    tag = f"{cpython}-{cpython}-linux_{os.uname().machine}"
    file = f"flash_attn-2.8.3+cu12torch2.9cxx11abiTRUE-{tag}.whl"
    index.files[file] = wheel_bytes("flash-attn", "2.8.3", {"flash_attn.py": "print('theirs')"}, tag=tag)
    assert compiled().file("run/stdout.log") == "theirs\n"
    assert f"/files/Dao-AILab/flash-attention/releases/download/v2.8.3/{file}" in index.requests


@pytest.mark.parametrize(("toolkit", "words"), [(None, "needs nvcc;"), ("13.0", "needs nvcc of CUDA 12")])
def test_no_wheel_and_no_fitting_toolkit_is_untestable_before_any_build(gpu_user, compiled, toolkit, words):
    if toolkit:
        add_program(gpu_user, "nvcc", f"echo 'Cuda compilation tools, release {toolkit}, V{toolkit}.88'")
    answer = compiled()
    assert answer["verdict"] == "untestable"
    assert words in answer["reason"]
    assert "Building" not in answer.stderr


@pytest.mark.parametrize(("code", "verdict"), [("flash_attn_2_cuda.fwd()", "clean"), ("pass", "untestable")])
def test_on_a_gpu_the_real_extension_is_called_and_counted(gpu_user, index, code, verdict):
    index.add("kernels", "1.0", files={"flash_attn_2_cuda.py": "def fwd(): pass"})
    script = gpu_user.script(
        f"import flash_attn_2_cuda; {code}", dependencies=["kernels"], lab='must-reach = ["flash_attn"]'
    )
    assert gpu_user.run(script)["verdict"] == verdict


DRIVER = """
int cuInit() { return 0; } int cuDeviceGet() { return 0; } int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxSetCurrent() { return 0; } int cuModuleLoadData() { return 0; } int cuModuleGetFunction() { return 0; }
int cuMemAlloc_v2() { return 0; } int cuLaunchKernel() { return 0; } int cuCtxSynchronize() { return 0; }
int cuMemcpyDtoH_v2(int *to, long from, long size) { for (int i = 0; i < size / 4; i++) to[i] = i; return 0; }
"""


@pytest.mark.parametrize(
    ("log", "status"), [('$([ "$OVERRUN" ] && echo 05 || echo 04)', "ok"), ("04", "broken"), ("05", "broken")]
)
def test_doctor_trusts_only_a_sanitizer_that_tells_the_two_kernels_apart(gpu_user, log, status):
    need(shutil.which("cc"), "a C compiler")
    subprocess.run(
        ["cc", "-shared", "-o", "libcuda.so.1", gpu_user.write("driver.c", DRIVER)], cwd=gpu_user.folder, check=True
    )
    add_sanitizer(gpu_user, log)
    answer = gpu_user.lab("doctor", "--json", LD_LIBRARY_PATH=str(gpu_user.folder))
    assert (answer["checks"][-1]["name"], answer["checks"][-1]["status"]) == ("self-test", status)
    assert (answer["backend"], answer["evidence"], answer.code) == ("venv", "sanitizer", 0 if status == "ok" else 128)

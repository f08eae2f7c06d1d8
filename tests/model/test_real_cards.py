"""What the lab makes of a machine's cards, driver and toolkit. `nvidia-smi` is a script."""

import pytest

from lab.backends import choice
from lab.environments.compiled import makers_wheel
from lab.environments.pins import Pin
from lab.environments.resolution import Resolver
from lab.environments.toolkit import what_a_build_lacks
from lab.environments.torch_builds import TorchBuild
from lab.model.machine import this_machine, visible_gpus
from lab.model.options import RunOptions
from lab.model.repro import required_repro
from lab.run import doctor
from lab.run.job import Job
from lab.support.errors import MachineFault
from lab.support.progress import Progress
from tests.user import add_program

TWO_CARDS = "0, GPU-aaaa, 8.0, 40960, 570.86.10, NVIDIA A100\n1, GPU-bbbb, 9.0, 81559, 570.86.10, NVIDIA H100"
SLICES = (
    "GPU 0: NVIDIA A100 (UUID: GPU-aaaa)\n  MIG 3g.20gb Device 0: (UUID: MIG-1111)\n"
    "GPU 1: NVIDIA H100 (UUID: GPU-bbbb)\n  MIG 1g.10gb Device 0: (UUID: MIG-2222)"
)


@pytest.fixture
def nvidia_smi(gpu_user, monkeypatch):
    """Gives this process the made-up machine, with an `nvidia-smi` that prints this."""
    for name in ("CUDA_VISIBLE_DEVICES", "CC"):
        monkeypatch.delenv(name, raising=False)
    for name, value in gpu_user.variables.items():
        monkeypatch.setenv(name, value)

    def no_docker():
        raise MachineFault("No Docker daemon answers")

    # Docker's SDK would leave its socket open in this process.
    monkeypatch.setattr(doctor, "Engine", no_docker)

    def answer(rows, code=0):
        add_program(gpu_user, "nvidia-smi", f"[ $1 = -L ] && echo '{SLICES}' && exit\necho '{rows}'; exit {code}")

    return answer


def job_with(**options):
    return Job.of(required_repro("qwen35-fa2", None), RunOptions.checked(**options), this_machine())


def checks():
    return {check.name: check for check in doctor.diagnose(Progress()).checks}


@pytest.mark.parametrize("code", [0, 14])
def test_a_warning_among_the_rows_is_passed_over(nvidia_smi, code):
    nvidia_smi(f"WARNING: infoROM is corrupted at gpu 0000:01:00.0\n\n{TWO_CARDS}", code)
    assert [gpu.architecture for gpu in visible_gpus()] == ["sm80", "sm90"]


@pytest.mark.parametrize(
    ("printed", "code"),
    [
        ("Unable to determine the device handle for GPU0: Unknown Error", 15),
        ("Failed to initialize NVML: Driver/library version mismatch", 18),
        ("0, GPU-aaaa, [GPU requires reset], [N/A], 570.86.10, NVIDIA A100", 0),
    ],
)
def test_a_broken_driver_stops_only_the_runs_that_would_use_it(nvidia_smi, printed, code):
    nvidia_smi(printed, code)
    with pytest.raises(MachineFault, match="--device virtual") as fault:
        job_with()
    assert printed in str(fault.value)
    assert job_with(device="virtual").device == "cpu"
    assert checks()["driver"].status == "broken"


@pytest.mark.parametrize("code", [6, 9])
def test_nvidia_smi_without_a_card_or_a_driver_means_no_gpu(nvidia_smi, code):
    nvidia_smi("No devices were found", code)
    assert job_with().device == "cpu"


def test_mig_slices_keep_their_own_names_and_their_cards_facts(nvidia_smi, monkeypatch):
    nvidia_smi(TWO_CARDS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-2222,MIG-1111")
    assert [(gpu.selector, gpu.architecture) for gpu in visible_gpus()] == [("MIG-2222", "sm90"), ("MIG-1111", "sm80")]


def test_the_script_counts_cards_as_the_lab_does_and_no_uuid_is_stored(nvidia_smi):
    nvidia_smi(TWO_CARDS)
    job = job_with()
    assert job.variables["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    assert job.machine.gpus[0].uuid == "GPU-aaaa"
    assert "GPU-aaaa" not in job.machine.model_dump_json()


@pytest.mark.parametrize(
    ("driver", "status", "words", "backend"),
    [
        ("470.82", "broken", "too old for CUDA 12", "venv"),
        ("525.60", "absent", "cu128-torch2.9.1 runs without Docker, as its image needs 570", "venv"),
        ("570.86", "ok", "cu132-torch2.16 needs 580", "docker"),
    ],
)
def test_the_driver_is_held_against_each_environment(nvidia_smi, monkeypatch, driver, status, words, backend):
    nvidia_smi(f"0, GPU-aaaa, 8.9, 24564, {driver}, NVIDIA GeForce RTX 4090")
    check = checks()["driver"]
    assert check.status == status
    assert words in check.finding
    monkeypatch.setattr(choice, "docker_passes_gpus", lambda: True)
    monkeypatch.setattr(choice, "docker_backend", lambda resolver: "docker")
    job = job_with()
    chosen = choice.choose_backend(job.options, job.wanted, Resolver())
    assert getattr(chosen, "name", chosen) == backend


@pytest.mark.parametrize(("compiler", "status"), [("true", "ok"), ("false", "absent"), ("/no/compiler", "absent")])
def test_doctor_tries_the_compiler_that_triton_would_use(nvidia_smi, monkeypatch, compiler, status):
    monkeypatch.setenv("CC", compiler)
    assert checks()["c compiler"].status == status


def test_on_aarch64_a_torch_without_cuda_is_named_by_doctor_and_refused_for_a_build(nvidia_smi, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert "torch>=2.11" in checks()["torch"].remedy
    assert "CUDA build of torch" in what_a_build_lacks("12.8", TorchBuild("2.9.1", None), ("sm90",))
    assert what_a_build_lacks("13.0", TorchBuild("2.11.0", 13), ("sm90",)) is None


def test_a_toolkit_must_know_the_cards_family():
    torch = TorchBuild("2.9.1", 12)
    assert "12.8 or later for an sm120" in what_a_build_lacks("12.4", torch, ("sm120",))
    assert what_a_build_lacks("12.4", torch, ("sm89",)) is None


@pytest.mark.parametrize(
    ("name", "version", "torch", "build"),
    [
        ("flash-attn", "2.5.8", "2.3.0+cu121", "cu122torch2.3"),
        ("flash-attn", "2.6.3", "2.4.0+cu124", "cu123torch2.4"),
        ("flash-attn", "2.6.3", "2.4.0+cu118", "cu118torch2.4"),
        ("flash-attn", "2.7.0.post2", "2.4.0+cu118", "cu11torch2.4"),
        ("causal-conv1d", "1.4.0", "2.4.0+cu121", "cu122torch2.4"),
        ("causal-conv1d", "1.5.0.post8", "2.4.0+cu121", "cu12torch2.4"),
        ("mamba-ssm", "2.2.2", "2.4.0+cu121", "cu122torch2.4"),
    ],
)
def test_a_makers_wheel_has_the_name_that_its_release_gave_it(name, version, torch, build):
    assert f"-{version}+{build}cxx11abiFALSE-" in makers_wheel(name, version, {"torch": Pin(torch, "")}, "3.11.9")

"""The reporters' own jobs, at their models' real dimensions."""

from pathlib import Path

import pytest

from tests.cli.test_advice import rows
from tests.local_hub import LocalHub
from tests.user import User

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("repros")]

JOBS = Path(__file__).parents[2] / "tools" / "results" / "jobs"
REAL_SIZE = Path(__file__).parents[1] / "jobs" / "real_size"
SHARED = ("torch==2.10.0", "torchvision", "flash-attn==2.8.3")
VERL = (*SHARED, "verl==0.7.1")
SWIFT = (
    *SHARED,
    "transformers==5.12.1",
    "fla==0.4.1",
    "causal-conv1d==1.6.1",
    "deepspeed==0.19.2",
    "qwen-vl-utils",
    "decord",
)
REPORT = """
Qwen3.5 crashes in 4 bits, with torch 2.10.0, transformers 5.3.0 and flash-attn 2.8.3.

```python
{script}
```

Traceback (most recent call last):
  File "/usr/lib/python3/site-packages/flash_attn/flash_attn_interface.py", line 165, in _flash_attn_varlen_forward
    out, softmax_lse, S_dmask, rng_state = flash_attn_gpu.varlen_fwd(
torch.AcceleratorError: CUDA error: an illegal memory access was encountered
"""


@pytest.fixture(scope="module")
def reporter(real_user, tmp_path_factory):
    user = User(tmp_path_factory.mktemp("jobs"), {**real_user.variables, "HF_HOME": str(tmp_path_factory.mktemp("hf"))})
    assert user.run(JOBS / "prepare.py", "--device", "cpu")["verdict"] == "clean"
    return user


def job(script, ranks, *packages):
    options = ("--backend=venv", "--card=h200", "--timeout=1100", f"--env=RANKS={ranks}")
    return ("--command", f"bash {script}", *options, *(f"--with={package}" for package in packages))


@pytest.mark.long
def test_the_qwen_script_is_reproduced_and_transformers_is_suspected(reporter):
    answer = reporter.lab("run", "qwen35-4bit.py")
    assert answer.stdout.startswith("reproduced: cu_seqlens_q ends at 768, but q has 256 tokens")
    assert rows(answer, "next")[0].startswith("lab bisect transformers 5.3.0 latest")


@pytest.mark.exhaustive
def test_a_report_of_it_is_answered_with_the_release(reporter, tmp_path):
    script = (JOBS / "qwen35-4bit.py").read_text().partition("# ///\n")[2]
    maintainer, hub = User(tmp_path, reporter.variables), LocalHub(reporter.folder)
    maintainer.write("report.txt", REPORT.format(script=script))
    try:
        answer = maintainer.lab("triage", "report.txt", "--run", "--trust", "--json", HF_ENDPOINT=hub.url)
    finally:
        hub.close()
    assert (answer["verdict"], [each["pin"] for each in answer["searches"]]) == ("reproduced", ["transformers==5.4.0"])


@pytest.mark.exhaustive
def test_verls_job_shrinks_to_its_model(reporter):
    answer = reporter.lab("shrink", *job("verl-sft.sh", 2, *VERL, "transformers==5.2.0"), "-o", "verl-shrunk.py")
    assert rows(answer, "call") == ["Qwen3_5ForConditionalGeneration, a model"], answer.stdout
    assert rows(answer, "next")[0].startswith("lab bisect transformers 5.2.0 latest --repro verl-shrunk.py")


@pytest.mark.exhaustive
def test_verls_job_needs_the_release_after_the_fix(reporter):
    answer = reporter.lab("bisect", "transformers", "5.3.0", "5.5.0", *job("verl-sft.sh", 1, *VERL), "--json")
    assert answer["pin"] == "transformers==5.5.0", answer["answer"]
    assert "verl 0.7.1 needs transformers.utils.is_flash_attn_greater_or_equal_2_10, which 5.4.0" in answer["answer"]


@pytest.mark.exhaustive
def test_the_swift_job_is_reproduced_and_ms_swift_is_suspected(reporter):
    answer = reporter.lab("run", *job("swift-sft.sh", 8, *SWIFT, "ms-swift==4.3.2"))
    assert answer.stdout.startswith("reproduced:")
    assert "chunk_local_cumsum_scalar_kernel" in answer.stdout
    assert rows(answer, "next")[0].startswith("lab bisect ms-swift 4.3.2 latest")


@pytest.fixture(scope="module")
def trainer(real_user, tmp_path_factory):
    user = User(tmp_path_factory.mktemp("hub"), {**real_user.variables, "HF_HOME": str(tmp_path_factory.mktemp("hf"))})
    models = "meta-llama/Meta-Llama-3-8B mistralai/Mistral-7B-v0.1 ibm-ai-platform/Bamba-9B-v2 Qwen/Qwen3-30B-A3B"
    options = ("--backend=venv", "--device=cpu", f"--env=PYTHONPATH={JOBS.parents[2]}", "--with=torch==2.10.0")
    made = user.run("--command", f"python -m tests.local_hub make . {models}", *options, "--with=transformers==5.17.0")
    assert made["verdict"] == "clean", made["reason"]
    return user


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["qlora", "unsloth_lora", "mamba_hybrid", "mixture_of_experts"])
def test_a_sound_job_is_clean_at_its_real_size(trainer, name):
    answer = trainer.run(REAL_SIZE / f"{name}.py")
    assert answer["verdict"] == "clean", answer["reason"]
    assert answer["peak_memory"][0]["allocated"] > 4 << 30


@pytest.mark.exhaustive
@pytest.mark.parametrize("options", ["--stage 2", "--stage 3", "--stage 3 --offload"])
def test_zero_is_clean_at_its_real_size(trainer, options):
    command = f"torchrun --standalone --nproc-per-node 2 {REAL_SIZE / 'zero.py'} {options}"
    packages = ("torch==2.10.0", "transformers==5.17.0", "accelerate==1.16.0", "deepspeed==0.20.4")
    answer = trainer.run(
        "--command", command, "--backend=venv", "--card=h200", *(f"--with={each}" for each in packages)
    )
    assert answer["verdict"] == "clean", answer["reason"]
    assert len(answer["peak_memory"]) == 2

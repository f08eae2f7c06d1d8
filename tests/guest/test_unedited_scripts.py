"""CUDA scripts that were written for a real card, run with no edit and no flag."""

import json
import textwrap
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("as-it-is")]

JOBS = Path(__file__).parents[1] / "jobs"
ENVIRONMENT = 'environment = "cu128-torch2.10"\ndate = 2026-03-21'


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("job", "before", "after", "message"),
    [
        ("trl-sft-qwen35", "5.3.0", "5.4.0", "cu_seqlens_q ends at 30, but q has 10 tokens"),
        ("gemma3-static-cache-mask", "5.16.1", "5.17.0", "index 12"),
    ],
)
def test_a_real_bug_is_bisected_to_its_fix(real_user, job, before, after, message):
    search = real_user.lab("bisect", "transformers", before, after, "--repro", JOBS / f"{job}.py", "--json")
    (change,) = search["changes"]
    assert (change["direction"], change["before"], change["after"]) == ("fixed", before, after)
    assert message in search["failure"]["message"]
    assert search["virtual_gpu"] == "a100"


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "code", "verdict"),
    [
        ("device-assert", "x[x.long()]", "clean"),
        ("illegal-address", "x[x.long()]", "untestable"),
        ("device-assert", "", "untestable"),
    ],
)
def test_torchs_own_kernels_can_only_show_an_assert(real_user, kind, code, verdict):
    start = "import torch\n" + ("x = torch.zeros(2, device='cuda')\n" if code else "")
    answer = real_user.run(real_user.script(start + code, lab=ENVIRONMENT, expect=f'kind = "{kind}"'))
    assert answer["verdict"] == verdict, answer["reason"]


@pytest.mark.long
def test_running_out_of_the_cards_memory_is_reproduced_at_the_first_try(real_user):
    script = real_user.script("import torch; torch.empty(30 << 30, dtype=torch.int8, device='cuda')", lab=ENVIRONMENT)
    answer = real_user.run(script, "--card", "rtx4090")
    assert (answer["verdict"], answer["failure"]["kind"]) == ("reproduced", "out-of-memory")
    assert (len(answer["passes"]), answer["reusable"]) == (1, True)


@pytest.mark.long
def test_the_probes_of_a_search_are_forked(real_user):
    code = "import six, torch; assert torch.cuda.is_available() and torch.ones(2).cuda().sum() == 2"
    script = real_user.script(f"{code}\nassert hasattr(six, 'ensure_str')", dependencies=["six"], lab=ENVIRONMENT)
    search = real_user.lab("bisect", "six", "1.10.0", "1.16.0", "--repro", script, "--json")
    assert [(change["before"], change["after"]) for change in search["changes"]] == [("1.11.0", "1.12.0")]
    runs = [json.loads(search.file(f"{probe['folder']}/result.json")) for probe in search["probes"]]
    assert {run["virtual_gpu"] for run in runs} == {"a100"}
    assert any(run["passes"][0]["forked"] for run in runs)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("package", "start", "call", "name"),
    [
        ("vllm==0.17.1", "import vllm._C", "torch.ops._C.permute_cols(x.half(), x[0].int())", "permute_cols"),
    ],
)
def test_an_extension_imports_and_is_untestable_once_it_is_called(real_user, package, start, call, name):
    def run(code):
        return real_user.run(
            real_user.script(f"import torch\n{start}\n{code}", dependencies=[package], lab=ENVIRONMENT)
        )

    assert run("")["verdict"] == "clean"
    answer = run(f"x = torch.ones(8, 16).cuda()\ntry: {call}\nexcept RuntimeError: pass")
    assert (answer["verdict"], name in answer["reason"]) == ("untestable", True), answer["reason"]


@pytest.mark.long
def test_the_hubs_kernels_are_used_only_by_a_script_that_asks(real_user):
    code = """
        import torch
        from transformers import AutoModel, LlamaConfig

        config = LlamaConfig(vocab_size=8, hidden_size=32, intermediate_size=8, num_hidden_layers=1, head_dim=2)
        AutoModel.from_config(config).save_pretrained("tiny-llama")
        model = AutoModel.from_pretrained("tiny-llama", device_map="cuda")
        model.train()(torch.tensor([[1, 2]]).cuda())
        print(model.use_kernels, AutoModel.from_pretrained("tiny-llama", use_kernels=True).use_kernels)
    """
    script = real_user.script(
        textwrap.dedent(code), dependencies=["torch==2.10.0", "transformers==5.27.1", "accelerate"]
    )
    answer = real_user.run(script, "--env=HF_HUB_OFFLINE=1")
    assert (answer["verdict"], answer.file("run/stdout.log")) == ("clean", "False True\n")
    assert any("kernels from the Hub" in note for note in answer["notes"])

"""`lab shrink` and `--grow` with real torch, Triton and kernel packages."""

import json
import random
import signal
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from lab.search.shrink.tensor_code import laid_out
from tests.cli.test_advice import follow, rows
from tests.search.shrink.calls import tensor
from tests.user import wait_until

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("shrink")]

JOBS = Path(__file__).parents[2] / "jobs"
ENVIRONMENT = 'environment = "cu128-torch2.10"\ndate = 2026-03-21'
TORCH = ("--backend=venv", "--with=torch==2.10.0", "--with=numpy")
FILL = """
    import torch, triton, triton.language as tl

    @triton.jit
    def fill(x, columns, BLOCK: tl.constexpr):
        lanes = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + tl.program_id(0){cast} * columns + lanes, 1, mask=lanes < columns)

    x = torch.empty(6, 3000, dtype=torch.bfloat16, device="cuda")
    fill[(6, 3)](x, 3000, BLOCK=1024)
"""


def code_lines(answer):
    lines = Path(answer["path"]).read_text().splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


@pytest.mark.long
def test_an_own_kernel_is_captured_in_one_ranks_backward_pass_while_it_is_tuned(real_user):
    command = f"torchrun --nproc-per-node 2 {JOBS / 'loops' / 'own_kernel.py'}"
    answer = real_user.lab("shrink", "--command", command, *TORCH, "-o", "own.py", "--json")
    assert (answer.code, answer["level"], answer["failed_runs"]) == (0, "kernel", 3), answer["reason"]
    assert answer["needs"] == ["a columns size that 64 does not divide"]
    lines = code_lines(answer)
    assert {"SCALE = tl.constexpr(2.0)", "def scaled(values):", "rows, columns = 1, 16"} <= set(lines)
    assert "scale_rows[(rows, triton.cdiv(columns, 64))](x, y, x.stride(0), columns, False, BLOCK=64)" in lines


@pytest.mark.long
def test_a_wrap_is_found_at_its_threshold_and_is_gone_with_wide_offsets(real_user):
    answer = real_user.run(real_user.script(FILL.format(cast=""), lab=ENVIRONMENT), "--grow")
    assert (answer.code, answer["failure"]["wrapped"]) == (1, True), answer["reason"]
    assert answer["reason"].startswith("fill wraps from rows 715,829 at 3,000; 715,828 passes")
    assert real_user.run(answer["findings"][0]["script"])["verdict"] == "reproduced"
    archive = real_user.lab("pack", answer["path"], "-o", "grown.tar.gz", "--json")["path"]
    with tarfile.open(archive) as packed:
        assert any(name.endswith("/grown/fill-1.py") for name in packed.getnames())
    assert real_user.lab("replay", archive, "--trust", "--json")["agrees"]
    wide = real_user.run(real_user.script(FILL.format(cast=".to(tl.int64)"), lab=ENVIRONMENT), "--grow")
    assert (wide["verdict"], wide["grown"]) == ("clean", [{"call": "fill", "gaps": []}])


@pytest.mark.long
def test_wrappers_are_grown_with_their_guards_through_rows_and_pages(real_user):
    answer = real_user.lab("run", "--command", f"python {JOBS / 'wrappers.py'}", *TORCH, "--grow", "--json")
    assert [each["message"].partition(";")[0] for each in answer["findings"]] == [
        "asserts_too_late_wraps wraps from rows 715,829 at 3,000",
        "gather_wraps wraps from pages 131,073 at 16 \N{MULTIPLICATION SIGN} 8 \N{MULTIPLICATION SIGN} 128",
    ]
    called = ["switches", "refuses", "in_chunks", "asserts_too_late_wraps", "gather_wraps", "Heads"]
    assert answer["grown"] == [{"call": call, "gaps": []} for call in called]


@pytest.mark.exhaustive
def test_a_page_number_gets_the_32_bits_that_the_packages_own_callers_give_it(real_user):
    code = """
        import torch
        from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd

        new = lambda *shape: torch.zeros(*shape, dtype=torch.bfloat16, device="cuda")
        cache, table = new(50, 32, 1, 576), torch.tensor([[7, 2, 9], [1, 0, 5]], device="cuda")
        lengths, partial = torch.tensor([70, 90], device="cuda"), new(2, 16, 4, 513).float()
        decode_attention_fwd(
            new(2, 16, 576), cache, cache[..., :512], new(2, 16, 512), new(2, 16), table, lengths, partial, 4, 0.1, 32
        )
    """
    script = real_user.script(code, dependencies=["vllm==0.19.1"], lab='environment = "cu128-torch2.10"')
    reason = real_user.run(script, "--grow")["reason"]
    assert reason.startswith("decode_attention_fwd wraps from pages 116,5"), reason
    assert "with int32 req_to_token" in reason


@pytest.mark.exhaustive
def test_a_module_is_grown_with_the_weights_that_it_has(real_user):
    code = """
        import torch
        from liger_kernel.transformers import LigerRMSNorm

        LigerRMSNorm(64).cuda()(torch.ones(2, 64, device="cuda"))
    """
    answer = real_user.run(real_user.script(code, dependencies=["liger-kernel==0.8.7"], lab=ENVIRONMENT), "--grow")
    assert answer["grown"] == [{"call": "LigerRMSNorm", "gaps": []}]


@pytest.mark.exhaustive
def test_a_kernel_that_inductor_wrote_for_one_size_is_not_grown(real_user):
    code = 'import torch\ntorch.compile(lambda x: x.sin() + 1)(torch.ones(6, 3000, device="cuda"))'
    answer = real_user.run(real_user.script(code, lab=ENVIRONMENT), "--grow")
    assert answer["kernels"]["torch"]
    assert (answer["findings"], answer["grown"]) == ([], [])


@pytest.mark.long
def test_a_view_is_made_again_with_its_strides_and_its_offset(real_user):
    chance, views = random.Random(0), []
    for _ in range(300):
        whole = tensor(*(chance.choice((2, 3, 4, 6)) for _ in range(chance.randint(1, 4))))
        axes, offset = [], 0
        for length, stride in zip(whole.shape, whole.strides, strict=True):
            start, step = chance.choice((0, 0, 1)), chance.choice((1, 1, 1, 2))
            offset += start * stride
            axes.append((len(range(start, length - chance.choice((0, 0, 1)), step)) or 1, stride * step))
        axes += [(5, 0)] * chance.choice((0, 0, 1))
        chance.shuffle(axes)
        views.append(replace(whole, shape=[a[0] for a in axes], strides=[a[1] for a in axes], offset=offset))
    codes = [
        laid_out(view, list(map(str, view.shape)), lambda each: f"torch.empty({', '.join(each)})") for view in views
    ]
    code = f"import json, torch\nviews = map(eval, {codes})\n"
    code += "print(json.dumps([[view.shape, view.stride(), view.storage_offset()] for view in views]))"
    made = json.loads(real_user.run(real_user.script(code, lab=ENVIRONMENT)).file("run/stdout.log"))
    for view, code, (shape, strides, offset) in zip(views, codes, made, strict=True):
        spread = [axis for axis, length in enumerate(view.shape) if length > 1]
        assert (shape, [strides[axis] for axis in spread]) == (view.shape, [view.strides[axis] for axis in spread]), (
            code
        )
        assert offset == view.offset or not any(view.strides[axis] for axis in spread), code


@pytest.mark.long
def test_a_trainers_job_becomes_a_model_whose_next_steps_find_the_fix(real_user):
    answer = real_user.lab("shrink", JOBS / "trl-sft-qwen35.py", "-o", "qwen.py")
    script = (real_user.folder / "qwen.py").read_text()
    assert rows(answer, "call") == ["Qwen3_5ForCausalLM, a model"]
    assert "trl" not in script.lower()
    search, _ = follow(real_user, answer)
    assert search.startswith("changed: Fixed between transformers 5.3.0 and 5.4.0.")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("job", "call", "package", "before", "after"),
    [
        ("conv_batch_overflow", "causal_conv1d", "fla-core", "0.4.2", "0.5.0"),
        ("conv_short_sequence", "causal_conv1d", "fla-core", "0.4.1", "0.4.2"),
        ("cross_entropy_target", "LigerCrossEntropyFunction.apply", "liger-kernel", "0.5.4", "0.5.5"),
        ("kda_gate", "fused_recurrent_kda", "fla-core", "0.5.2", "0.6.0"),
        ("moe_row_overflow", "LigerFusedMoEFunction.apply", "liger-kernel", "0.8.0", "0.8.1"),
        ("rotary_left_padding", "RotaryEmbedding", "fla-core", "0.5.1", "0.5.2"),
    ],
)
def test_a_bug_in_a_training_loop_shrinks_to_a_script_that_finds_its_fix(real_user, job, call, package, before, after):
    answer = real_user.lab("shrink", JOBS / "loops" / f"{job}.py", "--json")
    assert (answer.code, answer["call"]) == (0, call), answer["reason"]
    assert len(code_lines(answer)) <= 20
    search = real_user.lab("bisect", package, before, after, "--repro", answer["path"], "--json")
    assert [(each["direction"], each["before"], each["after"]) for each in search["changes"]] == [
        ("fixed", before, after)
    ]


@pytest.mark.exhaustive
def test_ctrl_c_leaves_a_script_that_fails(real_user):
    process = real_user.start("shrink", JOBS / "loops" / "own_kernel.py", *TORCH, "-o", "early.py", "--json")
    wait_until((real_user.folder / "early.py").exists, seconds=300)
    process.send_signal(signal.SIGINT)
    answer = real_user.finish(process)
    assert (answer.code, real_user.run(answer["path"])["verdict"]) == (130, "reproduced")


@pytest.mark.exhaustive
def test_real_values_are_written_only_when_the_user_allows_it(real_user):
    code = """
        import os, torch, triton, triton.language as tl

        @triton.jit
        def pick(scores, table, out):
            score = tl.load(scores + tl.arange(0, 4))
            tl.store(out, tl.load(table + tl.where(tl.sum(score) == 1234.5, 1_000, 0)))

        scores = torch.tensor([1000, 200, 30, 4.5]).cuda()
        try:
            pick[(1,)](scores, torch.ones(1).cuda(), torch.ones(1).cuda())
        finally:
            os.abort()
    """
    script = real_user.script(code, lab=ENVIRONMENT)
    refused = real_user.lab("shrink", script, "-o", "values.py", "--json")
    assert (refused.code, "real values of scores. Pass --real-values" in refused["reason"]) == (125, True), refused[
        "reason"
    ]
    assert not (real_user.folder / "values.py").exists()
    allowed = real_user.lab("shrink", script, "-o", "values.py", "--real-values", "--json")
    assert "[1000, 200, 30, 4.5]" in "".join(code_lines(allowed))

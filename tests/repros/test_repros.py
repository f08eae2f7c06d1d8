"""The shipped repros, without a card."""

import pytest

from lab.support.paths import REPROS

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("repros")]

HOST_CODE = "host code only; no kernel checked"
REPORTS = {
    "verl-qwen35-sft": ("flash_attn", "cu_seqlens_q ends at 768, but q has 256 tokens"),
    "swift-qwen35-fla": ("fla", "chunk_local_cumsum_scalar_kernel (cumsum.py:58) loads from offset 128"),
    "fla-gdn-overflow": ("fla", "(chunk_delta_h.py:115) stores to offset -2"),
    "fa4-hdim192-softcap": ("flash_attn", "Must use 2CTA for hdim 192"),
    "flashinfer-workspace": ("flashinfer", "reads 16926976 bytes of a workspace that has 8388608"),
}
CAVEATS = {
    "fla-gdn-overflow": "had only its addresses checked",
    "fa4-hdim192-softcap": HOST_CODE,
}
EXHAUSTIVE = "swift-qwen35-fla"
# That package is large, and only a real card loads its kernels.
WITHOUT_CUBINS = ("--without", "flashinfer-cubin")


@pytest.mark.parametrize(
    "repro",
    [pytest.param(name, marks=pytest.mark.exhaustive if name == EXHAUSTIVE else pytest.mark.long) for name in REPORTS],
)
def test_a_report_is_reproduced(real_user, repro):
    site, words = REPORTS[repro]
    answer = real_user.run(repro, *WITHOUT_CUBINS if repro == "flashinfer-workspace" else ())
    assert (answer["verdict"], answer["evidence"]) == ("reproduced", "cpu-check"), answer["reason"]
    assert answer["failure"]["site"] == site
    assert words in answer["failure"]["message"]
    if repro in CAVEATS:
        assert CAVEATS[repro] in "\n".join([*answer["notes"], *answer["unchecked"]])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("repro", "fix"), [("swift-qwen35-fla", "ms-swift==4.5.0"), ("fla-gdn-overflow", "fla==0.4.1")]
)
def test_a_fixed_release_is_clean_forward_and_backward(real_user, repro, fix):
    answer = real_user.run(repro, "--with", fix)
    assert answer["verdict"] == "clean", answer["reason"]
    assert "chunk_bwd_kernel_dqkwg" in answer["kernels"]["fla"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("repro", "line"),
    [
        ("liger-group-norm-overflow", "group_norm.py:68"),
        pytest.param(
            "liger-neighborhood-attention-overflow", "fused_neighborhood_attention.py:193", marks=pytest.mark.exhaustive
        ),
        ("liger-multi-token-attention-overflow", "multi_token_attention.py:40"),
        ("fla-hgrn-overflow", "chunk.py:120"),
        pytest.param("fla-ttt-overflow", "fused_chunk.py:105", marks=pytest.mark.exhaustive),
        pytest.param("fla-rwkv7-mix-overflow", "channel_mixing.py:65", marks=pytest.mark.exhaustive),
    ],
)
def test_an_offset_that_growing_found_wraps_until_it_is_patched(real_user, repro, line):
    failure = real_user.run(repro)["failure"]
    assert failure["wrapped"]
    assert line in failure["message"]
    patched = real_user.run(repro, "--patch", REPROS.parent / "results" / "patches" / f"{repro}.diff")
    assert patched["verdict"] == "clean", patched["reason"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("repro", "kernel"),
    [("liger-mlp-large-batch", "_swiglu_kernel_forward"), ("fla-large-batch", "chunk_fwd_kernel_o")],
)
def test_a_grid_that_growing_found_is_refused_until_it_is_patched(real_user, repro, kernel):
    answer = real_user.run(repro)
    assert answer["verdict"] == "reproduced", answer["reason"]
    assert f"65536, 1) for {kernel}" in answer["failure"]["message"]
    patched = real_user.run(repro, "--patch", REPROS.parent / "results" / "patches" / f"{repro}.diff")
    assert patched["verdict"] == "clean", patched["reason"]


@pytest.mark.parametrize("repro", ["fa4-deterministic-hang", "flashinfer-trtllm-prefill"])
def test_a_crash_inside_a_blackwell_kernel_is_untestable(real_user, repro):
    answer = real_user.run(repro)
    assert (answer["verdict"], answer["evidence"]) == ("untestable", None)
    assert "SM100" in answer["reason"]


def variant(user, repro, *edits, options=()):
    text = (REPROS / f"{repro}.py").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return user.run(user.write(f"other-{repro}.py", text), *options)


@pytest.mark.long
def test_flash_attn_4_is_not_blamed_for_outputs_that_nothing_computed(real_user):
    ending = "output.backward(torch.randn_like(output))"
    checked = f"{ending}\nassert output.abs().max() < 9"
    answer = variant(real_user, "fa4-hdim192-softcap", ("softcap=15.0", "softcap=0.0"), (ending, checked))
    assert answer["verdict"] == "untestable"
    assert "checks values that were not computed" in answer["reason"]
    assert answer["kernels"] == {"flash_attn": ["cute_bwd", "cute_fwd"]}


@pytest.mark.exhaustive
def test_the_hang_repro_sets_up_the_kernel_that_keeps_its_clusters_without_pairing(real_user):
    start = "torch.manual_seed(0)"
    witness = (
        "from flash_attn.cute.flash_bwd_sm100 import FlashAttentionBackwardSm100 as Kernel\n"
        "set_up = Kernel.__init__\n"
        "def tell(self, *args, **kwargs):\n"
        "    set_up(self, *args, **kwargs)\n"
        "    print(self.cluster_shape_mn[0], self.use_2cta_instrs, self.deterministic)\n"
        "Kernel.__init__ = tell"
    )
    answer = variant(real_user, "fa4-deterministic-hang", ('needs = ["sm100"]', 'card = "b200"'), (start, witness))
    assert answer.file("run/stdout.log").splitlines() == ["The forward pass has ended.", "2 False True"]


@pytest.mark.parametrize(
    "repro",
    [
        pytest.param("flashinfer-workspace", marks=pytest.mark.long),
        pytest.param("fa4-hdim192-softcap", marks=pytest.mark.exhaustive),
    ],
)
def test_a_blackwell_repro_is_untestable_on_a_hopper(real_user, repro):
    answer = real_user.run(repro, "--card", "h100", *WITHOUT_CUBINS if repro == "flashinfer-workspace" else ())
    assert answer["verdict"] == "untestable"
    assert "SM100" in answer["reason"]


@pytest.mark.long
def test_a_workspace_that_is_only_smaller_than_declared_is_a_lead(real_user):
    no_lse = 'Version(flashinfer.__version__) >= Version("0.6.12")', "False"
    answer = variant(real_user, "flashinfer-workspace", no_lse, options=WITHOUT_CUBINS)
    assert answer["verdict"] == "untestable"
    assert "has 268435456 bytes, but it has 8388608. That is only a lead" in answer["reason"]


@pytest.mark.exhaustive
def test_a_batch_that_fits_the_real_workspace_is_clean(real_user):
    answer = variant(real_user, "flashinfer-workspace", ("* 129", "* 2"))
    assert answer["verdict"] == "clean", answer["reason"]
    assert answer["packages"]["flashinfer-cubin"] == answer["packages"]["flashinfer-python"]
    assert "That is enough for this batch" in answer["notes"][0]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("repro", "fix"),
    [
        ("offloaded-cache-race", "--with=transformers==5.27.1"),
        ("deepspeed-zero3-race", f"--patch={REPROS.parent}/results/patches/deepspeed-zero3-race.diff"),
    ],
)
def test_a_race_is_found_until_it_is_fixed(real_user, repro, fix):
    assert [real_user.run(repro, *options)["verdict"] for options in ((), (fix,))] == ["reproduced", "clean"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "repro", sorted((REPROS.parent / "results" / "found").glob("*.py")), ids=lambda path: path.stem
)
def test_an_offset_of_a_server_or_of_mamba_wraps_until_it_is_patched(real_user, repro):
    assert real_user.run(repro)["failure"]["wrapped"]
    patched = real_user.run(repro, "--patch", repro.with_suffix(".diff"))
    assert patched["verdict"] == "clean", patched["reason"]

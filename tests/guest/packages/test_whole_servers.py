"""vLLM and SGLang with their defaults: compiled, with CUDA graphs, and with a cache that fills the card."""

import socket

import pytest

from tests import served_models

pytestmark = [pytest.mark.real, pytest.mark.exhaustive, pytest.mark.xdist_group("whole-servers")]

OLD_VLLM, VLLM, SGLANG = "vllm==0.19.1", "vllm==0.36.0", "sglang==0.5.23"
COMMANDS = {"vllm": "vllm serve", "sglang": "python -m sglang.launch_server --model-path"}
ENGINES = {
    "vllm": """
        from vllm import LLM, SamplingParams

        if __name__ == "__main__":
            llm = LLM("dense", load_format="dummy")
            (answer,) = llm.generate(["w5 w6 w7"], SamplingParams(max_tokens=5, ignore_eos=True))
            assert len(answer.outputs[0].token_ids) == 5
    """,
    "sglang": """
        import sglang

        if __name__ == "__main__":
            engine = sglang.Engine(model_path="dense", load_format="dummy")
            answer = engine.generate("w5 w6 w7", {"max_new_tokens": 5, "ignore_eos": True})
            assert len(answer["output_ids"]) == 5
            engine.shutdown()
    """,
}
# Each gives the tokens of a long prompt slots that the cache does not have.
PLANTED = {
    VLLM: (
        "vllm/v1/worker/gpu/block_table.py",
        "        slot_ids = block_numbers * kv_block_size + block_offsets",
        " + (positions // 2000) * 2**30",
    ),
    SGLANG: (
        "sglang/srt/mem_cache/allocator/token.py",
        "        return select_index",
        " + (2030 < need_size < 2048) * 2**30",
    ),
}


def serve(user, release, model, arguments, *options):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    served_models.write(user.folder, model)
    command = f"{COMMANDS[release.partition('=')[0]]} {model} --host 127.0.0.1 --port {port} {arguments}"
    return user.run("--command", command, f"--with={release}", "--backend=venv", *options)


def assert_clean_with_values(run):
    assert run["verdict"] == "clean", run["reason"]
    assert "values of floats" not in run["reason"]
    assert run["peak_memory"][0]["reserved"] > 60 << 30


@pytest.mark.parametrize("release", [OLD_VLLM, VLLM, SGLANG])
def test_an_engine_generates(real_user, release):
    served_models.write(real_user.folder, "dense")
    script = real_user.script(ENGINES[release.partition("=")[0]], name="generate.py")
    assert_clean_with_values(real_user.run(script, f"--with={release}"))


@pytest.mark.parametrize("release", [OLD_VLLM, VLLM, SGLANG])
@pytest.mark.parametrize(
    ("model", "cards", "card"), [("dense", 1, "a100"), ("experts", 2, "a100"), ("hybrid", 1, "h100")]
)
def test_a_server_answers(real_user, release, model, cards, card):
    run = serve(real_user, release, model, f"--load-format dummy --tensor-parallel-size {cards}", f"--card={card}")
    assert_clean_with_values(run)
    assert len(run["peak_memory"]) == cards


@pytest.mark.parametrize("release", [OLD_VLLM, VLLM, SGLANG])
def test_a_config_is_enough_at_real_size(real_user, release):
    run = serve(real_user, release, "llama-8b", "", "--weights=none")
    assert run["verdict"] == "clean", run["reason"]
    assert "The weights of llama-8b were not read, only their shapes." in run["unchecked"]


@pytest.mark.parametrize("release", PLANTED)
def test_a_bad_slot_is_found_and_names_its_request(real_user, release):
    file, line, fault = PLANTED[release]
    real_user.write("planted.diff", f"--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-{line}\n+{line}{fault}\n")
    run = serve(real_user, release, "dense", "--load-format dummy", "--patch=planted.diff")
    assert (run["verdict"], run["failure"]["argument"] in ("slot_mapping", "indices")) == ("reproduced", True)
    # vLLM's own warm-up has such a prompt, before any request.
    assert run["reason"].startswith("on rank 0" if release == VLLM else "during the longest prompt"), run["reason"]

import getpass
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.sharing.redaction import Redactor

RANDOM = "Zx81kQ0pLm27VbN4sT9aWc53YdE6uHj0"
PRIVATE = [
    *(f"{prefix}{RANDOM}" for prefix in ("hf_", "ghp_", "github_pat_", "sk-", "sk-ant-api03-", "xoxb-", "glpat-")),
    f"WANDB_API_KEY={RANDOM}",
    f'"api_key": "{RANDOM}"',
    f'os.environ["MY_TOKEN"] = "{RANDOM}"',
    f"--token {RANDOM}",
    f"password = '{RANDOM[:8]}'",
    f"Authorization: Bearer {RANDOM}",
    f"https://me:{RANDOM}@example.org/a",
    f"https://bucket.example.org/w.bin?X-Amz-Signature={RANDOM}&a=1",
    f"-----BEGIN RSA PRIVATE {'KEY'}-----\n{RANDOM}\n-----END RSA PRIVATE KEY-----",
    f"eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.{RANDOM}",
    f"--extra-index-url https://{RANDOM}.example.org/wheels",
    f"https://{RANDOM}.example.org/simple/torch/",
    f"https://wheels.corp.example.org/{RANDOM}",
    f"http://10.1.2.3:8080/{RANDOM}",
    f"/home/{RANDOM}/train.py",
]
ORDINARY = [
    'File "/venv/lib/python3.12/site-packages/lab/root.py", line 684, in root',
    "ValueError: the square root of lab is not a root_dir",
    "torch==2.11.0.dev20260101+cu128 nvidia-cudnn-cu12==9.10.2.21 10.3.9.90",
    f"    --hash=sha256:{'ab12' * 16}",
    'tokenizer.pad_token = "<|endoftext|>"; token = next_token; max_tokens=4096; key="input_ids"',
    "token = os.environ['HF_TOKEN']; password = getpass.getpass()",
    "cu_seqlens_q ends at 768, but q has 256 tokens; run `lab run` again in gpu-repro-lab",
    "init_method='tcp://127.0.0.1:29500' https://github.com/huggingface/transformers/issues/44910",
]


def redactor_for(monkeypatch, user, host, home):
    monkeypatch.setattr(getpass, "getuser", lambda: user)
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    monkeypatch.setenv("HOME", home)
    return Redactor(["torch"])


@pytest.mark.parametrize("text", PRIVATE)
def test_what_is_private_goes_from_logs_and_from_code(text):
    redactor = Redactor()
    assert RANDOM[:8] not in redactor.in_text(f"before {text} after") + redactor.in_code(f"before {text} after")
    assert redactor.removed.total() == 2


@pytest.mark.parametrize(("user", "host"), [("root", "lab"), ("torch", "256"), ("max", "9.10")])
@pytest.mark.parametrize("text", ORDINARY)
def test_versions_lines_and_failures_stay(monkeypatch, user, host, text):
    redactor = redactor_for(monkeypatch, user, host, f"/{user}")
    assert (redactor.in_text(text), redactor.in_code(text), redactor.removed.total()) == (text, text, 0)


def test_a_common_name_goes_where_it_is_a_name(monkeypatch):
    text = "root@lab:/root/a /tmp/torchinductor_root hostname: lab USER=root lab:12:34 [0] NCCL"
    expected = "[user]@[host]:~/a /tmp/torchinductor_[user] hostname: [host] USER=[user] [host]:12:34 [0] NCCL"
    assert redactor_for(monkeypatch, "root", "lab", "/root").in_text(text) == expected


def test_a_rare_name_goes_everywhere_but_from_code(monkeypatch):
    redactor = redactor_for(monkeypatch, "qvela", "h100-7.dc.example.org", "/nfs/qvela")
    text = "hello qvela on h100-7.dc.example.org (h100-7), in /data/qvela-runs and /nfs/qvela/x"
    assert redactor.in_text(text) == "hello [user] on [host] ([host]), in /data/[user]-runs and ~/x"
    assert redactor.in_code(text) == text.replace("/nfs/qvela", "~")


@given(st.lists(st.sampled_from([*PRIVATE, *ORDINARY]), max_size=6), st.sampled_from(["\n", " ; "]))
def test_no_neighbour_shields_a_secret_and_a_second_pass_finds_nothing(parts, separator):
    once = Redactor().in_text(separator.join(parts))
    assert RANDOM[:8] not in once
    assert Redactor().in_text(once) == once

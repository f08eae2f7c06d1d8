import getpass
import random
import socket
import string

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


KEY = "1a2b3c4d5e6f708192a3b4c5d6e7f8091a2b3c4d"
TOKEN = "hf_" + "AbCdEfGhIj" * 3 + "1234"
WORD = "tr0ub4dor"
# The rules must know each of these without the last scan, which would hide a long key anywhere.
IN_LOGS = {
    TOKEN[3:13]: [
        *(f"\x1b[32m{TOKEN}\x1b[0m", rf"'line\n{TOKEN}'", f"h=Bearer%20{TOKEN}", rf"\u001b[1;32m{TOKEN}"),
        *(f"cache_{TOKEN}.lock", f"x{TOKEN}", f"hf_\x1b[1m{TOKEN[3:]}", f"assert '{TOKEN[:15]}...1234' == ''"),
    ],
    KEY[:12]: [
        f"+ wandb login {KEY}",
        f"wandb login --relogin {KEY}",
        f"wandb.login(key='{KEY}')",
        f"Command '['python', 'train.py', '--api_key', '{KEY}']' returned non-zero exit status 1.",
        f"api_key    = '{KEY}'",
        f"  wandb_api_key ................ {KEY}",
        f"non-default args: {{'api_key': ['{KEY}']}}",
        f'"{{\\"WANDB_API_KEY\\": \\"{KEY}\\"}}"',
        f"│ api_key     │ {KEY} │",
        f"| comet_key | {KEY} |",
        f"AWS_SECRET_ACCESS_KEY=/{KEY}",
        f"AZURE_OPENAI_KEY={KEY}",
        f"DefaultEndpointsProtocol=https;AccountName=a;AccountKey={KEY}",
        f"https://bob:P@{KEY}@pypi.example.com/x",
        f'os.environ.setdefault("WANDB_API_KEY", "{KEY}")',
        f'api_key: Optional[str] = "{KEY}"',
        f'parser.add_argument("--hub-token", default="{KEY}")',
        f'login(\n    token=(\n        "{KEY}"\n    )\n)',
        f"- name: WANDB_API_KEY\n  value: {KEY}",
        f"\x1b[33mapi_key\x1b[0m=\x1b[32m'{KEY}'\x1b[0m",
        f"headers: [(b'x-api-key', b'{KEY}')]",
        f"Your API key is {KEY}.",
        f"OPENAI_KEY_2={KEY}",
        f"https://hooks.slack.com/services/T01/B02/{KEY}",
        f"Cookie: session={KEY}; theme=dark",
        f"pinecone_key={KEY[:12]}ab-0000-4000-8000-0123456789ab",
    ],
    WORD: [
        f"postgres://bob:{WORD}/x#1@db.example.org/a",
        f'{{"url": "https:\\/\\/bob:{WORD}@example.org"}}',
        f"next=https%3A%2F%2Fbob%3A{WORD}%40example.org",
        f"curl -sS -u bob:{WORD} https://example.org",
        f"docker login -u bob -p {WORD} example.org",
        f"mysql -u bob -p{WORD} jobs",
        f"train.py --db-password {WORD} --lr 1",
        f"['--password', '{WORD}']",
        f"PGPASSWORD={WORD} psql",
        f"DB_PASS={WORD}",
        f"password = 'a b ({WORD})'",
        f"<password>{WORD}</password>",
        f"requests.get(url, auth=('bob', '{WORD}'))",
        f"machine api.example.org\n  login user\n  password {WORD}",
        f"vllm serve --api-key {WORD}",
        f"client_secret: {WORD}",
        f"password:\n  {WORD}",
        f"login(token='{WORD}')",
        f"{{'SLACK_TOKEN': '{WORD}'}}",
        f"MYSQL_ROOT_PASSWORD_2={WORD}",
        f"password='${WORD}!'",
        f"proxy bob:{WORD}@proxy.example.org:3128",
    ],
    "42.7": [
        "x:12:12 [0] NCCL INFO Bootstrap : Using eth0:10.42.7.19<0>",
        "(WorkerDict pid=412, ip=172.31.42.7) step 1",
        "Connection refused by 10.42.7.19.",
        "peer [::ffff:192.168.42.7]:29500",
        "('10.42.7.19', 29500)",
        r"hosts:\n10.42.7.19",
        "NCCL version 2.21.5 on 10.42.7.19",
        "via 100.64.42.7",
    ],
    "acme": [
        "MASTER_ADDR=gpu-a-03.cluster.acme.internal",
        "HTTPSConnectionPool(host='artifactory.acme.corp', port=443): Max retries exceeded",
        "git@git.acme.corp:ml/train.git",
        "cannot reach db.acme.internal",
        "worker-0.acme.svc.cluster.local",
        "pulling registry.corp.acme.com/ml/train:1",
        "mounted nas.acme.lan:/data",
        "  host      : acme-gpu-07",
        "acme07:4121:4190 [3] NCCL INFO Channel 00",
        "torchrun --master_addr acme-07 train.py",
        "init_method=tcp://acme17:29500",
        "The client socket has failed to connect to [acme-03]:29500",
        "The IPv6 network addresses of (acme-03, 29500) cannot be retrieved",
        "SLURM_JOB_NODELIST=acme-[01-04]",
        "srun: error: acme07: task 1: Exited with exit code 1",
    ],
    "fd12": ["connect to [fd12:3456:789a::7]:29500"],
    "172-31": ["on ip-172-31-44-120"],
    "alice": ["gcc -I/home/alice/include", r"'a\n/home/alice/b'", "/fsx/home/alice/x", r"C:\Users\alice\job"],
}
STILL_READABLE = [
    "nvidia-curand-cu12        10.3.9.90\nnvidia_curand_cu12-10.3.9.90.dist-info libcurand.so.10.3.9.90",
    "TensorRT version: 10.3.0.26; Uninstalling tensorrt 10.3.0.26 -> 10.4.0.26",
    "No module named 'google.protobuf.internal'; from acme.ops.internal import a; threading.local; self.cfg.local_rank",
    "google.protobuf.internal.decoder, sklearn.svm.svc, ~/.local/lib, config.local.yaml, ld.local.u32",
    "KeyError: 'model.layers.0.self_attn.q_proj.weight'; Missing key(s): \"encoder.block.11.layer.0.SelfAttention\"",
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13BinaryFunctorIfffNS0_3MulIfEEEESt5arrayIPcLm3EEEEviT0_T1_",
    "undefined symbol: _ZN3c104cuda9SetDeviceEi _ZNK3c1010TensorImpl15incref_pyobjectEv",
    "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute_segment_k_off_kernel",
    "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT triton__0d1d2d3d4d5d6d7d8d9d10de11de ncclDevKernel_AllReduce_Sum_f32",
    "Qwen2_5_VLForConditionalGeneration XLMRobertaForQuestionAnswering convert_hf_CheckpointToMegatronFormat",
    "/tmp/torchinductor_x/5j/c5jq2hbkzx7wmv3ndq4tfy6gkx2l7zpq3mwv5hbrtk6yq2dfxz4a.py",
    f"models--a--b/snapshots/{KEY}/config.json revision='{KEY}' a @ git+https://github.com/a/b@{KEY}",
    "Client(api_key=api_key, token=args.hf_token, password=None, secret=get_secret()); api_key='EMPTY'",
    "Invalid API key: please check it; forward_pass=fused; PASSWORD_FILE=/run/a1; image:v1.2.3@sha256:ab; x[:n0]@w.t()",
    "wrong password for bob; HF_TOKEN is not set; use_auth_token=True; --token $HF_TOKEN; PWD=/data/job",
    "MASTER_ADDR=localhost MASTER_ADDR=127.0.0.1 host='huggingface.co' https://example.org/home/page",
    "http://localhost:8000/a@b task-specific-fine-tuning-run-2024 eos_token='</s>' key='layers.12.attention'",
]


@pytest.mark.parametrize(("secret", "line"), [(secret, line) for secret, lines in IN_LOGS.items() for line in lines])
def test_secrets_go_in_the_forms_that_jobs_print(secret, line):
    once = Redactor().in_text(f"before\n{line}\nafter")
    assert secret in line
    assert secret not in once
    assert (once[:7], once[-6:], Redactor().in_text(once)) == ("before\n", "\nafter", once)


@pytest.mark.parametrize("text", [*ORDINARY, *STILL_READABLE])
def test_what_a_maintainer_needs_survives_the_last_scan_too(text):
    redactor = Redactor()
    assert redactor.last_scan(redactor.in_text(text)) == text


@pytest.mark.parametrize(
    ("signs", "length"),
    [
        ("0123456789abcdef", 32),
        (string.ascii_letters + string.digits, 32),
        (string.ascii_letters + string.digits + "+/", 40),
        (string.ascii_letters + string.digits + "-_", 43),
        (string.ascii_lowercase + string.digits, 32),
    ],
)
def test_the_last_scan_hides_nearly_every_random_string(signs, length):
    chance, redactor = random.Random(0), Redactor()
    keys = ["".join(chance.choices(signs, k=length)) for _ in range(1000)]
    assert sum(key in redactor.last_scan(f"using {key} now") for key in keys) <= 10


def test_a_secret_that_was_found_once_goes_everywhere():
    redactor = Redactor()
    log = redactor.in_text(f"cannot log in with {WORD}")
    redactor.in_code(f"connect(password='{WORD}')")
    assert redactor.last_scan(log) == "cannot log in with [hidden]"


def test_a_variables_value_goes_in_its_escaped_spellings(monkeypatch):
    monkeypatch.setenv("MY_SECRET", 'ab/cd "ef"')
    assert Redactor().in_text('ab%2Fcd%20%22ef%22 "ab/cd \\"ef\\""') == '[hidden] "[hidden]"'


def test_a_redacted_script_still_runs():
    script = f"""
import base64, os, threading, types
api_key: str = "{KEY}"
password = 'it\\'s {WORD}'
os.environ.setdefault("WANDB_API_KEY", "{KEY}")
os.environ["MASTER_ADDR"] = "10.42.7.19"
unnamed, prompt, other = "{RANDOM}", "Password: ", "more words"
hostname = node1 = types.SimpleNamespace(a=types.SimpleNamespace(internal=threading.local))
secret = node1.a.internal
def TFWav2Vec2WeightNormConv1D(): pass
options = dict(password=password, secret=secret, token=f"{{api_key}}", dsn="user=bob password={WORD} port=1")
data = base64.b64decode("{(RANDOM[::-1] * 8)}")
answer = len(data), prompt, other, options["secret"] is threading.local, options["token"]
"""
    redactor, names = Redactor(), {}
    redacted = redactor.last_scan(redactor.in_code(script), is_code=True)
    exec(redacted.replace("os.environ", "dict()"), names)
    assert names["answer"] == (192, "Password: ", "more words", True, "[hidden]")
    assert [secret for secret in (KEY, WORD, RANDOM, "10.42") if secret in redacted] == []

"""No known secret, and no part of one, is stored, printed or packed."""

import base64
import json
import random
import string
import sys
import tarfile
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.sharing.redaction import Redactor
from lab.support.secrets import Secrets

TOKEN = "Zq8vK2mN4pR7sT1wX5yB9cD3fG6hJ0kL"
ALPHABETS = [
    string.ascii_letters + string.digits,
    string.digits + "abcdef",
    string.ascii_letters + string.digits + "+/",
]
tokens = st.builds(
    lambda seed, alphabet, length: "".join(random.Random(seed).choices(alphabet, k=length)),
    st.integers(0, 10**6),
    st.sampled_from(ALPHABETS),
    st.integers(32, 80),
)
LOG = """File "/venv/lib/python3.12/site-packages/transformers/models/qwen2/modeling_qwen2.py", line 1, in forward
torch==2.10.0+cu128 Loading... done; Qwen2ForCausalLM on https://example.org/models ...True, expandable_segments"""


def parts_in(text, secret, length=6):
    return [part for start in range(len(secret) - length + 1) if (part := secret[start : start + length]) in text]


@given(tokens, st.integers(4, 14), st.integers(4, 14), st.sampled_from(["...", "…", "****"]))
def test_both_ends_of_a_shortened_token_go(token, head, tail, cut):
    shortened = f"assert 'Bearer {token[:head]}{cut}{token[-tail:]}' == 'x'"
    assert Secrets({"MY_TOKEN": token}).hide(shortened) == f"assert 'Bearer [hidden]{cut}[hidden]' == 'x'"


@given(tokens, st.data())
def test_any_slice_of_a_token_goes_whatever_its_variable_is_called(token, data):
    start = data.draw(st.integers(0, len(token) - 16))
    part = token[start : data.draw(st.integers(start + 16, len(token)))]
    assert Secrets({"KEY": token}).hide(f"got <{part}>") == "got <[hidden]>"
    assert Secrets(passed_through=[TOKEN]).hide(f"got <{TOKEN[start % 24 :][:8]}>") == "got <[hidden]>"


@given(st.integers(1, len(TOKEN) - 1), st.sampled_from(["\n", " │\n│ ", "\nE     ", "\x1b[0m\x1b[31m", "'\n    '"]))
def test_a_token_that_is_broken_over_two_lines_goes(place, gap):
    # The `m` that ends a colour code could pass for one of the token's.
    token = TOKEN.replace("m", "a")
    hidden = Secrets({"MY_TOKEN": token}).hide(f"<{token[:place]}{gap}{token[place:]}>")
    assert hidden == f"<[hidden]{gap}[hidden]>"


@given(tokens, st.text(string.ascii_letters, max_size=7))
def test_an_encoded_token_cannot_be_decoded(token, user):
    secrets = Secrets({"MY_TOKEN": token})
    for encoded in (base64.b64encode(f"{user}:{token}\n".encode()).decode(), token.encode().hex()):
        assert not parts_in(secrets.hide(encoded), encoded[-40:], 12)
        assert not parts_in(secrets.hide(textwrap.fill(encoded, 30)), encoded[-40:], 16)


@pytest.mark.parametrize(
    "value",
    [
        *(
            "1",
            "true",
            "2.10.0",
            "2.10.0+cu128",
            "/opt/lib/python3.12/site-packages/other",
            "Qwen/Qwen2.5-0.5B-Instruct",
        ),
        *(
            "expandable_segments:True",
            "https://example.org/data",
            "transformers-nightly",
            "Qwen2ForSequenceClassification",
        ),
    ],
)
def test_a_harmless_value_leaves_ordinary_text_alone(value):
    assert Secrets(passed_through=[value]).hide(LOG) == LOG


def test_the_folder_of_the_job_and_a_plain_word_in_code_stay():
    secrets = Secrets(passed_through=[str(Path.cwd()), "triton"])
    assert secrets.hide(f"{Path.cwd()}/train.py uses triton") == f"{Path.cwd()}/train.py uses [hidden]"
    assert secrets.for_code().hide("triton==3.6.0") == "triton==3.6.0"


def test_a_command_names_its_own_secrets_and_a_short_password_goes_beside_its_name():
    command = f"DB_PASSWORD=abc12 python a.py --hub-token {TOKEN} --sort-key length --eos-token '</s>'"
    assert Secrets(command=command).hide(command) == command.replace(TOKEN, "[hidden]").replace("abc12", "[hidden]")


def test_json_stays_valid_where_an_escape_spells_the_start_of_a_part():
    secrets = Secrets({"MY_TOKEN": f"n{TOKEN}"})
    assert json.loads(secrets.hide_in_json({"log": [f"a\n{TOKEN}"]})) == {"log": ["a\n[hidden]"]}


def everything_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    texts = [f"{path}\n{path.read_text(errors='replace')}" for path in files]
    for path in (path for path in files if path.name.endswith(".tar.gz")):
        with tarfile.open(path) as archive:
            texts += [archive.extractfile(entry).read().decode() for entry in archive]
    return "\n".join(texts)


@pytest.mark.slow
def test_a_token_that_pytest_has_shortened_reaches_no_report_and_no_archive(user):
    user.write("test_t.py", 'import os\ndef test_t():\n    token = os.environ["MINE"]\n    assert token == "x" * 32\n')
    ran = user.run(
        *("--python", sys.executable, "--command", "python -m pytest -q", "--env", "MINE", "--env", "WORD"),
        *("--env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"),
        MINE=TOKEN,
        WORD="testcase",
        GITHUB_STEP_SUMMARY=str(user.folder / "step.md"),
    )
    packed = user.lab("pack", "-o", "out.tar.gz")
    assert "'[hidden]...[hidden]'" in ran["failure"]["message"]
    assert ElementTree.fromstring(ran.file("junit.xml")).find(".//testcase") is not None
    assert (user.folder / "step.md").exists()
    assert not parts_in(ran.stdout + ran.stderr + packed.stdout + everything_in(user.folder), TOKEN)
    assert "nothing private" not in packed.stdout


@pytest.mark.slow
def test_the_secrets_on_a_matrixs_axis_and_in_a_header_are_not_stored(user):
    other = TOKEN[::-1]
    script = user.script("import os; print(dict(os.environ))", lab='env = { DB_PASSWORD = "in-the-header" }')
    answer = user.lab("matrix", f"env:API_KEY={TOKEN},{other}", "--repro", script)
    stored = answer.stdout + answer.stderr + everything_in(user.folder / "results")
    stored += everything_in(Path(user.variables["LAB_CACHE_DIR"], "verdicts"))
    assert (answer.code, parts_in(stored, TOKEN), parts_in(stored, other)) == (0, [], [])
    assert "in-the-header" not in stored


def test_an_error_does_not_print_a_value_that_was_passed_through(user):
    answer = user.run(user.script("pass"), "--env", "MINE", "--card", TOKEN, MINE=TOKEN)
    assert (answer.code, parts_in(answer.stdout + answer.stderr, TOKEN)) == (129, [])


@pytest.mark.parametrize(
    ("text", "private"),
    [
        *((f"owner <{mail}>.", mail) for mail in ("jane.doe+x@example.com", "o'neil@mail.example.co.uk", "j@é.fr")),
        ("login?user=jane.doe%40example.com", "jane.doe"),
        ("trainer@acme-ml-42.iam.gserviceaccount.com", "acme-ml-42"),
        *((f"{scheme}://patients/a.parquet", "patients") for scheme in ("s3", "s3a", "gs", "oss", "az", "S3")),
        ("abfss://patients@acme.dfs.core.windows.net/a", "patients"),
        ("wasbs://data@patients.blob.core.windows.net/a", "patients"),
        ("https://acme.blob.core.windows.net/patients/a", "patients"),
        ("https://patients.blob.core.windows.net/data/a", "patients"),
        ("https://patients.v2.s3.us-east-1.amazonaws.com/a", "patients"),
        ("https://s3-eu-west-1.amazonaws.com/patients/a", "patients"),
        ("https://storage.googleapis.com/patients/a", "patients"),
        ("https://storage.googleapis.com/storage/v1/b/patients/o", "patients"),
        ("https://patients.oss-cn-hangzhou.aliyuncs.com/a", "patients"),
        ("arn:aws:s3:::patients/*", "patients"),
        ("get_object(Bucket='patients', Key='a')", "patients"),
        ("S3_BUCKET=patients", "patients"),
        ("arn:aws-cn:sts::123456789012:assumed-role/x", "123456789012"),
        ("123456789012.dkr.ecr.us-east-1.amazonaws.com/train", "123456789012"),
        ('{"Account": "123456789012"}', "123456789012"),
        ("acs:ram::1234567890123456:role/x", "1234567890123456"),
        ("projects/acme-ml-42/locations/us-central1", "acme-ml-42"),
        ("/subscriptions/0b1f6471-1bf0-4dda-aec3-cb9272f09590/x", "0b1f6471"),
    ],
)
def test_pack_hides_people_buckets_and_accounts_in_logs_and_in_code(text, private):
    assert private not in Redactor().in_text(text) + Redactor().in_code(f'where = """{text}"""')


@pytest.mark.parametrize(
    "text",
    [
        "y = x@self.weight + a@b.T + q@k.transpose(1, 2) + x@layer.weight",
        "git@github.com:org/repo.git pkg @ git+https://github.com/org/repo@v1.2.3 logo@2x.png @triton.jit",
        "bucket_cap_mb=25, bucket=bucket, reduce_bucket_size: 500000000; bucket 3-4; 123456789012 bytes",
        "/srv/projects/my-model/datasets/train.py memcpy@GLIBC_2.14",
    ],
)
def test_what_only_resembles_them_stays(text):
    assert (Redactor().in_text(text), Redactor().in_code(text)) == (text, text)


def test_a_packed_failure_names_no_person_bucket_or_account(user, run_here):
    why = "bad row in s3://acme-patient-data/a.parquet of acme-patient-data, jane.doe@example.com, arn:aws:iam::123456789012:role/t"  # noqa: E501
    run_here("import os\nraise ValueError(os.environ['WHY'])", env=[f"WHY={why}"])
    (user.folder / "out").mkdir()
    answer = user.lab("pack", "-o", "out", "--json")
    assert {"email addresses", "bucket names", "cloud account ids"} <= answer["removed"].keys()
    packed = everything_in(user.folder / "out")
    assert "bad row in s3://[hidden]/a.parquet" in packed
    assert not any(word in packed for word in ("acme-patient", "jane.doe", "123456789012"))

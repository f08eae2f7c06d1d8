import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

pytestmark = pytest.mark.real

CHECKOUT = Path(__file__).parents[2]


def test_the_report_is_reproduced(real_user):
    answer = real_user.run("qwen35-fa2")
    assert (answer["verdict"], answer["evidence"], answer.code) == ("reproduced", "cpu-check", 1)
    assert answer["failure"]["message"] == "cu_seqlens_q ends at 768, but q has 256 tokens"
    assert (answer["failure"]["kind"], answer["failure"]["site"]) == ("illegal-address", "flash_attn")
    assert [answer["packages"][name] for name in ("transformers", "flash-attn", "torch")] == [
        "5.3.0",
        "2.8.3",
        "2.9.1",
    ]


@pytest.mark.long
@pytest.mark.parametrize(
    ("version", "verdict", "words"),
    [
        ("5.4.0", "clean", "reached flash_attn"),
        pytest.param("5.1.0", "untestable", "cannot import name 'Qwen3_5TextConfig'", marks=pytest.mark.exhaustive),
    ],
)
def test_other_releases_of_transformers(real_user, version, verdict, words):
    answer = real_user.run("qwen35-fa2", "--with", f"transformers=={version}")
    assert (answer["verdict"], answer["packages"]["transformers"]) == (verdict, version)
    assert words in answer["reason"]


@pytest.mark.long
def test_an_installed_wheel_works_outside_the_checkout(real_user, tmp_path):
    uv = find_uv_bin()
    subprocess.run([uv, "build", "--quiet", "--out-dir", tmp_path, CHECKOUT], check=True)
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run(
        [uv, "pip", "install", "--quiet", "--python", tmp_path / "venv", *tmp_path.glob("*.whl")], check=True
    )
    command = [tmp_path / "venv/bin/lab", "run", "qwen35-fa2"]
    done = subprocess.run(command, cwd=tmp_path, env=real_user.variables, capture_output=True, text=True)
    assert done.stdout.startswith("reproduced: cu_seqlens_q ends at 768"), done.stderr
    assert "virtual A100" in done.stdout


@pytest.mark.long
@pytest.mark.parametrize(("patch", "verdict"), [("never-packed", "reproduced"), ("text-positions", "clean")])
def test_only_upstreams_fix_keeps_packed_sequences_apart(real_user, patch, verdict):
    assert real_user.run("qwen35-packing", "--patch", CHECKOUT / f"results/patches/{patch}.diff")["verdict"] == verdict

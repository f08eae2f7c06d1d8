"""A script that names no dependencies gets the known packages that it imports."""

import pytest

from lab.model.imported import implied_dependencies
from lab.model.repro import read_repro

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import os, torch.nn as nn", ["numpy", "torch"]),
        ("from fla.ops import chunk_gla\nimport yaml", ["flash-linear-attention", "pyyaml"]),
        ("from transformers import Trainer", ["accelerate", "transformers"]),
        ("import peft\nload(load_in_4bit=True)", ["accelerate", "bitsandbytes", "peft"]),
        ("run([python, '-c', f'import torch; {case}'])", ["numpy", "torch"]),
        ("print('from einops we take nothing')", []),
        ("try:\n    import flash_attn\nexcept ImportError:\n    pass", []),
        ("import never_heard_of, apex", []),
        ("import datasets", []),
        ("from . import torch", []),
        ("import torch\nif", []),
        ("# /// script\n# dependencies = []\n# ///\nimport torch", []),
    ],
)
def test_only_known_packages_that_are_always_imported_are_implied(user, code, expected):
    user.write("datasets.py", "")
    assert implied_dependencies(read_repro(user.folder / user.script(code))) == expected


def test_they_are_installed_and_the_options_still_win(user, index):
    for version in ("1.0", "2.0"):
        index.add("einops", version)
    script = user.script("import einops")
    answer = user.run(script)
    assert (answer["verdict"], answer["packages"]["einops"]) == ("clean", "2.0")
    assert "The script names no dependencies, so the lab installed what it imports: einops." in answer["notes"]
    assert user.run(script, "--with", "einops==1.0")["packages"]["einops"] == "1.0"
    assert user.run(script, "--without", "einops")["verdict"] == "untestable"


def test_a_torch_without_numpy_is_no_crash(user):
    answer = user.run(user.script("raise RuntimeError('Numpy is not available')"))
    assert (answer["verdict"], "--with numpy" in answer["reason"]) == ("untestable", True)


def test_that_the_index_lacked_an_implied_package_is_not_remembered(user, index):
    index.add("torch", "1.0")
    script = user.script("import torch")
    assert "numpy" not in user.run(script)["packages"]
    index.add("numpy", "1.0")
    assert "numpy" in user.run(script)["packages"]

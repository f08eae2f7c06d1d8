"""Releases of flash-attn whose own build cannot leave out the kernels."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def run_with(user, index):
    for name in ("torch", "einops"):
        index.add(name, "1.0")

    def run(version):
        files = {"flash_attn/__init__.py": "print('the Python layer')", "csrc/kernels.cu": ""}
        index.add_source("flash-attn", version, "raise RuntimeError('no nvcc')", files=files)
        return user.run(user.script("import flash_attn", dependencies=[f"flash-attn=={version}"]), "--device", "cpu")

    return run


def test_the_python_layer_is_taken_from_the_source_archive(run_with):
    answer = run_with("2.0.3")
    assert (answer["verdict"], answer.file("run/stdout.log")) == ("clean", "the Python layer\n")


def test_a_release_that_is_too_old_for_the_checker_is_untestable(run_with):
    answer = run_with("1.0.9")
    assert answer["verdict"] == "untestable"
    assert "flash-attn 1.0.9 is too old for the checker, which takes 2.0.0 and later" in answer["reason"]

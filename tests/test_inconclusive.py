import pytest

from lab.failures.failure import Failure
from lab.run.inconclusive import doubts_about

INTERPRETING = '  File "/opt/lab/guest/checkers/triton/launch.py", line 9 in launch'
NO_VALUES = "RuntimeError: Tensor.item() cannot be called on meta tensors"


@pytest.mark.parametrize(
    ("failure", "stacks", "uncomputed", "words"),
    [
        (Failure(kind="hang", message="still running"), INTERPRETING, [], "still interpreting"),
        (Failure(kind="wrong-result", message="not close", site="torch"), "", ["flashinfer"], "computes no outputs"),
        (Failure(kind="assertion", message="AssertionError"), "", ["flash_attn"], "computes no outputs"),
        (Failure(kind="exception", message=NO_VALUES), "", [], "shapes-only"),
        (Failure(kind="exception", message="TypeError: must be int, not _CurrentDevice"), "", [], "real GPU"),
    ],
)
def test_a_failure_that_the_missing_gpu_explains_is_doubted(failure, stacks, uncomputed, words):
    (doubt,) = doubts_about(failure, stacks, uncomputed, has_kernels=True)
    assert words in doubt


@pytest.mark.parametrize(
    ("failure", "uncomputed"),
    [
        (None, ["flash_attn"]),
        (Failure(kind="hang", message="still running"), []),
        (Failure(kind="assertion", message="AssertionError: 2CTA", site="flash_attn"), ["flash_attn"]),
        (Failure(kind="wrong-result", message="not close"), []),
        # transformers loads weights through meta tensors, and has had this bug itself.
        (Failure(kind="exception", message=NO_VALUES), []),
    ],
)
def test_any_other_failure_stands(failure, uncomputed):
    assert doubts_about(failure, "", uncomputed, has_kernels=False) == []

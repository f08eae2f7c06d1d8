import pytest

from lab.failures.failure import Failure
from lab.run.inconclusive import caused_by_a_checker

NO_VALUES = "RuntimeError: Tensor.item() cannot be called on meta tensors"


@pytest.mark.parametrize(
    ("failure", "busy_checker", "uncomputed", "words"),
    [
        (Failure(kind="hang", message="still running"), "Triton", [], "still interpreting"),
        (Failure(kind="wrong-result", message="not close", site="torch"), None, ["flashinfer"], "computes no outputs"),
        (Failure(kind="assertion", message="AssertionError"), None, ["flash_attn"], "computes no outputs"),
        (Failure(kind="exception", message=NO_VALUES), None, [], "shapes-only"),
        (Failure(kind="exception", message="TypeError: must be int, not _CurrentDevice"), None, [], "real GPU"),
    ],
)
def test_a_failure_that_the_missing_gpu_explains_is_doubted(failure, busy_checker, uncomputed, words):
    (doubt,) = caused_by_a_checker(failure, busy_checker, uncomputed, has_kernels=True)
    assert words in doubt


@pytest.mark.parametrize(
    ("failure", "uncomputed"),
    [
        (Failure(kind="hang", message="still running"), []),
        (Failure(kind="assertion", message="AssertionError: 2CTA", site="flash_attn"), ["flash_attn"]),
        (Failure(kind="wrong-result", message="not close"), []),
        # transformers loads weights through meta tensors, and has had this bug itself.
        (Failure(kind="exception", message=NO_VALUES), []),
    ],
)
def test_any_other_failure_stands(failure, uncomputed):
    assert list(caused_by_a_checker(failure, None, uncomputed, has_kernels=False)) == []

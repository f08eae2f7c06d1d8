"""CUDA's errors, as people quote them."""

import pytest

from lab.failures.cuda_error_texts import TEXTS
from lab.failures.cuda_errors import cuda_error_in, library_behind
from tests.triage.reading import facts


def test_every_error_of_cudas_list_is_found_by_its_text_and_by_its_name():
    for name, text in TEXTS.items():
        assert cuda_error_in(f"Then I get `{text}` again.") == cuda_error_in(f"It returns cudaError{name}.") == text
        assert facts(f"The second step gives `CUDA error: {text}` every time.")["kind"], text


@pytest.mark.parametrize(
    ("sentence", "kind"),
    [
        ('The launch fails with "invalid argument".', "exception"),
        ("It stops with too many resources requested for launch", "exception"),
        ("We see a CUDA assertion failure in the loss.", "device-assert"),
        ("There is a CUDA launch failure.", "launch-failure"),
        ("You passed an invalid argument to the parser.", None),
        ("The kernel does not give an unknown error any more.", None),
        ("See the CUDA setup error page.", None),
    ],
)
def test_a_short_text_counts_only_where_it_is_cudas(sentence, kind):
    assert facts(sentence)["kind"] == kind


@pytest.mark.parametrize(
    ("message", "library"),
    [
        ("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling", "cuBLAS"),
        ("cuDNN Frontend error: no plan", "cuDNN"),
        ("NCCL error in: ProcessGroupNCCL.cpp", "NCCL"),
        ("CUDA error: invalid argument", None),
    ],
)
def test_the_library_behind_a_message(message, library):
    assert library_behind(message) == library

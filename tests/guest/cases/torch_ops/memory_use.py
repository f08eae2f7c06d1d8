"""What torch's statistics count on an H100, which must be what they count on a real one."""

import gc

import torch
import torch.nn.functional as F
from harness import case, case_if, release_of, without_values
from torch.nn.attention import SDPBackend, sdpa_kernel

MIB = 1 << 20
KEEPS_WORKSPACES = release_of("torch") < (2, 16)
WORKSPACE = 32 * MIB


def peak_of(function, *args):
    """The most bytes that a call holds at once."""
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    function(*args)
    return torch.cuda.max_memory_allocated() - before


@case_if(KEEPS_WORKSPACES, "each product has a workspace of its own")
def cublas_has_a_workspace_for_each_stream_and_one_for_backward():
    x = torch.ones(8, 8, requires_grad=True)
    for _ in range(2):
        torch._C._cuda_clearCublasWorkspaces()
        before = torch.cuda.memory_allocated()

        def workspaces():
            return (torch.cuda.memory_allocated() - before) // WORKSPACE  # noqa: B023

        x @ x, x @ x
        assert workspaces() == 1
        (x @ x).sum().backward(), (x @ x).sum().backward()
        assert workspaces() == 2
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            x @ x
        assert workspaces() == 3


@case
def temporaries_count_at_every_call_with_and_without_values():
    def product_of_strided(x):
        # cuBLAS needs a dense copy of the first matrix.
        return x[::2, ::2] @ x[:512, :512]

    for x in (torch.ones(1024, 1024), without_values(1024, 1024, dtype=torch.float32)):
        x[:2, :2] @ x[:2, :2]
        assert [peak_of(product_of_strided, x) for _ in range(3)] == [2 * MIB + WORKSPACE * (not KEEPS_WORKSPACES)] * 3


@case
def fused_attention_makes_no_matrix_of_scores():
    def attend(query):
        F.scaled_dot_product_attention(query, query, query, is_causal=True).backward(query.detach())

    query = without_values(1, 4, 4096, 64).requires_grad_()
    scores = 4 * 4096 * 4096 * 2
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION):
        with sdpa_kernel(backend):
            assert 4 * query.nbytes <= peak_of(attend, query) < scores / 4
    with sdpa_kernel(SDPBackend.MATH):
        assert peak_of(attend, query) > scores


@case
def the_context_takes_memory_from_the_card():
    free, total = torch.cuda.mem_get_info()
    assert round(total / 2**30, 2) == 79.19
    assert total - free - torch.cuda.memory_reserved() == 520 * MIB


@case
def the_profiler_still_sees_allocations():
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        kept = torch.empty(MIB, dtype=torch.uint8)
    assert kept.nbytes in [event.device_memory_usage for event in profile.function_events]

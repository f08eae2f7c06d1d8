"""Calls of the real causal-conv1d. A sound call must agree with torch's convolution, forward and backward."""

import causal_conv1d
import causal_conv1d_cuda
import torch
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from causal_conv1d.causal_conv1d_interface import causal_conv1d_update_ref
from harness import case, case_if, same, without_values
from torch.nn import functional

RELEASE = tuple(map(int, causal_conv1d.__version__.split(".")[:3]))
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def convolved(history, weight, bias):
    return functional.silu(functional.conv1d(history, weight[:, None], bias, groups=len(weight)))


def assert_same_with_gradients(actual, expected, inputs):
    weights = [torch.randn_like(each) for each in expected]
    same(actual, expected, **CLOSE)
    same(torch.autograd.grad(actual, inputs, weights), torch.autograd.grad(expected, inputs, weights), **CLOSE)


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


def update(rows=4, **indices):
    return causal_conv1d_update(torch.randn(2, 8), torch.randn(rows, 8, 4), torch.randn(8, 4), **indices)


@case
def both_layouts_agree_with_torch():
    for width in (2, 4):
        x, weight, bias = inputs = leaves((2, 16, 16), (16, width), 16)
        for laid_out in (x, x.mT):
            expected = convolved(functional.pad(laid_out, (width - 1, 0)), weight, bias)
            out = causal_conv1d_fn(laid_out, weight, bias, activation="silu")
            assert_same_with_gradients([out], [expected], inputs)


@case
def packed_sequences_do_not_see_each_other():
    x, weight, bias = inputs = leaves((1, 9, 8), (8, 4), 8)
    out = causal_conv1d_fn(x.mT, weight, bias, seq_idx=integers(0, 0, 0, 0, 0, 1, 2, 2, 2)[None], activation="silu")
    parts = [convolved(functional.pad(part, (3, 0)), weight, bias) for part in x.mT.split([5, 1, 3], 2)]
    assert_same_with_gradients([out], [torch.cat(parts, 2)], inputs)


@case_if(RELEASE >= (1, 2), "needs states")
def states_go_in_and_come_out():
    for positions in (2, 9):
        x, states, weight, bias = inputs = leaves((2, positions, 8), (2, 3, 8), (8, 4), 8)
        history = torch.cat((states, x), 1).mT
        out = causal_conv1d_fn(
            x.mT, weight, bias, initial_states=states.mT, return_final_states=True, activation="silu"
        )
        assert_same_with_gradients(list(out), [convolved(history, weight, bias), history[..., -3:]], inputs)


@case
def an_update_agrees_with_the_package_s_reference():
    variants = [((2, 8), 4, {})]
    if RELEASE >= (1, 4):
        variants += [((2, 8, 5), 3, {}), ((2, 8, 2), 6, {"cache_seqlens": integers(1, 17)})]
    for shape, length, options in variants:
        x, state, weight, bias = torch.randn(shape), torch.randn(2, 8, length), torch.randn(8, 4), torch.randn(8)
        expected_state = state.clone()
        expected = causal_conv1d_update_ref(x, expected_state, weight, bias, "silu", **options)
        same(causal_conv1d_update(x, state, weight, bias, "silu", **options), expected, **CLOSE)
        same(state, expected_state)


@case_if(RELEASE >= (1, 5, 3), "needs padding")
def an_update_touches_only_the_rows_that_are_named():
    x, states, weight = torch.randn(3, 8), torch.randn(5, 8, 4), torch.randn(8, 4)
    expected_states, expected = states.clone(), torch.zeros(3, 8)
    for sequence, row in ((0, 4), (2, 1)):
        expected[sequence] = causal_conv1d_update_ref(x[sequence, None], expected_states[row, None], weight)
    same(causal_conv1d_update(x, states, weight, conv_state_indices=integers(4, -1, 1)), expected, **CLOSE)
    same(states, expected_states)


@case
def a_real_size_needs_no_values():
    x = without_values(4, 8192, 8192).requires_grad_()
    causal_conv1d_fn(x.mT, torch.randn(8192, 4), activation="silu").backward(without_values(4, 8192, 8192))
    assert x.grad.shape == x.shape


@case_if(RELEASE >= (1, 5), "needs conv_state_indices")
def a_row_that_the_states_lack():
    # expect illegal-address: conv_state_indices names row 4 (at [1]), but conv_state has 4 rows
    update(conv_state_indices=integers(0, 4))


@case_if(RELEASE >= (1, 5), "needs conv_state_indices")
def a_replay_checks_its_new_rows_without_values():
    rows, graph = integers(0, 1), torch.cuda.CUDAGraph()
    x, states, weight = without_values(2, 8), without_values(4, 8, 4), without_values(8, 4)
    with torch.cuda.graph(graph):
        causal_conv1d_update(x, states, weight, conv_state_indices=rows)
    graph.replay()
    rows += 3
    # expect illegal-address: names row 4
    graph.replay()


@case_if((1, 5) <= RELEASE < (1, 5, 3), "later releases take it for padding")
def a_negative_row():
    # expect illegal-address: names row -1
    update(conv_state_indices=integers(0, -1))


@case_if(RELEASE >= (1, 4), "needs cache_seqlens")
def a_negative_length():
    # expect illegal-address: cache_seqlens holds -3
    update(rows=2, cache_seqlens=integers(0, -3))


@case_if(RELEASE >= (1, 4), "needs cache_seqlens")
def lengths_that_were_never_written():
    # expect uninitialised-read: an entry of cache_seqlens
    update(rows=2, cache_seqlens=torch.empty(2, dtype=torch.int32))


@case
def states_for_another_batch():
    # expect Rejected: conv_state has shape (4, 8, 4), but must have (2, 8, 4)
    update()


@case
def seq_idx_for_the_whole_of_a_split_sequence():
    # expect Rejected: seq_idx has shape (1, 16), but must have (1, 8)
    causal_conv1d_fn(torch.randn(1, 8, 8).mT, torch.randn(8, 4), seq_idx=torch.zeros(1, 16, dtype=torch.int32))


@case
def seq_idx_with_the_channels_first():
    # expect Rejected: seq_idx is only supported for channel last layout
    causal_conv1d_fn(torch.randn(1, 8, 8), torch.randn(8, 4), seq_idx=torch.zeros(1, 8, dtype=torch.int32))


@case_if(RELEASE >= (1, 2), "older releases do not look")
def a_slice_of_an_odd_projection():
    # expect Rejected: to be multiples of 8
    causal_conv1d_fn(torch.randn(1, 8, 20)[..., :16].mT, torch.randn(16, 4))


@case
def a_slice_that_starts_off_its_boundary():
    # expect misaligned-address: a row of x starts 8 bytes into its storage
    causal_conv1d_fn(torch.randn(1, 8, 24)[..., 2:18].mT, torch.randn(16, 4))


@case
def a_filter_that_is_too_wide():
    # expect Rejected: only supports width between 2 and 4
    causal_conv1d_fn(torch.randn(1, 8, 8), torch.randn(8, 5))


@case
def more_channels_than_a_grid_holds():
    # expect GridTooLarge: on a grid of (1, 65536)
    causal_conv1d_fn(torch.zeros(1, 2**16, 2), torch.zeros(2**16, 4))


@case
def a_batch_past_a_32_bit_offset():
    # expect wrong-result: wraps the 32-bit offset 4294967296 along dimension 0 of x
    causal_conv1d_fn(torch.empty(17, 2**14, 2**14, dtype=torch.bfloat16), torch.zeros(2**14, 4))


@case
def a_caller_that_was_written_for_release_1_0():
    # expect TypeError: causal_conv1d_fwd(): incompatible function arguments
    causal_conv1d_cuda.causal_conv1d_fwd(torch.randn(1, 8, 8), torch.randn(8, 4), None, True)

"""Calls of the real mamba-ssm. A sound call must agree with the package's own reference, through autograd."""

import mamba_ssm
import torch
from harness import case, case_if, release_of, same, without_values
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref

CLOSE = {"atol": 1e-3, "rtol": 1e-3}


def inputs(channels=6, positions=7, groups=2, states=4, **others):
    by_position, by_group = (2, channels, positions), (2, groups, states, positions)
    return {
        "u": torch.randn(by_position),
        "delta": torch.rand(by_position),
        "A": -torch.rand(channels, states),
        "B": torch.randn(by_group),
        "C": torch.randn(by_group),
        **others,
    }


def assert_as_the_reference(tensors, **options):
    leaves = [tensor.requires_grad_() for tensor in tensors.values()]
    (out, state), (expected, expected_state) = (
        scan(**tensors, **options, return_last_state=True) for scan in (selective_scan_fn, selective_scan_ref)
    )
    same((out, state), (expected, expected_state), **CLOSE)
    weights = torch.randn_like(out)
    same(torch.autograd.grad(out, leaves, weights), torch.autograd.grad(expected, leaves, weights), **CLOSE)


@case
def a_scan_with_every_option():
    assert_as_the_reference(
        inputs(D=torch.randn(6), z=torch.randn(2, 6, 7), delta_bias=torch.rand(6)), delta_softplus=True
    )


@case
def a_scan_with_fixed_matrices():
    assert_as_the_reference(inputs(B=torch.randn(6, 4), C=torch.randn(6, 4)))


@case
def the_last_state_follows_the_last_chunk():
    tensors = inputs(channels=2, positions=2050)
    _, state = selective_scan_fn(**tensors, return_last_state=True)
    with torch.device("cpu"):
        _, expected = selective_scan_ref(**{name: each.cpu() for name, each in tensors.items()}, return_last_state=True)
    same(state.cpu(), expected, **CLOSE)


@case
def a_mamba_layer_s_fused_path_agrees_with_its_plain_one():
    layer, x = mamba_ssm.Mamba(16), torch.randn(2, 12, 16)
    results = []
    for layer.use_fast_path in (True, False):
        out = layer(x)
        results.append((out, *torch.autograd.grad(out.square().sum(), list(layer.parameters()))))
    same(*results, **CLOSE)


@case
def a_real_size_needs_no_values():
    u, by_group = without_values(4, 8192, 8192).requires_grad_(), without_values(4, 1, 16, 8192)
    selective_scan_fn(u, u, -torch.rand(8192, 16), by_group, by_group, z=u).backward(without_values(4, 8192, 8192))
    assert u.grad.shape == u.shape


@case
def groups_that_do_not_divide_the_channels():
    # expect illegal-address: the last of 7 channels reads group 2 of B's 2
    selective_scan_fn(**inputs(channels=7))


@case
def a_skip_weight_that_a_model_s_cast_has_narrowed():
    # expect Rejected: D is torch.bfloat16, but must be torch.float32
    selective_scan_fn(**inputs(D=torch.randn(6).bfloat16()))


@case
def matrices_for_another_length():
    # expect Rejected: C has shape (2, 2, 4, 8), but must have (2, 2, 4, 7)
    selective_scan_fn(**inputs(C=torch.randn(2, 2, 4, 8)))


@case
def too_many_states():
    # expect Rejected: state dimension <= 256
    selective_scan_fn(**inputs(states=257))


@case
def a_full_block_off_its_boundary():
    # expect misaligned-address: a row of u starts 4 bytes into its storage
    selective_scan_fn(**inputs(positions=256, u=torch.randn(2, 6, 260)[..., 1:257]))


@case_if(release_of("mamba_ssm") <= (2, 3), "later releases have wide offsets")
def a_batch_past_a_32_bit_offset():
    u, by_group = torch.empty(17, 2**14, 2**14, dtype=torch.bfloat16), without_values(17, 1, 4, 2**14)
    # expect wrong-result: wraps the 32-bit offset 4294967296 along dimension 0 of u
    selective_scan_fn(u, u, torch.zeros(2**14, 4), by_group, by_group)

"""Steps of DeepSpeed's real optimizers, which must agree with torch's or with their published rules."""

import os

import torch
from deepspeed.ops.adagrad import DeepSpeedCPUAdagrad
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from deepspeed.ops.lamb import FusedLamb
from deepspeed.ops.lion import DeepSpeedCPULion, FusedLion
from deepspeed.ops.op_builder import AsyncIOBuilder, QuantizerBuilder
from harness import case, has_values, same, without_values

DEFAULT_DEVICE = "cpu"
START, *GRADIENTS = torch.randn(4, 5, 7)


def trained(kind, device="cpu", steps=3, **options):
    parameter = torch.nn.Parameter(START.to(device, copy=True))
    optimizer = kind([parameter], lr=0.1, weight_decay=0.2, **options)
    for gradient in GRADIENTS[:steps]:
        parameter.grad = gradient.to(device, copy=True)
        optimizer.step()
    return parameter.detach().cpu()


def stepped_once(kind, device):
    parameter = torch.nn.Parameter(torch.randn(64, device=device))
    optimizer, parameter.grad = kind([parameter]), torch.randn(64, device=device)
    optimizer.step()
    return parameter, optimizer


@case
def adam_agrees_with_torch_on_the_card_and_on_the_host():
    for decouples, expected in ((True, torch.optim.AdamW), (False, torch.optim.Adam)):
        same(trained(FusedAdam, "cuda", adam_w_mode=decouples), trained(expected))
        same(trained(DeepSpeedCPUAdam, adamw_mode=decouples), trained(expected))


@case
def adagrad_agrees_with_torch():
    same(trained(DeepSpeedCPUAdagrad), trained(torch.optim.Adagrad))


@case
def lion_follows_the_sign_of_its_blend():
    first, second = GRADIENTS[:2]
    expected = (START * 0.98 - 0.1 * first.sign()) * 0.98 - 0.1 * (0.9 * 0.01 * first + 0.1 * second).sign()
    same(trained(FusedLion, "cuda", steps=2, betas=(0.9, 0.99)), expected)
    same(trained(DeepSpeedCPULion, steps=2, betas=(0.9, 0.99)), expected)


@case
def lamb_scales_its_step_to_the_parameter_s_norm():
    moved = trained(FusedLamb, "cuda", steps=1, bias_correction=False) - START
    update = GRADIENTS[0].sign() * 0.1 / 0.001**0.5 + 0.2 * START
    same(moved, -0.1 * START.norm() * update / update.norm(), atol=1e-4, rtol=1e-3)


@case
def a_partition_may_lack_values():
    parameter = torch.nn.Parameter(torch.empty(2**30, device="cuda"))
    with torch.device("cuda"):
        parameter.grad = without_values(2**30, dtype=torch.float32)
    FusedAdam([parameter]).step()
    offloaded = torch.nn.Parameter(parameter.detach().cpu())
    offloaded.grad = parameter.grad.cpu()
    optimizer = DeepSpeedCPUAdam([offloaded])
    optimizer.step()
    assert not has_values(optimizer.state[offloaded]["exp_avg"])


@case
def states_that_were_loaded_in_a_narrower_dtype():
    parameter, optimizer = stepped_once(FusedAdam, "cuda")
    optimizer.state[parameter]["exp_avg"] = torch.zeros(64, device="cuda", dtype=torch.bfloat16)
    # expect illegal-address: uses 64 elements of `exp_avg`, which has 32
    optimizer.step()


@case
def states_that_were_left_on_the_host():
    parameter, optimizer = stepped_once(FusedAdam, "cuda")
    optimizer.state[parameter]["exp_avg"] = torch.zeros(64)
    # expect Rejected: not on the same device as the first tensor
    optimizer.step()


@case
def states_of_another_partition_on_the_card():
    parameter, optimizer = stepped_once(FusedAdam, "cuda")
    optimizer.state[parameter]["exp_avg_sq"] = torch.zeros(32, device="cuda")
    # expect Rejected: Size mismatch
    optimizer.step()


@case
def states_of_another_partition_on_the_host():
    parameter, optimizer = stepped_once(DeepSpeedCPUAdam, "cpu")
    optimizer.state[parameter]["exp_avg_sq"] = torch.zeros(32)
    # expect illegal-address: uses 64 elements of `exp_avg_sq`, which has 32
    optimizer.step()


@case
def states_that_were_moved_to_the_card():
    parameter, optimizer = stepped_once(DeepSpeedCPUAdam, "cpu")
    optimizer.state[parameter]["exp_avg"] = torch.zeros(64, device="cuda")
    # expect segfault: runs on the host, but `exp_avg` is on cuda:0
    optimizer.step()


@case
def an_extension_of_the_host_without_a_reference():
    QuantizerBuilder().load()
    extension = AsyncIOBuilder().load()
    # expect unsupported: cannot run aio_handle of DeepSpeed's async_io
    extension.aio_handle()


@case
def zero_init_casts_the_scripts_tensors_and_none_of_the_labs():
    from deepspeed.runtime.zero.partition_parameters import zero_wrapper_for_fp_tensor_constructor as patch

    # Older releases take the device from this variable.
    os.environ.setdefault("LOCAL_RANK", "0")
    empty, target = (
        torch.empty,
        {"target_device": None} if "target_device" in patch.__wrapped__.__code__.co_varnames else {},
    )
    torch.empty = patch(empty, torch.bfloat16, **target)
    try:
        assert torch.empty(1).dtype == torch.bfloat16
        result = torch.linspace(0, 1, 3, dtype=torch.float64, device="cuda").cumsum_(0)
    finally:
        torch.empty = empty
    assert result.tolist() == [0, 0.5, 1.5]

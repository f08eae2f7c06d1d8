"""What depends on the card. The run has two H100s, each with 227 KiB of shared memory for a block."""

import torch
import triton
import triton.language as tl
from executors.addresses import copy
from harness import case, same


@triton.jit
def product(a, b, c, n, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    rows, depth = tl.arange(0, BLOCK), tl.arange(0, DEPTH)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, n, DEPTH):
        left = tl.load(a + rows[:, None] * n + (start + depth)[None, :])
        total += tl.dot(left, tl.load(b + (start + depth)[:, None] * BLOCK + rows[None, :]))
    tl.store(c + rows[:, None] * BLOCK + rows[None, :], total)


def multiplied(kernel, n=512, **options):
    a, b, c = torch.randn(128, n).half(), torch.randn(n, 128).half(), torch.zeros(128, 128)
    kernel[(1,)](a, b, c, n, BLOCK=128, **options)
    same(c, a.float() @ b.float(), rtol=1e-3, atol=1e-3)


def tuned(*settings):
    configs = [triton.Config({"DEPTH": depth}, num_stages=stages) for depth, stages in settings]
    return triton.autotune(configs, key=["n"])(product)


@case
def fits_the_card():
    multiplied(product, DEPTH=128, num_stages=3)


@case
def too_much_shared_memory():
    # expect OutOfResources: Hardware limit: 232448
    multiplied(product, DEPTH=256, num_stages=4)


@case
def configuration_that_does_not_fit_is_skipped():
    # The first would read past the end, but a card never runs it.
    kernel = tuned((256, 4), (128, 3))
    multiplied(kernel, n=384)
    assert kernel.best_config.kwargs == {"DEPTH": 128}


@case
def no_configuration_fits():
    # expect OutOfResources: Hardware limit: 232448
    multiplied(tuned((256, 4), (256, 5)))


@case
def second_card():
    x, y = torch.randn(8, device="cuda:1"), torch.zeros(8, device="cuda:1")
    with torch.cuda.device(1):
        copy[(1,)](x, y, 8, 8)
    same(y, x)


@case
def wrong_card():
    # expect ValueError: cannot be accessed from Triton (cpu tensor?); it is on cuda:1, while the launch is on cuda:0
    copy[(1,)](torch.randn(8, device="cuda:1"), torch.zeros(8, device="cuda:1"), 8, 8)


@case
def peers_after_a_copy():
    x, y = torch.arange(8.0, device="cuda:0").to("cuda:1"), torch.zeros(8, device="cuda:0")
    assert torch.cuda.can_device_access_peer(0, 1)
    copy[(1,)](x, y, 8, 8)
    same(y, torch.arange(8.0))

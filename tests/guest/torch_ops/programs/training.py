import copy

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def same_as_cpu(m, x):
    g = copy.deepcopy(m).cuda()
    y, z = m(x), g(x.cuda())
    y.square().sum().backward()
    z.square().sum().backward()
    assert_close(z.cpu(), y, atol=1e-4, rtol=1e-4)
    for p, q in zip(m.parameters(), g.parameters(), strict=False):
        assert type(q) is nn.Parameter
        assert q.grad.is_cuda
        assert_close(q.grad.cpu(), p.grad, atol=1e-3, rtol=1e-3)


class Twice(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(ctx, x):
        assert x.dtype == torch.float32
        return x * 2

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, g):
        assert g.is_cuda
        return g * 2


@torch.library.custom_op("training::inc", mutates_args=(), device_types="cuda")
def inc(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    return x + 1


inc.register_autograd(lambda ctx, g: g)


def main():
    torch.manual_seed(0)
    same_as_cpu(
        nn.Sequential(
            nn.Conv2d(2, 4, 3),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.RMSNorm(16),
            nn.Linear(16, 2),
        ),
        torch.randn(3, 2, 6, 6),
    )
    same_as_cpu(nn.TransformerEncoderLayer(16, 2, 16, 0.0, batch_first=True), torch.randn(2, 5, 16))
    x = torch.ones(3, requires_grad=True)
    inc(Twice.apply(x.cuda())).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]
    assert x.grad.is_cpu
    try:
        inc(x)
        raise AssertionError()
    except NotImplementedError:
        pass
    m = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.Linear(8, 1)).cuda()
    x = torch.randn(4, 8, device="cuda", requires_grad=True)
    grads = []
    for f in (m, lambda x: checkpoint(m, x, use_reentrant=False), lambda x: checkpoint(m, x, use_reentrant=True)):
        torch.manual_seed(1)
        x.grad = None
        f(x).sum().backward()
        grads.append(x.grad)
    assert torch.equal(grads[0], grads[1])
    assert torch.equal(grads[0], grads[2])
    m.eval()
    ends = []
    for k in ({"foreach": False}, {"foreach": True}, {"fused": True}):
        n = copy.deepcopy(m)
        opt = torch.optim.AdamW(n.parameters(), 0.01, **k)
        for _ in range(3):
            opt.zero_grad()
            n(x).square().mean().backward()
            nn.utils.clip_grad_norm_(n.parameters(), 1)
            opt.step()
        ends.append(n[0].weight)
    assert_close(ends[0], ends[1])
    assert_close(ends[0], ends[2])
    assert not torch.equal(ends[0], m[0].weight)
    for k in ({}, {"fused": True}):
        opt, scaler = torch.optim.AdamW(m.parameters(), **k), torch.amp.GradScaler(init_scale=4.0)
        for factor in (1, float("inf")):
            opt.zero_grad()
            old = m[0].weight.clone()
            with torch.autocast("cuda"):
                y = m(x)
                assert y.dtype == torch.half
                assert y.softmax(0).dtype == torch.float
                assert Twice.apply(y).dtype == torch.float
                assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float
                loss = y.softmax(0)[0].sum() * factor
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            assert torch.equal(old, m[0].weight) == (factor != 1)
        assert scaler.get_scale() == 2
    q = torch.randn(1, 2, 8, 16, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    r = q.detach().float().cpu().requires_grad_()
    for t in (q, r):
        F.scaled_dot_product_attention(t, t[:, :1], t[:, 1:], is_causal=True, enable_gqa=True).sum().backward()
    assert_close(q.grad.float().cpu(), r.grad, atol=0.1, rtol=0.05)
    s, a, b = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    pinned = torch.ones(4).pin_memory()
    assert pinned.is_pinned()
    assert not torch.ones(4).is_pinned()
    a.record()
    with torch.cuda.stream(s):
        assert torch.cuda.current_stream() == s
        y = pinned.to("cuda", non_blocking=True) * 2
    torch.cuda.current_stream().wait_stream(s)
    y.record_stream(torch.cuda.current_stream())
    b.record()
    torch.cuda.synchronize()
    assert a.elapsed_time(b) > 0
    assert y.sum() == 8
    total = 0
    for (batch,) in torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(torch.arange(8)), 2, num_workers=2, pin_memory=True
    ):
        assert batch.is_pinned()
        total += batch.cuda(non_blocking=True).sum()
    assert total == 28
    print("ok")


if __name__ == "__main__":
    main()

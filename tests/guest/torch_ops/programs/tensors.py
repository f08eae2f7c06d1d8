import copy
import io
import pickle

import torch


def raises(kind, text, f):
    try:
        f()
    except kind as e:
        assert text in str(e), e  # noqa: PT017
    else:
        raise AssertionError(f"no error: {text}")


gpu = torch.device("cuda:0")
assert torch.cuda.is_available()
assert torch.cuda.device_count() >= 1
for t in (
    torch.zeros(3, device="cuda"),
    torch.arange(3, device=0),
    torch.tensor([1.0, 2], device="cuda"),
    torch.eye(2).cuda(),
    torch.randn(2).to("cuda", torch.half),
    torch.full((2,), 3, device=gpu),
    torch.linspace(0, 1, 3, device="cuda"),
    torch.tril_indices(2, 2, device="cuda"),
):
    assert t.device == gpu
    assert t.is_cuda
    assert not t.is_cpu
    assert type(t) is torch.Tensor
    assert t.cpu().device.type == "cpu"
c = torch.arange(6.0).view(2, 3)
x = c.cuda()
assert not c.is_cuda
assert x.cuda() is x
assert x.type() == "torch.cuda.FloatTensor"
assert x.data_ptr() % 512 == 0
assert repr(x[0]) == "tensor([0., 1., 2.], device='cuda:0')"
x.t()[1].mul_(2)
x[0, 0] = 7
x[x > 7] = -1
assert x.tolist() == [[7, 2, 2], [3, -1, 5]]
assert c[0, 0] == 0
assert x[1]._base is x
assert x._version == 3
assert (x % 2).sum().item() == 4
assert (x.half() * 0.5).dtype == torch.half
assert (x.long() / 2).dtype == torch.float
out = torch.empty(0, device="cuda")
torch.add(x, 1, out=out)
assert torch.equal(out, x + 1)
assert x.nonzero().shape == (6, 2)
assert x.unique().tolist() == [-1, 2, 3, 5, 7]
assert x.sort().indices.is_cuda
raises(TypeError, "can't convert cuda:0 device type tensor to numpy", x.numpy)
for f in (
    lambda: x + c,
    lambda: x @ c.t(),
    lambda: torch.cat([x, c]),
    lambda: torch.nn.functional.embedding(torch.tensor([0]), x),
):
    raises(RuntimeError, "Expected all tensors to be on the same device", f)
raises(RuntimeError, "indices should be either on cpu or on the same device", lambda: c[torch.tensor([0]).cuda()])
assert (x + torch.tensor(1.0)).is_cuda
assert x[torch.tensor([1])].is_cuda
raises(RuntimeError, "not implemented for 'Long'", lambda: x.long() @ x.long().t())  # fine on a CPU
raises(RuntimeError, "invalid device ordinal", lambda: torch.zeros(1, device="cuda:63"))
raises(torch.OutOfMemoryError, "CUDA out of memory", lambda: torch.empty(1 << 40, device="cuda"))
torch.manual_seed(1)
state = torch.get_rng_state()
a, b = torch.randn(4, device="cuda"), torch.randn(4, device="cuda")
assert torch.equal(state, torch.get_rng_state())
assert not torch.equal(a, b)
torch.cuda.manual_seed(1)
assert torch.equal(a, torch.randn(4, device="cuda"))
g = torch.Generator("cuda").manual_seed(5)
s = g.get_state()
a = torch.randperm(9, device="cuda", generator=g)
g.set_state(s)
assert torch.equal(a, torch.randperm(9, device="cuda", generator=g))
raises(
    RuntimeError,
    "Expected a 'cuda' device type for generator",
    lambda: torch.randn(2, device="cuda", generator=torch.Generator()),
)
torch.set_default_device("cuda")
assert torch.nn.Linear(2, 2)(torch.ones(2)).is_cuda
torch.set_default_device(None)
buf = io.BytesIO()
torch.save({"x": x, "v": x[1], "c": c}, buf)


def load(**k):
    buf.seek(0)
    return torch.load(buf, **k)


d = load()
assert d["x"].is_cuda
assert not d["c"].is_cuda
assert torch.equal(d["x"], x)
assert d["v"].data_ptr() == d["x"][1].data_ptr()
assert not load(map_location="cpu")["x"].is_cuda
assert load(map_location="cuda")["c"].is_cuda
assert torch.equal(copy.deepcopy(x), x)
assert pickle.loads(pickle.dumps(x)).is_cuda
before = torch.cuda.memory_allocated()
big = torch.ones(1024, device="cuda") + 1
assert torch.cuda.memory_allocated() - before == 4096
print("ok")

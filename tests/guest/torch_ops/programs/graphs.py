import torch
from torch.testing import assert_close

m = torch.nn.Linear(4, 4).cuda().requires_grad_(False)
x = torch.zeros(2, 4, device="cuda")
n = torch.zeros((), device="cuda")
s = torch.cuda.Stream()
s.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(s):
    m(x)
torch.cuda.current_stream().wait_stream(s)
g = torch.cuda.CUDAGraph()
with torch.cuda.graph(g):
    assert torch.cuda.is_current_stream_capturing()
    y = m(x).relu() + 1
    n += 1
    r = torch.rand(3, device="cuda")
assert n == 0  # a capture runs nothing
draws = []
for i in range(1, 3):
    x.copy_(torch.randn(2, 4))
    g.replay()
    assert_close(y, m(x).relu() + 1)
    assert n == i
    draws.append(r.clone())
assert not torch.equal(*draws)
try:
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()
    raise AssertionError("a sync inside a capture was accepted")
except RuntimeError as e:
    assert "captur" in str(e), e  # noqa: PT017
print("ok")

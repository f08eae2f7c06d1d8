"""torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port PORT 5_distributed.py  (two cards)"""

import copy
import os

import torch
import torch.distributed as dist
import torch.nn as nn
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dev = torch.device("cuda", rank)
dist.init_process_group("nccl", device_id=dev)
assert dist.get_backend() == "nccl"


def mine(n=2):
    return torch.full((n,), rank + 1.0, device="cuda")


t = mine()
dist.all_reduce(t)
assert t.device == dev
assert t.tolist() == [3, 3]
t = mine().bfloat16()
dist.all_reduce(t, dist.ReduceOp.AVG, async_op=True).wait()
assert t.tolist() == [1.5, 1.5]
t = mine()
dist.broadcast(t, 1, group=dist.new_group([0, 1]))
assert t.tolist() == [2, 2]
t = mine(4)
dist.all_gather_into_tensor(t, mine())
assert t.tolist() == [1, 1, 2, 2]
t = mine(1)
dist.reduce_scatter_tensor(t, mine())
assert t.tolist() == [3]
t = mine()
dist.all_to_all_single(t, mine())
assert t.tolist() == [1, 2]
t = mine()
(dist.recv if rank else dist.send)(t, 1 - rank)
assert t.tolist() == [1, 1]
objects = [None, None]
dist.all_gather_object(objects, rank)
assert objects == [0, 1]
dist.barrier()
try:
    dist.all_reduce(torch.ones(1))
    raise AssertionError("nccl took a CPU tensor")
except RuntimeError as e:
    assert "No backend type associated with device type cpu" in str(e), e  # noqa: PT017
torch.manual_seed(0)
base = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)).cuda()
x = torch.randn(2, 3, 4).cuda()


def train(m, x):
    opt = torch.optim.AdamW(m.parameters(), 0.01)
    for _ in range(3):
        opt.zero_grad()
        m(x).square().mean().backward()
        opt.step()
    return m


ref = train(copy.deepcopy(base), x)
ddp = train(nn.parallel.DistributedDataParallel(copy.deepcopy(base), device_ids=[rank]), x[rank])
assert_close(ddp.module[0].weight, ref[0].weight)
m = copy.deepcopy(base)
fully_shard(m[0])
fully_shard(m)
train(m, x[rank])
assert m[0].weight.to_local().shape == (4, 4)
assert_close(m[0].weight.full_tensor(), ref[0].weight)
dist.destroy_process_group()
print("ok")

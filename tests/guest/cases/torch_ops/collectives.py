"""Collectives of NCCL on two ranks. The distributed program runs first, and leaves its process group open."""

import copy
import os
import runpy
import time
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from harness import case, has_values, without_values
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.testing import assert_close

with patch.object(dist, "destroy_process_group"):
    runpy.run_path(str(Path(__file__).parents[2] / "torch_ops" / "programs" / "distributed.py"))

rank = int(os.environ["RANK"])
DEFAULT_DEVICE = "cpu"


def mine(size=2):
    return torch.full((size,), rank + 1.0, device="cuda")


@case
def lists():
    parts = [mine(1), mine(2)]
    dist.all_gather(parts, mine(rank + 1))
    assert [part.tolist() for part in parts] == [[1], [2, 2]]
    largest = mine()
    dist.reduce_scatter(largest, [mine(), mine() * 10], dist.ReduceOp.MAX)
    assert largest[0] == (20 if rank else 2)
    parts = [mine(), mine()]
    dist.all_to_all(parts, [mine(), mine()])
    assert [part[0] for part in parts] == [1, 2]


@case
def roots():
    total = mine()
    dist.reduce(total, dst=1)
    assert total[0] == (3 if rank else 1)
    parts, share = None if rank else [mine(), mine()], mine() * 0
    dist.gather(mine() * 2, parts)
    dist.scatter(share, parts)
    assert torch.equal(share, mine() * 2)


@case
def both_send_first():
    received = mine()
    dist.send(mine(), 1 - rank)
    dist.recv(received, 1 - rank)
    assert received[0] == 2 - rank


@case
def mesh():
    total = mine()
    dist.all_reduce(
        total, group=init_device_mesh("cuda", (1, 2), mesh_dim_names=("data", "tensor"))["tensor"].get_group()
    )
    assert total[0] == 3


@case
def synchronized_batch_norm():
    torch.manual_seed(0)
    whole = nn.BatchNorm1d(3).cuda()
    split = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
    x, weights = torch.randn(8, 3, 2).cuda().requires_grad_(), torch.randn(8, 3, 2).cuda()
    share = x.detach().chunk(2)[rank].requires_grad_()
    (whole(x) * weights).sum().backward()
    (split(share) * weights.chunk(2)[rank]).sum().backward()
    assert_close(share.grad, x.grad.chunk(2)[rank])
    assert_close(split.running_var, whole.running_var)


@case
def in_a_graph():
    total, graph = mine(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(total)
    graph.replay()
    graph.replay()
    assert total[0] == 6


@case
def ranks_agree_on_a_flag_without_values():
    with torch.device("cuda"):
        overflow = without_values(4).isnan().any().float() if rank else torch.zeros(())
    dist.all_reduce(overflow, dist.ReduceOp.MAX)
    assert (overflow.item(), has_values(overflow)) == (0, False)


@case
def a_pipeline_sends_activations_without_values():
    with torch.device("cuda"):
        missing, received = without_values(2), [torch.zeros(2, dtype=torch.bfloat16), mine()]
    sends = [dist.P2POp(dist.isend, tensor, 1 - rank) for tensor in (missing, mine())]
    for work in dist.batch_isend_irecv([*sends, *(dist.P2POp(dist.irecv, each, 1 - rank) for each in received)]):
        work.wait()
    assert not has_values(received[0])
    assert received[1].tolist() == [2 - rank] * 2


@case
def not_contiguous():
    dist.all_reduce(torch.ones(2, 3, 4, 4, device="cuda").to(memory_format=torch.channels_last))
    dist.all_gather(list(torch.ones(2, 2, device="cuda").unbind(1)), mine())
    # expect ValueError: Tensors must be contiguous
    dist.all_reduce(torch.ones(4, 4, device="cuda")[:, 0])


@case
def a_dtype_that_nccl_lacks():
    # expect TypeError: Input tensor data type is not supported for NCCL process group: Short
    dist.broadcast(mine().short(), 0)


@case
def a_reduction_that_nccl_lacks():
    # expect ValueError: Cannot use ReduceOp.BOR with NCCL
    dist.all_reduce(mine().int(), dist.ReduceOp.BOR)


@case
def a_root_that_does_not_exist():
    options = dist.GatherOptions()
    options.rootRank = 2
    # expect ValueError: invalid root rank: 2
    dist.group.WORLD.gather([], [mine()], options)


@case
def one_card_for_both():
    # expect DistBackendError: Duplicate GPU detected
    dist.all_reduce(torch.ones(1, device="cuda:0"), group=dist.new_group([0, 1]))


@case
def a_collective_that_is_not_awaited():
    total = mine()
    handle = dist.all_reduce(total, async_op=True)
    # expect race: allreduce on NCCL's stream may still be using the same memory
    total * 2
    handle.wait()


@case
def collectives_that_are_awaited_in_other_ways():
    for wait in (
        lambda handle: handle.wait(timedelta(seconds=30)),
        lambda handle: handle.get_future().wait(),
        lambda handle: handle.is_completed(),
        lambda handle: torch.cuda.synchronize(),
        lambda handle: dist.barrier(),
    ):
        total = mine()
        wait(dist.all_reduce(total, async_op=True))
        assert total[0] == 3


@case
def a_root_may_read_what_it_broadcasts():
    shared = mine()
    handle = dist.broadcast(shared, 0, async_op=True)
    assert rank or shared.sum() == 2
    handle.wait()


@case
def a_receive_that_only_the_device_is_awaited_for():
    received = mine()
    dist.irecv(received, 0) if rank else dist.isend(received * 5, 1)
    torch.cuda.synchronize()
    assert received[0] == (5 if rank else 1)


@case
def large_messages_in_turn_and_in_a_batch():
    sent, received = mine(2**21), mine(2**21)
    for call, tensor in [(dist.send, sent), (dist.recv, received)][:: 1 if rank else -1]:
        call(tensor, 1 - rank)
    assert received[-1] == 2 - rank
    calls = [dist.P2POp(dist.isend, sent * 2, 1 - rank), dist.P2POp(dist.irecv, received, 1 - rank)]
    for handle in dist.batch_isend_irecv(calls):
        handle.wait()
    assert received[-1] == 4 - 2 * rank


@case
def both_send_a_large_message_first():
    group, tensor = dist.new_group([0, 1]), mine(2**21)
    dist.send(tensor, 1 - rank, group)
    # expect collective-mismatch: rank 0 waits for rank 1 in send of float32[2097152] at collectives.py
    dist.recv(tensor, 1 - rank, group)


@case
def both_receive_first():
    group = dist.new_group([0, 1])
    # expect collective-mismatch: rank 1 waits for rank 0 in recv of float32[2]
    dist.recv(mine(), 1 - rank, group)


@case
def two_groups_in_opposite_orders():
    groups = [dist.new_group([0, 1]) for _ in range(2)]
    # expect collective-mismatch: the ranks wait for each other
    dist.all_reduce(mine(), group=groups[rank])


@case
def two_groups_in_opposite_orders_without_waiting():
    groups = [dist.new_group([0, 1]) for _ in range(2)]
    # expect unsupported: a card might get through
    dist.all_reduce(mine(), group=groups[rank], async_op=True)


@case
def a_wait_that_was_reported_is_over():
    # Meanwhile, the last record of rank 0 is that of the case above.
    time.sleep(0 if rank else 1)
    dist.all_reduce(mine())


@case
def kinds_differ():
    # expect collective-mismatch: differ in their kind
    dist.barrier() if rank else dist.all_reduce(mine())


@case
def dtypes_differ():
    # expect collective-mismatch: differ in their dtype
    dist.all_reduce(mine().half() if rank else mine().bfloat16())


@case
def reductions_differ():
    # expect collective-mismatch: rank 1: allreduce(float32[2], reduction MAX) at collectives.py
    dist.all_reduce(mine(), dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM)


@case
def a_hit_in_the_compilers_cache_extends_the_timeouts():
    from torch._inductor.codecache import add_ephemeral_timeout_increase_for_distributed

    assert add_ephemeral_timeout_increase_for_distributed(5 * 10**9) == 5


@case
def roots_differ():
    # expect collective-mismatch: differ in their root
    dist.broadcast(mine(), rank)


@case
def sizes_differ():
    # expect collective-mismatch: the ranks' collectives differ in their size
    dist.all_reduce(mine(rank + 1))


dist.destroy_process_group()

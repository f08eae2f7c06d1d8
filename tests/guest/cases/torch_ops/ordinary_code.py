"""Ordinary CUDA code, right and wrong, for two H100s."""

import copy
import ctypes
import gc
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from harness import case, case_if, release_of
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

DEFAULT_DEVICE = "cpu"
cuda_runtime = ctypes.CDLL(None)


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def ints(values):
    return torch.tensor(values, device="cuda")


def assert_same_as_cpu(module, x):
    twin = copy.deepcopy(module).cuda()
    expected, actual = module(x)[0], twin(x.cuda())[0]
    assert_close(actual.cpu(), expected, atol=1e-4, rtol=1e-4)
    for output in (expected, actual):
        output.square().sum().backward()
    for own, other in zip(module.parameters(), twin.parameters(), strict=True):
        assert_close(other.grad.cpu(), own.grad, atol=1e-4, rtol=1e-4)


def exit_code_of_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def exit_with_the_outcome_of_starting_cuda():
    try:
        sys.exit(0 if randn(2).sum().isfinite() else 1)
    except RuntimeError as error:
        sys.exit(7 if "Cannot re-initialize CUDA in forked subprocess" in str(error) else 1)


# These come first, since they need a process that has not yet asked about CUDA.


@case
def importing_starts_nothing():
    assert not torch.cuda.is_initialized()
    assert len(sys._current_frames()) == 1
    assert not Path(f"/proc/self/task/{os.getpid()}/children").read_text()


@case
def fork_before_cuda():
    assert exit_code_of_fork(exit_with_the_outcome_of_starting_cuda) == 0


@case
def visible_devices():
    def check(variable, uuid_starts):
        os.environ["CUDA_VISIBLE_DEVICES"] = variable
        assert torch.cuda.is_available() == bool(uuid_starts)
        uuids = [str(torch.cuda.get_device_properties(i).uuid) for i in range(torch.cuda.device_count())]
        assert [uuid[:2] for uuid in uuids] == uuid_starts

    expected = {"1": ["01"], "1,0": ["01", "00"], "": [], "-1": [], "0,5,1": ["00"], "GPU-01": ["01"]}
    for variable, uuid_starts in expected.items():
        assert exit_code_of_fork(lambda: check(variable, uuid_starts)) == 0, variable  # noqa: B023


@case
def fork_after_asking():
    assert torch.cuda.is_available()
    assert exit_code_of_fork(exit_with_the_outcome_of_starting_cuda) == 7


@case
def torch_and_nvml_describe_the_same_card():
    import pynvml

    pynvml.nvmlInit()
    handle, card = pynvml.nvmlDeviceGetHandleByIndex(1), torch.cuda.get_device_properties(1)
    assert torch.cuda.device_count() == pynvml.nvmlDeviceGetCount() == 2
    assert (card.name, card.major, card.multi_processor_count) == ("NVIDIA H100 80GB HBM3", 9, 132)
    assert (card.L2_cache_size, card.max_threads_per_multi_processor) == (50 << 20, 2048)
    assert pynvml.nvmlDeviceGetName(handle) == card.name
    assert pynvml.nvmlDeviceGetUUID(handle) == f"GPU-{card.uuid}"
    assert torch.cuda.mem_get_info(1) == (pynvml.nvmlDeviceGetMemoryInfo(handle).free, card.total_memory)
    query = ["nvidia-smi", "-i", "1", "--query-gpu=name,uuid,memory.total,compute_cap", "--format=csv,noheader"]
    expected = f"{card.name}, GPU-{card.uuid}, {pynvml.nvmlDeviceGetMemoryInfo(handle).total >> 20} MiB, 9.0\n"
    assert subprocess.check_output(query, text=True) == expected


@case
def recurrent_layers():
    for layer in (nn.LSTM(4, 6, 2, bidirectional=True), nn.LSTM(4, 6, bias=False), nn.GRU(4, 6, 2), nn.RNN(4, 6)):
        assert_same_as_cpu(layer, torch.randn(5, 3, 4))
    with torch.autocast("cuda"):
        assert nn.LSTM(4, 6).cuda()(randn(5, 3, 4))[0].dtype == torch.half


@case
def attention_backends():
    def attend(backend, mask, dropout=0.0):
        with sdpa_kernel(backend):
            output = F.scaled_dot_product_attention(*inputs, mask, dropout)
        return output, *torch.autograd.grad(output.square().sum(), inputs)

    inputs = [randn(2, 2, length, 16, dtype=torch.half, requires_grad=True) for length in (7, 9, 9)]
    bias = randn(2, 1, 7, 9, dtype=torch.half)
    for backend, mask in ((SDPBackend.FLASH_ATTENTION, None), (SDPBackend.EFFICIENT_ATTENTION, bias)):
        assert_close(attend(backend, mask), attend(SDPBackend.MATH, mask), atol=0.02, rtol=0.02)
        # The output is linear in the values, so this holds only if backward drops what forward dropped.
        output, _, _, value_grad = attend(backend, mask, dropout=0.5)
        assert not torch.allclose(output, attend(backend, mask)[0], atol=0.1)
        assert_close((value_grad * inputs[2]).float().sum(), 2 * output.float().square().sum(), atol=0, rtol=0.01)


@case
def results_have_the_cards_dtypes():
    x = randn(2, 8, dtype=torch.bfloat16)
    assert [each.dtype for each in torch.native_layer_norm(x, [8], None, None, 1e-5)][:2] == [x.dtype, torch.float]
    assert torch.histc(ints([0, 2, 2]), 3, 0, 2).tolist() == [1, 0, 2]
    assert (2 ** ints([3])).tolist() == [8]
    assert (ints([100]).to(torch.int8) % 7).dtype == torch.int8


@case
def tensors_are_freed_at_once():
    gc.collect()
    gc.disable()
    before = torch.cuda.memory_allocated()
    (2 ** (randn(3, 3, requires_grad=True) @ randn(3, 3))).erfinv().sum().backward()
    gc.enable()
    assert torch.cuda.memory_allocated() == before


@case
def training_in_a_graph():
    def step(model, optimizer):
        optimizer.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        optimizer.step()
        return loss.detach()

    x = randn(3, 2, 4)
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(4, 4), nn.LayerNorm(4), nn.LogSigmoid()).cuda()
    graphed, eager = [(each, torch.optim.SGD(each.parameters(), 0.1)) for each in (model, copy.deepcopy(model))]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step(*graphed)
    for _ in range(3):
        graph.replay()
        assert_close(loss, step(*eager))
    assert_close(graphed[0].state_dict(), eager[0].state_dict())


@case_if(release_of("torch") >= (2, 9), "needs torch 2.9")
def sparse_tensors():
    matrix, x = randn(4, 4).relu(), randn(4, 3, requires_grad=True)
    for sparse in (matrix.to_sparse(), matrix.to_sparse_csr()):
        assert_close(sparse.to_dense(), matrix)
        assert_close(sparse @ x, matrix @ x)
        assert_close(*(torch.autograd.grad((each @ x).square().sum(), x) for each in (sparse, matrix)))
    tables = [nn.Embedding.from_pretrained(matrix.clone(), freeze=False, sparse=sparse) for sparse in (True, False)]
    for table, optimizer in zip(tables, (torch.optim.SparseAdam, torch.optim.Adam), strict=True):
        table(ints([1, 2, 2])).sum().backward()
        optimizer(table.parameters(), lr=0.1).step()
    assert_close(tables[0].weight, tables[1].weight)


@case_if(release_of("torch") >= (2, 9), "needs torch 2.9")
def padded_encoder():
    """For inference, the encoder turns a padded batch into a nested tensor."""
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).cuda().eval()
    x, padding = randn(2, 4, 16), ints([[0, 0, 1, 1], [0, 0, 0, 0]]).bool()
    with torch.no_grad():
        fast = encoder(x, src_key_padding_mask=padding)
    assert not fast[padding].any()
    assert_close(fast[~padding], encoder(x, src_key_padding_mask=padding)[~padding])


@case_if(release_of("torch") >= (2, 9), "needs torch 2.9")
def packed_attention():
    def alone(part):
        return F.scaled_dot_product_attention(*[part.transpose(0, 1)] * 3, is_causal=True).transpose(0, 1)

    x, starts = randn(10, 2, 16, dtype=torch.half, requires_grad=True), ints([0, 4, 10]).int()
    packed = torch.ops.aten._flash_attention_forward(x, x, x, starts, starts, 6, 6, 0.0, True, False)[0]
    results = [packed, torch.cat([alone(part) for part in x.split([4, 6])])]
    assert_close(*[(each, torch.autograd.grad(each.square().sum(), x)) for each in results], atol=0.02, rtol=0.02)


@case
def profiler():
    with torch.profiler.profile() as profile:
        randn(2).sum()
    assert "aten::sum" in {event.name for event in profile.events()}


@case
def zeros_fill_the_card():
    cache = torch.zeros(70 << 30, dtype=torch.uint8, device="cuda")
    cache[-1] = cache[5 << 30] = 1
    assert not cache.zero_()[[5 << 30, -1]].any()


@case
def fake_process_group():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        received = torch.empty(4, device="cuda")
        torch.distributed.all_to_all_single(received, torch.arange(1.0, 5.0, device="cuda"))
        assert received.tolist() == [1, 2, 0, 0]
    finally:
        torch.distributed.destroy_process_group()


@case
def group_is_destroyed_right_after_a_collective():
    """It races with gloo's threads, so it takes many tries to show a deadlock."""
    for _ in range(400):
        torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
        torch.distributed.all_reduce(randn(4))
        torch.distributed.destroy_process_group()


@case
def fused_optimizers():
    for optimizer in (torch.optim.SGD, torch.optim.AdamW):
        weights = nn.Parameter(torch.zeros(64, device="cuda", dtype=torch.bfloat16))
        weights.grad = torch.ones_like(weights)
        optimizer([weights], lr=0.5, fused=True).step()
        assert weights.tolist() == [-0.5] * 64


@case
def scales_for_each_row():
    left, right = (randn(16, 32).to(torch.float8_e4m3fn) for _ in range(2))
    rows, columns = randn(16, 1), randn(1, 16)
    product = torch._scaled_mm(left, right.T, rows, columns, out_dtype=torch.bfloat16)
    assert_close(product, ((left.float() * rows) @ (right.float().T * columns)).bfloat16())


@case
def two_cards_mixed():
    # expect RuntimeError: Expected all tensors to be on the same device
    randn(3) + randn(3).to("cuda:1")


@case
def dtypes_mixed():
    # expect RuntimeError: expected mat1 and mat2 to have the same dtype
    randn(2, 2) @ randn(2, 2).half()


@case
def overlap_after_a_good_call():
    x = randn(5)
    x[1:].add_(randn(4))
    # expect RuntimeError: unsupported operation: some elements of the input tensor
    x[1:].add_(x[:-1])


@case
def negative_repeats():
    # expect RuntimeError: repeats can not be negative
    randn(2).repeat_interleave(ints([3, -1]))


@case
def product_too_large():
    # expect OutOfMemoryError: CUDA out of memory. Tried to allocate 149.01 GiB
    randn(200_000, 1) @ randn(1, 200_000)


@case
def half_precision_fft():
    # expect RuntimeError: cuFFT only supports dimensions whose sizes are powers of two
    torch.fft.fft(randn(7).half())


@case
def freed_storage():
    x = randn(5)
    x.untyped_storage().resize_(0)
    # expect illegal-address: aten.add.Tensor uses `self`, whose memory was freed
    x + 1


@case
def embedding():
    # expect device-assert: token id 50257 at [0, 1], but the embedding has 50257 rows
    nn.Embedding(50257, 1).cuda()(ints([[3, 50257]]))


@case
def loss():
    # expect device-assert: target 4 at [1], but the loss has 4 classes (2 of 3 are out of range)
    F.cross_entropy(randn(3, 4), ints([-100, 4, 9]))


@case
def gather():
    # expect device-assert: index -1 at [1, 0], but gather works on dimension 1, which has size 3
    randn(2, 3).gather(1, ints([[0], [-1]]))


@case
def scatter():
    # expect device-assert: index 5 at [1, 0], but scatter works on dimension -1, which has size 3
    F.one_hot(ints([1, 5]), 3)


@case
def index_select():
    # expect device-assert: index 2 at [0], but index_select works on dimension 0, which has size 2
    randn(2, 3).index_select(0, ints([2]))


@case
def indexing():
    # expect device-assert: index -5 at [0], but dimension 2 of the indexed tensor has size 4
    randn(2, 3, 4)[ints([True, False]), :, ints([-5])]


@case
def assignment():
    # expect device-assert: index 4 at [1], but dimension 0 of the indexed tensor has size 4
    randn(4)[ints([-4, 4])] = randn(2)


@case
def sampling_from_nan():
    # expect device-assert: aten.multinomial: probability tensor contains either `inf`, `nan` or element < 0
    torch.multinomial(randn(3) * torch.nan, 1)


@case
def assert_in_a_replay():
    ids, table, graph = ints([7]), randn(3, 2), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        rows = F.embedding(ids, table)
    ids.fill_(2)
    graph.replay()
    assert_close(rows[0], table[2])
    ids.fill_(3)
    # expect device-assert: token id 3 at [0], but the embedding has 3 rows
    graph.replay()


@case
def division_by_zero():
    # expect unsupported: cannot compute aten.floor_divide
    ints([1]) // 0


@case
def quantized():
    # expect unsupported: aten.quantize_per_tensor makes one
    torch.quantize_per_tensor(randn(2), 0.1, 0, torch.qint8)


@case
def sharing_between_processes():
    # expect unsupported: cannot run a call of cudaIpcGetMemHandle
    randn(3).untyped_storage()._share_cuda_()


@case
def cublas():
    # expect unsupported: cannot run a call of cuBLAS
    torch.cuda.current_blas_handle()


@case
def launch_that_nobody_checks():
    cuda_runtime.cudaLaunchKernel(cuda_runtime.cudaFree, *[1] * 4)
    # expect unsupported: cannot run the compiled kernel
    randn(1)


@case_if(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 140 << 30, "this machine has the memory")
def more_than_the_machine_has():
    torch.cuda.empty_cache()
    # So many floats would have no values, but integers keep theirs.
    column = torch.ones(132_000, 1, dtype=torch.int32, device="cuda")
    # expect unsupported: keeps its tensors in RAM, and aten.mul.Tensor needs
    column * column.T

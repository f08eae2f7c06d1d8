"""Which results depend on uninitialised elements, for operators in which a NaN or equal numbers would not show it."""

import functools
import gc
import io
import pickle

import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from harness import case, case_if, has_values, release_of, without_values
from uninitialised import half_written, is_marked


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype)


def integers(*shape):
    return empty(*shape, dtype=torch.int64)


def first_half():
    return torch.arange(16) < 8


def marks(tensor):
    return [is_marked(element) for element in tensor.flatten()]


def assert_all_marked(*results):
    assert [all(marks(each)) for each in results] == [True] * len(results)


def assert_half_marked(*results):
    assert [marks(each) for each in results] == [[False] * 8 + [True] * 8] * len(results)


@case
def an_order_depends_on_them():
    logits = empty(4, 8) @ torch.ones(8, 8)
    assert_all_marked(logits.argmax(-1), logits.softmax(-1).argmin(-1), logits.max(-1).indices, integers(2).argmax())
    assert_all_marked(logits.topk(2).indices, F.max_pool1d(empty(1, 1, 8), 2, return_indices=True)[1])
    assert marks(half_written().view(4, 4).argmax(-1)) == [False, False, True, True]


@case
def a_difference_depends_on_them():
    flags = functools.partial(empty, 64, dtype=torch.bool)
    assert_all_marked(integers(4) - integers(4), integers(5).diff(), empty(4) < empty(4), flags() ^ flags())
    x = integers(4)
    assert (x - x).tolist() == [0] * 4


@case
def an_operator_that_drops_nans_depends_on_them():
    x, one = empty(4), torch.ones(4)
    assert_all_marked(x.nan_to_num(), x.sign(), torch.fmax(x, one), torch.copysign(one, x), torch.heaviside(x, one * 0))
    assert_all_marked(half_written().nansum(), torch.histc(x, 4, 500, 1000))


@case
def a_quotient_that_is_nan_for_zeros_depends_on_them():
    x = empty(4)
    assert_all_marked(x / x.sum())


@case
def a_small_change_counts():
    assert_all_marked(torch.ones(4) * 1000 + integers(4), torch.where(empty(4, dtype=torch.bool), 100.0, 101.0))
    assert_all_marked(half_written().view(torch.int32).double().sum())


@case
def any_bit_and_any_size_counts():
    assert_all_marked(integers(4) > 50256, integers(4).clamp(min=40000), integers(4) & 2, empty(4) > 1e5)
    assert_all_marked(empty(4, dtype=torch.uint8) > 250, empty(4).isinf())
    assert_half_marked(torch.isin(half_written(torch.int64), torch.tensor([2, 50256])))


@case
def whether_sampling_fails_depends_on_them():
    # expect uninitialised-read: whether aten.multinomial fails depends on
    torch.multinomial(empty(2, 8), 2, replacement=True)


@case
def operators_that_ignore_them():
    ones, every = torch.ones(4, 4), torch.arange(4)
    assert torch.addmm(empty(4, 4), ones, ones, beta=0).sum() == 64
    assert empty(4).scatter_reduce(0, every, ones[0], "amax", include_self=False).sum() == 4
    assert ((half_written() > 0) & first_half()).sum() == (half_written(torch.int64) * first_half()).sum() == 8
    assert (half_written() > 0).any()


@case
def zero_masks_away_what_cannot_be_nan():
    for finite in (half_written().nan_to_num(), half_written(torch.int32).float(), (half_written() > 0).half()):
        assert (finite * first_half()).sum() == finite.clone() @ first_half().to(finite.dtype) == 8
    assert is_marked((half_written() * first_half()).sum())


@triton.jit
def weigh(weights, x, y, BY_DOT: tl.constexpr):
    offsets = tl.arange(0, 16)
    if BY_DOT:
        rows = tl.broadcast_to(tl.load(weights + offsets)[None, :], (16, 16))
        columns = tl.broadcast_to(tl.load(x + offsets)[:, None], (16, 16))
        tl.store(y, tl.max(tl.dot(rows, columns)))
    else:
        tl.store(y, tl.sum(tl.load(weights + offsets) * tl.load(x + offsets)))


@case
def so_it_does_in_a_kernel():
    def weighed(weights, x, by_dot):
        weigh[(1,)](weights, x, y := torch.zeros(()), by_dot)
        return y

    for by_dot in (False, True):
        assert weighed(first_half().float(), half_written().nan_to_num(), by_dot) == 8
        assert is_marked(weighed(torch.ones(16), half_written().nan_to_num(), by_dot))
        assert is_marked(weighed(first_half().float(), half_written(), by_dot))


@triton.jit
def look_up(table, indices, y):
    offsets = tl.arange(0, 8)
    tl.store(y + offsets, tl.load(table + tl.load(indices + offsets)))


@case
def padding_may_be_routed():
    def experts():
        return half_written().view(4, 4).topk(2).indices

    assert sum(experts().flatten().bincount().tolist()) == F.one_hot(experts(), 4).sum() == 8
    look_up[(1,)](torch.ones(4), experts().int(), y := empty(8))
    assert y.sum() == torch.ones(4)[experts()].sum() == 8
    assert marks(half_written().view(4, 4).topk(1).values) == [False, False, True, True]


@case
def a_module_takes_them_to_the_host():
    layer = torch.nn.Linear(4, 4, device="meta").to_empty(device="cuda")
    loaded = torch.nn.Linear(4, 4, device="cpu")
    loaded.load_state_dict(layer.state_dict())
    assert_all_marked(loaded(torch.ones(4, device="cpu")), layer.cpu().weight)
    assert type(half_written().cpu()) is torch.Tensor


@case
def they_come_back_from_a_file():
    def reloaded(tensor, **options):
        torch.save(tensor, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), **options)

    x = half_written()
    assert_half_marked(reloaded(x), reloaded(x.cpu()), reloaded(x, map_location="cpu"), pickle.loads(pickle.dumps(x)))
    assert_half_marked(reloaded(half_written(torch.bfloat16)), x.cpu().share_memory_(), x.cpu().pin_memory())


@case
def they_come_back_from_numpy_and_from_a_list():
    array = half_written().cpu().numpy()
    assert_half_marked(torch.from_numpy(array), torch.tensor(array), torch.tensor(half_written().tolist()))
    assert_half_marked(torch.from_numpy(np.array(array)).cuda(), torch.from_numpy(array.astype(np.float64)))
    assert pickle.loads(pickle.dumps(half_written().tolist()))[:8] == [1] * 8


@case
def numpy_uses_them():
    def is_a_use(use):
        try:
            use(half_written().cpu().numpy())
        except RuntimeError as error:
            return "[uninitialised-read]" in str(error)
        return False

    uses = (
        *(np.argmax, np.sort, np.linalg.norm, lambda x: np.dot(x, np.ones(16)), lambda x: np.concatenate([x, x]).sum()),
        *(lambda x: x[12] > 0, lambda x: x.item(12), lambda x: sum(x.tolist()), lambda x: x.astype(int).max()),
    )
    assert list(map(is_a_use, uses)) == [True] * len(uses)
    array = half_written().cpu().numpy()
    assert np.where(np.arange(16) < 8, array, 0).sum() == sum(list(array)[:8]) == np.stack([array])[0, :8].sum() == 8


@case
def a_fresh_buffer_may_be_printed_as_a_list_or_an_array():
    assert str(empty(2).tolist()) == str(empty(2).cpu().numpy().tolist()) == "[..., ...]"
    assert "shape=(2,)" in str(empty(2).cpu().numpy())
    array = half_written().cpu().numpy()
    assert str(array[:2]) == str(pickle.loads(pickle.dumps(array))[:2]) == "[1. 1.]"
    # expect uninitialised-read: `buffer`
    str(array)


@case
def real_bytes_may_equal_the_poison():
    frames = empty(4, 16, dtype=torch.uint8)
    frames[:2] = 254
    array = frames.cpu().numpy()
    assert array[:2].mean() == array[:2].copy().mean() == torch.tensor(array[:2]).float().mean() == 254


@case
def the_collector_of_cycles_leaves_a_live_tensor_its_state():
    marked, lacking = half_written(), without_values(4)
    cycle = [marked.untyped_storage(), lacking.untyped_storage()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert (is_marked(marked[8]), has_values(lacking)) == (True, False)


@case
def a_pickled_tensor_keeps_its_values_or_their_lack():
    lacking, whole = pickle.loads(pickle.dumps([without_values(4), torch.ones(4)]))
    assert (has_values(lacking), whole.tolist()) == (False, [1] * 4)


@case
def a_storage_is_smaller_than_its_tensor():
    x = torch.ones(1024)
    x.untyped_storage().resize_(64)
    # expect illegal-address: which reaches past the end of its storage
    x + 1


@case_if(release_of("torch") >= (2, 9), "older releases compute few sparse operators")
def a_sparse_product_reads_them():
    # expect unsupported: on a sparse or nested tensor does with memory that was never written
    torch.eye(16).to_sparse() @ half_written()[:, None]


@case_if(release_of("torch") >= (2, 9), "older releases compute few sparse operators")
def a_sparse_product_lacks_values():
    # expect unsupported: on a sparse or nested tensor needs the values
    torch.eye(16).to_sparse() @ without_values(16, 1, dtype=torch.float32)


@case_if(release_of("torch") >= (2, 9), "older releases compute few sparse operators")
def they_are_a_sparse_tensors_indices():
    # expect uninitialised-read: an index of
    torch.sparse_coo_tensor(integers(1, 4), torch.ones(4), (8,), check_invariants=False).to_dense()

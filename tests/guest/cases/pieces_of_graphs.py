"""Graphs that share a pool, and tensors of theirs of which only the address is kept, as a server does it."""

import gc

import torch
from harness import EVENTS, case, has_values, without_values


def at_the_address_of(tensor):
    storage = torch._C._construct_storage_from_data_pointer(tensor.data_ptr(), tensor.device, tensor.nbytes)
    return torch.empty(0, dtype=tensor.dtype).set_(storage)


def two_pieces(make=lambda: torch.empty(8)):
    """The first allocates a tensor, and the second adds it up. A server runs attention between them."""
    first, second, pool = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    with torch.cuda.graph(first, pool=pool):
        _other, output = torch.ones(8), make()
    with torch.cuda.graph(second, pool=pool):
        total = output.sum()
    return first, at_the_address_of(output), second, total


@case
def a_tensor_that_is_written_through_its_address_between_two_graphs():
    first, output, second, total = two_pieces()
    for value in (2, 3):
        first.replay()
        output.fill_(value)
        second.replay()
        assert total.item() == 8 * value


@case
def a_tensor_that_nothing_writes_between_two_graphs():
    first, _, second, total = two_pieces()
    first.replay()
    second.replay()
    # expect uninitialised-read: float32[8]
    total.item()


@case
def a_tensor_that_is_written_only_in_part_in_a_later_step():
    first, output, second, total = two_pieces()
    output.zero_()
    for part in (output, output[:7]):
        first.replay()
        part.fill_(2)
        second.replay()
    # expect uninitialised-read: float32[8]
    total.item()


@case
def an_unwritten_tensor_is_read_through_its_address():
    first, output, _, _ = two_pieces()
    first.replay()
    # expect uninitialised-read: float32[8]
    output.sum().item()


@case
def values_that_go_missing_between_two_graphs():
    first, output, second, total = two_pieces()
    first.replay()
    output.copy_(without_values(8, dtype=torch.float32))
    second.replay()
    assert not has_values(total)


@case
def a_new_tensor_in_the_pool_has_no_marks_of_an_old_one():
    first, output, second, _ = two_pieces()
    first.replay()
    third, source = torch.cuda.CUDAGraph(), torch.arange(8.0)
    with torch.cuda.graph(third, pool=second.pool()):
        new = [source + 1 for _ in range(4)]
    assert output.data_ptr() in [each.data_ptr() for each in new]
    third.replay()
    assert sum(new).sum().item() == 144


@case
def a_new_tensor_has_no_marks_of_a_pool_that_is_gone():
    two_pieces()[0].replay()
    gc.collect()
    torch.cuda.empty_cache()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert sum([torch.arange(8.0) + 1 for _ in range(4)]).sum().item() == 144


@case
def marks_that_cannot_be_followed_are_named_as_unchecked():
    first, output, second, total = two_pieces()
    third = torch.cuda.CUDAGraph()
    with torch.cuda.graph(third, pool=second.pool()):
        owners = [torch.ones(8) for _ in range(4)]
    assert output.data_ptr() in [each.data_ptr() for each in owners]
    sentence = "not followed from one graph to the next"
    assert sentence not in EVENTS.read_text()
    first.replay()
    output.fill_(2)
    second.replay()
    assert (total.item(), sentence in EVENTS.read_text()) == (16, True)

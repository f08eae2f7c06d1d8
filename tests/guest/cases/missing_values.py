"""What a script can do with floats that have no values."""

import copy
import math
import os
import pickle

import torch
import torch.nn.functional as F
from harness import case, case_if, has_values, release_of, without_values

STAND_IN = 0.75


@case
def every_way_to_read_a_loss():
    loss = without_values(4, 8).float().mean()
    assert loss.item() == float(loss) == loss.tolist() == loss.cpu().item() == loss.cpu().numpy() == STAND_IN
    assert "0.75" in str(loss)
    assert f"{loss:.2f}" == "0.75"
    assert pickle.loads(pickle.dumps(loss.cpu().numpy())) == STAND_IN


@case
def a_missing_float_is_finite():
    for x in (without_values(4, 8), torch.empty(2**28, dtype=torch.bfloat16), without_values(3).cpu()):
        assert not torch.isnan(x).any()
        assert not x.isinf().any()
        assert torch.isfinite(x).all()
        # This is how DeepSpeed looks for an overflow.
        assert x.isnan().logical_or(x.isinf()).float().max().byte().item() == 0


@case
def a_scaler_lets_the_optimizer_step():
    weight, scaler, steps = torch.nn.Parameter(without_values(8, 8).float()), torch.amp.GradScaler(), []
    optimizer = torch.optim.AdamW([weight])
    optimizer.register_step_post_hook(lambda *_: steps.append(scaler.get_scale()))
    for _ in range(2):
        scaler.scale(weight.sum() * weight.mean()).backward()
        scaler.unscale_(optimizer)
        assert math.isfinite(torch.nn.utils.clip_grad_norm_([weight], 1.0, error_if_nonfinite=True))
        scaler.step(optimizer)
        scaler.update()
    assert steps == [65536, 65536]


@case
def every_optimizer():
    names = ("Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "SGD")
    for device in ("cuda", "cpu"):
        for name, options in [*((name, {}) for name in names), ("AdamW", {"fused": True})]:
            weight = torch.nn.Parameter(without_values(8, 8).float().to(device))
            weight.grad = weight.detach() * 2
            with torch.device("cpu"):
                getattr(torch.optim, name)([weight], **options).step()
            assert not has_values(weight)


@case
def masks_that_have_values_decide_shapes():
    x, keep = without_values(6, 5, 4), torch.arange(30).view(6, 5) % 3 == 0
    for values, mask in ((x, keep), (x.cpu(), keep.cpu())):
        assert values[mask].shape == (10, 4)
        assert values[:, mask[0]].shape == (6, 2, 4)
        assert values.masked_select(mask[..., None]).shape == (40,)
        values[mask] = values[mask] * 2


@case
def backward_through_a_mask():
    x = without_values(6, 4).requires_grad_()
    x[torch.arange(6) > 1].sum().backward()
    assert x.grad.shape == (6, 4)


@case
def too_few_elements_for_a_mask():
    # expect device-assert: the mask of masked_scatter selects 12 elements, but the source has 8
    without_values(5, 4).masked_scatter(torch.arange(5)[:, None] < 3, without_values(2, 4))


@case_if(release_of("torch") >= (2, 8), "mm has no out_dtype")
def product_with_another_dtype():
    assert torch.mm(without_values(3, 8), without_values(8, 5), out_dtype=torch.float32).dtype == torch.float32


@case
def routing_is_legal_and_balanced():
    _, experts = without_values(4096, 16).softmax(-1).topk(4)
    assert has_values(experts)
    assert (experts.sort().values.diff() > 0).all()
    counts = torch.bincount(experts.flatten(), minlength=16)
    assert len(counts) == 16
    assert counts.max() < 1.2 * counts.min()
    assert torch.equal(experts, without_values(4096, 16).topk(4).indices)


@case
def every_choice_is_legal():
    for x in (without_values(3, 7, 5).float(), without_values(3, 7, 5).float().cpu()):
        for indices, shape, choices in (
            (x.argmax(), (), 105),
            (x.argmin(1, keepdim=True), (3, 1, 5), 7),
            (x.max(0).indices, (7, 5), 3),
            (x.topk(2, dim=0).indices, (2, 7, 5), 3),
            (x[0].multinomial(3), (7, 3), 5),
            (torch.searchsorted(x[0, 0], x[1]), (7, 5), 5),
        ):
            assert has_values(indices)
            assert indices.shape == shape
            assert 0 <= indices.min() <= indices.max() < choices
        assert x.argsort(1).sort(1).values[0, :, 0].tolist() == list(range(7))


@case
def sampled_tokens_are_ordinary():
    tokens = torch.distributions.Categorical(logits=without_values(64, 32_000).float()).sample()
    assert 1000 < tokens.min() <= tokens.max() < 30_000


@case
def an_index_that_is_calculated_from_missing_floats():
    # expect unsupported: `indices` of aten.index.Tensor needs the values of a tensor that has none
    torch.zeros(5)[(without_values(3) * 10).long()]


@case
def an_uninitialised_index():
    # expect uninitialised-read: an index of aten.index.Tensor comes from memory that was never written
    without_values(5, 3)[torch.empty(2, dtype=torch.long)]


@case
def a_bad_index_on_the_host():
    # expect IndexError: token id 5 at [0], but the embedding has 5 rows
    F.embedding(torch.tensor([5], device="cpu"), without_values(5, 3).cpu())


@case
def values_are_missing_after_a_trip_to_the_host():
    on_the_host = without_values(300, 300).cpu()
    pinned = torch.zeros(300, 300, device="cpu").pin_memory().copy_(on_the_host)
    for each in (on_the_host @ on_the_host.T, copy.deepcopy(on_the_host), pinned, torch.cat([on_the_host] * 2)):
        assert not has_values(each.cuda())
    assert pinned.fill_(2).cuda().sum().item() == 180_000


@case
def the_host_still_computes():
    without_values(3).cpu()
    x = torch.arange(6.0, device="cpu")
    assert ((x % 4) * 2).tolist() == [0, 2, 4, 6, 0, 2]
    assert (x.half() + 0.5).dtype == torch.half
    assert x.to_sparse().sum().item() == 15


@case
def a_graph_routes_at_each_replay():
    scores, table, graph = without_values(4, 8), torch.arange(8), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        chosen, has_nan = table[scores.argmax(1)], scores.isnan().any()
    graph.replay()
    assert chosen.tolist() == scores.argmax(1).tolist()
    assert not has_nan


@case_if(release_of("torch") >= (2, 7), "torch.compile needs a later torch")
def the_graphs_of_a_compiled_function():
    doubled, x = torch.compile(lambda x: x * 2, mode="reduce-overhead"), without_values(64)
    for _ in range(4):
        assert not has_values(doubled(x))


@case
def a_model_that_is_too_large_is_built_without_values():
    from _lab_guest.reporting import enter_test

    def resident_mib():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20

    before = resident_mib()
    with torch.device("cpu"):
        model = torch.nn.Sequential(
            torch.nn.Embedding(150_000, 4096), *(torch.nn.Linear(4096, 4096) for _ in range(600))
        )
        torch.nn.init.trunc_normal_(model[1].weight, std=0.02, a=-0.04, b=0.04)
        offloaded = torch.zeros(2**34 if release_of("torch") >= (2, 9) else 2**29)
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    try:
        out = model.bfloat16().cuda()(torch.arange(8))
        assert not has_values(out)
        assert not has_values(offloaded)
        assert resident_mib() - before < 200
    finally:
        enter_test(None)

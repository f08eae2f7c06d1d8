"""The expression that makes a tensor: its values, and its place in its storage."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from lab.guest.protocol.calls import Tensor
from lab.search.shrink.recipe import Recipe, Reference, vocabulary_of
from lab.search.shrink.sizes import is_floating

NameOfSize = Callable[[int], str]
_SHORTEST_RUN = 5


def tensor_code(tensor: Tensor, recipe: Recipe, name_of: NameOfSize) -> str:
    options = f'device="{tensor.device}"' if tensor.device != "cpu" else ""
    if tensor.dtype not in ("torch.float32", "torch.int64") or (tensor.bounds and is_floating(tensor)):
        options = _listed([f"dtype={tensor.dtype}", options])
    packing = recipe.sizes.packing
    if packing and recipe.sizes.packs(tensor):
        inner = list(itertools.accumulate(packing.lengths))[:-1]
        return f"torch.tensor({_listed([f'[{_listed([0, *inner, name_of(packing.tokens)])}]', options])})"
    axes = [name_of(length) for length in tensor.shape]
    if reference := recipe.references.get(tensor.identity):
        return _at_the_far_end(reference, name_of(reference.size), axes, options)
    is_grown = packing is not None and sum(packing.lengths) > packing.tokens
    if packing and is_grown and tensor.values == packing.captured_lengths and not is_floating(tensor):
        return f"torch.tensor({_listed([list(packing.lengths), options])})"
    if is_counting(tensor):
        code = f"torch.arange({_listed([axes[-1], options])})"
        code += f".repeat({_listed(axes[:-1])}, 1)" if axes[1:] else ""
    elif tensor.values is not None and len(set(tensor.values)) > 1:
        code = _literal(tensor, recipe, axes, options)
    else:
        code = laid_out(tensor, axes, lambda lengths: _filled(tensor, recipe, name_of, lengths, options))
    if not tensor.requires_grad:
        return code
    is_one_call = code.startswith("torch.randn(") and code.count("(") == 1 and code.endswith(")")
    return f"{code[:-1]}, requires_grad=True)" if is_one_call else f"{code}.requires_grad_()"


def _at_the_far_end(reference: Reference, size: str, axes: list[str], options: str) -> str:
    if reference.is_a_length:
        # The last place stays free, as a kernel may append a token there.
        return f"torch.full({_listed([f'({_listed(axes)},)', f'{size} - 1', options])})"
    end = size if reference.per_item == 1 else f"{reference.per_item} * {size}"
    count = " * ".join(axes)
    span = count if reference.turns == 1 else f"{reference.turn}, {reference.turns} * {count}, {reference.turns}"
    code = f"(-1 - torch.arange({_listed([span, options])})).remainder({end})"
    return f"{code}.view({_listed(axes)})" if axes[1:] else code


def laid_out(tensor: Tensor, axes: Sequence[str], make: Callable[[list[str]], str]) -> str:
    """Write a view with the captured strides and offset. `make` writes the storage, given its lengths."""
    if is_contiguous(tensor):
        return make(list(axes))
    shape, strides = tensor.shape, tensor.strides
    spread = sorted(
        (axis for axis in range(len(shape)) if strides[axis] and shape[axis] > 1), key=lambda a: -strides[a]
    )
    places = iter(spread)
    order = [next(places) if axis in spread else axis for axis in range(len(shape))]
    lengths, cuts, outer, offset = [], [], tensor.storage, tensor.offset
    for axis in order:
        if axis not in spread:
            lengths.append("1")
            cuts.append(":")
            continue
        last = offset // strides[axis] + shape[axis]
        if axis != spread[0] and (outer % strides[axis] or last * strides[axis] > outer):
            return f"{make([str(tensor.storage)])}.as_strided({tuple(shape)}, {tuple(strides)}, {tensor.offset})"
        whole = outer // strides[axis]
        (start, offset), outer = divmod(offset, strides[axis]), strides[axis]
        length, cut = _within(axes[axis], shape[axis], max(whole, start + shape[axis]), start)
        lengths.append(length)
        cuts.append(cut)
    if spread and outer > 1:
        lengths.append(str(outer))
        cuts.append(str(offset))
    code = make(lengths)
    if set(cuts) != {":"}:
        code += f"[{_listed(cuts)}]"
    if order != sorted(order):
        code += f".permute({_listed([order.index(axis) for axis in range(len(shape))])})"
    return f"{code}.expand({_listed(axes)})" if len(spread) < sum(length > 1 for length in shape) else code


def is_contiguous(tensor: Tensor) -> bool:
    """Whether the tensor covers its whole storage, in row-major order."""
    plain = made_contiguous(tensor)
    alike = zip(tensor.shape, tensor.strides, plain.strides, strict=True)
    has_order = all(length == 1 or stride == expected for length, stride, expected in alike)
    return 0 in tensor.shape or (has_order and (tensor.offset, tensor.storage) == (0, plain.storage))


def made_contiguous(tensor: Tensor) -> Tensor:
    strides = [math.prod(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape))]
    return replace(tensor, strides=strides, offset=0, storage=math.prod(tensor.shape))


def kept_positions(tensor: Tensor, recipe: Recipe) -> list[int]:
    """List the positions of the recorded values that remain at the present sizes. A longer axis repeats them."""
    sizes, strides = recipe.sizes, made_contiguous(tensor).strides
    along = [
        [(sizes.starts.get(length, 0) + index) % length * stride for index in range(sizes.now(length))]
        for length, stride in zip(tensor.shape, strides, strict=True)
    ]
    return list(map(sum, itertools.product(*along)))


def is_counting(tensor: Tensor) -> bool:
    """Whether each row is 0, 1, 2 and so on, as positions are."""
    if not tensor.values or not tensor.shape or is_floating(tensor) or tensor.dtype == "torch.bool":
        return False
    row = list(range(tensor.shape[-1]))
    return len(row) > 1 and tensor.values == row * (len(tensor.values) // len(row))


def _literal(tensor: Tensor, recipe: Recipe, axes: list[str], options: str) -> str:
    assert tensor.values is not None
    values = [tensor.values[position] for position in kept_positions(tensor, recipe)]
    # One value that is out of range must not let the others out too.
    shared = _limit(tensor, recipe)
    limits = {value: shared or _limit(replace(tensor, bounds=[value, value]), recipe) for value in set(values)}
    values = [value % limit[0] if value > 0 and (limit := limits[value]) else value for value in values]
    parts: list[str] = []
    for is_long, runs in itertools.groupby(_runs(values, tensor), lambda run: len(run) >= _SHORTEST_RUN):
        if is_long:
            parts += [f"[{run[0]}] * {len(run)}" for run in runs]
        else:
            parts.append(f"[{_listed([number for run in runs for number in run])}]")
    code = f"torch.tensor({_listed([' + '.join(parts), options])})"
    return code if len(axes) == 1 else f"{code}.view({_listed(axes)})"


def _runs(values: list[float], tensor: Tensor) -> list[list[str]]:
    return [list(run) for _, run in itertools.groupby(_number(value, tensor) for value in values)]


def _number(value: float, tensor: Tensor) -> str:
    if not is_floating(tensor):
        return str(int(value))
    return f"{value:.9g}" if math.isfinite(value) else f'float("{value}")'


def _filled(tensor: Tensor, recipe: Recipe, name_of: NameOfSize, lengths: list[str], options: str) -> str:
    spread, shape = _listed(lengths) or "()", f"({_listed(lengths)}{',' if len(lengths) == 1 else ''})"
    if tensor.bounds is None and is_floating(tensor):
        if "float8" in tensor.dtype:
            return f'torch.randn({spread}, device="{tensor.device}").to({tensor.dtype})'
        return f"torch.randn({_listed([spread, options])})"
    low, high = tensor.bounds or (0, 0)
    limit = _limit(tensor, recipe)
    if low == high or math.isnan(low) or math.isnan(high):
        value = high % limit[0] if limit and high > 0 else high
        if value in (0, 1):
            typed = _listed([f"dtype={tensor.dtype}", options]) if "dtype" not in options else options
            return f"torch.{'ones' if value else 'zeros'}({spread}, {typed})"
        return f"torch.full({_listed([shape, _number(value, tensor), options])})"
    if is_floating(tensor):
        return f"torch.empty({_listed([spread, options])}).uniform_({low:.3g}, {high:.3g})"
    end = str(int(high) + 1) if limit is None else name_of(limit[1]) if limit[1] else str(limit[0])
    # A negative number among indexes is a mark, such as a label to ignore, and not the start of their range.
    start = str(int(low)) if low > 0 and limit is None else ""
    return f"torch.randint({_listed([start, end, shape, options])})"


def _limit(tensor: Tensor, recipe: Recipe) -> tuple[int, int | None] | None:
    """Return the tightest bound that keeps the indexes in range, and the size that sets it."""
    if tensor.bounds is None or is_floating(tensor) or tensor.bounds[1] < 2:
        return None
    sizes, high = recipe.sizes, tensor.bounds[1]
    # Labels are no indexes into their own axis, but a permutation is.
    limits: list[tuple[int, int | None]] = [
        (sizes.now(length), length)
        for length in sizes.names
        if length > high and (length not in tensor.shape or length == high + 1)
    ]
    if recipe.vocabulary and recipe.vocabulary > high:
        limits.append((vocabulary_of(recipe.call) or recipe.vocabulary, None))
    return min((limit for limit in limits if limit[0] <= high + 1), key=lambda limit: limit[0], default=None)


def _within(name: str, length: int, whole: int, start: int) -> tuple[str, str]:
    """Write the length of a storage's axis, and the view's slice of it, both in terms of the view's size."""
    if whole == length:
        return name, ":"
    if whole % length or start % length:
        return f"{name} + {whole - length}", f"{start} : {start} + {name}" if start else f":{name}"
    first, last = (name if parts == 1 else f"{parts} * {name}" for parts in (start // length, start // length + 1))
    return f"{whole // length} * {name}", f"{first} : {last}" if start else f":{name}"


def _listed(items: Sequence[object]) -> str:
    return ", ".join(filter(None, map(str, items)))

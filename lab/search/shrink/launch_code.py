"""A kernel gets its tensors' sizes and strides as plain numbers. This finds the expression behind each number."""

import itertools
import math
from collections.abc import Iterator

from lab.guest.protocol.calls import Tensor
from lab.search.shrink.recipe import Recipe, integer_in
from lab.search.shrink.sizes import TILE
from lab.search.shrink.tensor_code import NameOfSize

Expression = tuple[int, tuple[int, ...], int]
"""A grid term as (captured value, sizes, tile). The value is the sizes' product over the tile, rounded up."""


def number_code(name: str, number: int, recipe: Recipe, tensors: dict[str, Tensor], name_of: NameOfSize) -> str:
    """`tensors` maps the script's variable names to their tensors."""
    if number <= 1 or TILE.search(name) or name.startswith("num_"):
        return name_of(number) if recipe.sizes.is_followed_by(name, number) else str(number)
    # `stride_xb` is more likely of `x` than of `y`.
    likeliest = sorted(tensors, key=lambda variable: not name.replace("stride", "").strip("_").startswith(variable[0]))
    strides = [
        f"{variable}.stride({axis})"
        for variable in likeliest
        for axis, stride in enumerate(tensors[variable].strides)
        if stride == number
    ]
    if strides and "stride" in name:
        return strides[0]
    if recipe.sizes.is_followed_by(name, number):
        return name_of(number)
    counts = [f"{variable}.numel()" for variable, tensor in tensors.items() if math.prod(tensor.shape) == number]
    return next(iter([*counts, *strides]), str(number))


def grid_code(recipe: Recipe, name_of: NameOfSize) -> str:
    terms = _explained_grid(recipe)
    axes = [str(length) for length in recipe.call.grid or ()]
    if terms is not None:
        axes = [" * ".join(_term_code(term, name_of) for term in axis) or "1" for axis in terms]
    return f"({', '.join(axes)}{',' if len(axes) == 1 else ''})"


def is_grid_explained(recipe: Recipe) -> bool:
    """Whether the grid follows from the tensors' sizes. If it does not, those sizes must not change."""
    return _explained_grid(recipe) is not None


def _explained_grid(recipe: Recipe) -> list[tuple[Expression, ...]] | None:
    unused, axes = list(_terms(recipe)), []
    for length in recipe.call.grid or ():
        choices: Iterator[tuple[Expression, ...]] = itertools.chain(
            [()], zip(unused), itertools.combinations(unused, 2)
        )
        chosen = next((terms for terms in choices if math.prod(term[0] for term in terms) == length), None)
        if chosen is None:
            return None
        unused = [term for term in unused if term not in chosen]
        axes.append(chosen)
    return axes


def _terms(recipe: Recipe) -> Iterator[Expression]:
    shapes = [tuple(length for length in tensor.shape if length > 1) for _, tensor in recipe.tensors()]
    products = dict.fromkeys([*zip(recipe.sizes.names), *(shape[:end] for shape in shapes for end in (-1, None))])
    tiles = [integer_in(each.value) for each in recipe.call.arguments if TILE.search(each.name)]
    for tile in dict.fromkeys([1, *filter(None, tiles)]):
        for sizes in filter(None, products):
            yield -(-math.prod(sizes) // tile), sizes, tile


def _term_code(term: Expression, name_of: NameOfSize) -> str:
    _, sizes, tile = term
    product = " * ".join(map(name_of, sizes))
    return product if tile == 1 else f"triton.cdiv({product}, {tile})"

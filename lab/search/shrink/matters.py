"""Says what a shrunk failure needs. Each phrase rests on a candidate that lacked it and did not fail that way."""

from collections.abc import Iterator

from lab.guest.protocol.calls import Constant, Container
from lab.search.shrink.launch_code import is_grid_explained
from lab.search.shrink.recipe import Recipe, Test
from lab.search.shrink.sizes import SMALLEST_FEATURE
from lab.search.shrink.tensor_code import is_contiguous

_BLOCKS = (8, 16, 32, 64, 128)


def what_matters(recipe: Recipe, fails: Test, passes: Test) -> list[str]:
    phrases = list(dict.fromkeys(_of_the_call(recipe, fails)))
    if packing := recipe.sizes.packing:
        phrases.append(f"sequences of the lengths {list(packing.lengths)}")
    if is_grid_explained(recipe):
        phrases += filter(None, (_of_a_size(recipe, family, passes) for family in recipe.sizes.families))
    return phrases


def threshold_of(recipe: Recipe, size: int, verb: str) -> str:
    """Describe a threshold, as in "wraps from rows 65,537 at 32,768; 65,536 passes"."""
    sizes = recipe.sizes
    shape = max((tensor.shape for _, tensor in recipe.tensors() if size in tensor.shape), key=len)
    others = " \N{MULTIPLICATION SIGN} ".join(f"{sizes.now(length):,}" for length in shape if length != size)
    length = sizes.now(size)
    at = f" at {others}" if others else ""
    return f"{verb} from {sizes.names[size]} {length:,}{at}; {length - sizes.steps[size]:,} passes"


def _of_the_call(recipe: Recipe, fails: Test) -> Iterator[str]:
    for place, argument in recipe.arguments():
        value = argument.value
        is_removable = argument.is_optional and (recipe.call.method != "apply" or argument is recipe.call.arguments[-1])
        is_in_a_list = len(place) > 1 and isinstance(recipe.at(place[:-1]), Container)
        if is_removable and not is_in_a_list and not fails(recipe.with_values({place: None})):
            is_a_setting = isinstance(value, Constant) and type(value.value) in (bool, str)
            yield f"{argument.name}={getattr(value, 'value', None)!r}" if is_a_setting else argument.name
    if recipe.gradients:
        is_plain = all(map(is_contiguous, recipe.gradients.values()))
        yield "a backward pass" + ("" if is_plain else " with a gradient that is not contiguous")
    for place, tensor in recipe.tensors():
        if not is_contiguous(tensor):
            yield f"{place[-1]} as a view that is not contiguous, or not all of its storage"
    if recipe.call.autocast and not recipe.call.grid:
        yield "autocast"


def _of_a_size(recipe: Recipe, family: tuple[int, ...], passes: Test) -> str | None:
    sizes, size = recipe.sizes, family[0]
    name, length, step = sizes.names[size], sizes.now(size), sizes.steps[size]

    def passes_at(*lengths: int) -> bool:
        return len(family) == 1 and all(passes(recipe.with_size(size, each)) for each in lengths)

    for block in _BLOCKS:
        above = length - length % block + block
        # An index that is out of range passes at every larger size, whether the block divides it or not.
        if length % block and passes_at(above, above + block, above + 2 * block) and not passes_at(length + block):
            return f"a {name} size that {block} does not divide".replace("_size size", "_size")
    if length & (length - 1) and passes_at(1 << length.bit_length(), 2 << length.bit_length()):
        return f"a {name} size that is no power of two".replace("_size size", "_size")
    if length - step >= (SMALLEST_FEATURE if size in sizes.features else 1) and passes_at(length - step):
        return f"{name} of at least {length:,}"
    if length == 1 and passes_at(2, 3):
        return f"{name} of 1"
    return None

"""Prepares a small call for growing: which sizes will grow, and how its integers follow them.

Each guess about the call is kept only if a small trial with it is clean.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

from lab.guest.protocol.calls import Built, OwnCode, Tensor
from lab.search.shrink.counts import Counts, Names, with_own_length
from lab.search.shrink.indices import readings, with_references
from lab.search.shrink.recipe import Recipe, Reference
from lab.search.shrink.script import defined_by
from lab.search.shrink.tensor_code import is_counting
from lab.search.shrink.trials import Outcome

_MOST_READINGS = 8
# An index that was read wrongly lies well outside its tensor once the size is this many times larger.
_FACTOR = 5


class Start:
    """`recipe` is the call to grow, which is as it was recorded if no guess could be confirmed."""

    def __init__(self, recipe: Recipe, names: Names, outcome_of: Callable[[Recipe], Outcome]) -> None:
        self._outcome_of = outcome_of
        self.recipe, self._names = recipe, names
        self.unsupported: list[str] = []
        self.narrowed: list[str] = []
        self.pools: list[int] = []
        self.growing: list[int] = []
        if not self._passes(recipe):
            return
        self._separate()
        self._counts = Counts(self.recipe, self._names)
        self._follow_indices()
        self._narrow()
        self._rename()

    def kept(self) -> list[int]:
        sizes = self.recipe.sizes
        moving = {*self.growing, *sizes.products, sizes.packing.sequences if sizes.packing else 0}
        return [size for size in sizes.names if size not in moving]

    def _passes(self, recipe: Recipe) -> bool:
        outcome = self._outcome_of(recipe)
        return outcome.is_clean and outcome.reached_kernel

    def _separate(self) -> None:
        """Sizes are known by their length, so a count needs one of its own, and that must be more than 1."""
        for size in (*Counts(self.recipe, self._names).tied(), 1):
            changed = with_own_length(self.recipe, self._names, size)
            if changed and self._passes(changed[0]):
                self.recipe, self._names = changed
            elif size > 1:
                is_a_count = Counts(self.recipe, self._names).is_a_square_of_tokens(size)
                others = [pair for pair in self._names if pair[1] != size]
                self._names = [*others, ("tokens" if is_a_count else "hidden", size)]
                if not is_a_count:
                    self.unsupported.append(f"its length {size} is both a count and the model's own, so it was kept")

    def _follow_indices(self) -> None:
        start, found = _without_data(self.recipe), list(readings(self.recipe, self._counts))
        choices: list[list[Reference | None]] = [[*references, None] for _, _, references in found]
        ordered = sorted(itertools.islice(itertools.product(*choices), 1000), key=lambda each: each.count(None))
        for picked in (*ordered[: min(_MOST_READINGS, len(ordered) - 1)], (None,) * len(found)):
            pairs = [(tensor, each) for (_, tensor, _), each in zip(found, picked, strict=True) if each]
            self.recipe = larger = self._freed(with_references(start, pairs))
            for size in {each.size for _, each in pairs}:
                larger = larger.with_size(size, _FACTOR * size)
            if not pairs or (self._passes(larger) and self._passes(self.recipe)):
                break
        unread = [name for (name, _, _), each in zip(found, picked, strict=True) if each is None]
        self.unsupported += [f"the lab cannot tell what the integers of `{name}` refer to" for name in unread]
        tokens = self.recipe.sizes.packing and self.recipe.sizes.packing.tokens
        indexed = [each.size for tensor, each in pairs if not each.is_a_length and each.size not in tensor.shape]
        self.pools = [size for size in dict.fromkeys(indexed) if size != tokens]
        counts = self._counts.growing()
        if self.recipe.sizes.has_other_boundaries([each for _, each in self.recipe.arguments()]):
            self.unsupported.append("its boundaries of sequences cannot follow its tokens, so those were kept")
            counts = []
        self.growing = list(dict.fromkeys([*self.pools, *(size for size in counts if not self._is_in_a_page(size))]))

    def _is_in_a_page(self, size: int) -> bool:
        """The size of a page is the server's, and a table of pages is as wide as the model's context."""
        tensors = [tensor for _, tensor in self._counts.data if size in tensor.shape]
        paged = [each for each in tensors if set(each.shape[: each.shape.index(size)]) & set(self.pools)]
        tables = [each for each in tensors if each.identity in self.recipe.references and each.shape[0] != size]
        return all(each in paged or each in tables for each in tensors)

    def _freed(self, recipe: Recipe) -> Recipe:
        """Shrinking ties a size to its double or to a product. A pool is that only by chance, as is a kept size."""
        sizes, pools = recipe.sizes, {each.size for each in recipe.references.values()}
        counts = set(self._counts.growing())
        products = {whole: parts for whole, parts in sizes.products.items() if whole not in pools and counts & {*parts}}
        return recipe.resized(replace(sizes, products=products, families=[]))

    def _narrow(self) -> None:
        for name in self.recipe.call.narrow:
            tensor = self.recipe.at((name,))
            narrow = (
                self.recipe.with_tensor(replace(tensor, dtype="torch.int32")) if isinstance(tensor, Tensor) else None
            )
            if narrow and self._passes(narrow):
                self.recipe = narrow
                self.narrowed.append(name)

    def _rename(self) -> None:
        target = self.recipe.call.target
        code = target.maker if isinstance(target, Built) else target
        taken = defined_by(code) if isinstance(code, OwnCode) else set()
        sizes = self.recipe.sizes
        names: dict[int, str] = {}
        for size in sorted(sizes.names, key=lambda each: each not in self.growing):
            word = "pages" if size in self.pools else self._counts.name_of(size)
            is_fixed = self.recipe.call.grid or (
                sizes.packing and size in (sizes.packing.tokens, sizes.packing.sequences)
            )
            usual = sizes.names[size]
            wishes = (usual,) if is_fixed or word in (None, "inner") else (word, usual)
            names[size] = next((each for each in wishes if each and each not in taken), f"{usual}_{len(names)}")
            taken.add(names[size])
        self.recipe = self.recipe.resized(replace(sizes, names={size: names[size] for size in sizes.names}))


def _without_data(recipe: Recipe) -> Recipe:
    """Other integers are drawn from their recorded range, so they stay valid at any length."""
    packing = recipe.sizes.packing

    def follows(tensor: Tensor) -> bool:
        return is_counting(tensor) or bool(packing and tensor.values in (packing.boundaries, packing.captured_lengths))

    return recipe.with_tensors(lambda tensor: tensor if follows(tensor) else replace(tensor, values=None))

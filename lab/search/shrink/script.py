"""Writes a recipe as a person would: imports, named sizes, the tensors, the call, and a wait for its result."""

import json
import keyword
import math
import re

from lab.guest.protocol.calls import Argument, Built, Constant, Container, Imported, OwnCode, Tensor, Value
from lab.search.shrink import launch_code
from lab.search.shrink.recipe import Recipe, chosen, integer_in
from lab.search.shrink.tensor_code import is_contiguous, laid_out, tensor_code

WIDTH = 120
_SIZES_ON_A_LINE = 5
_RESERVED = ("torch", "triton", "tl", "result", "print", "float", "input")


def code_of(recipe: Recipe) -> str:
    return _Writer(recipe).code()


def imports_of(recipe: Recipe) -> list[str]:
    """The modules that the script imports."""
    return re.findall(r"(?m)^(?:import|from) ([\w.]+)", code_of(recipe))


def defined_by(code: OwnCode) -> set[str]:
    """The names that the user's own code takes in a script."""
    imported = (line.split()[-1] for line in code.imports)
    return {*imported, *re.findall(r"(?m)^(?:def |class )?(\w+)", code.source)}


class _Writer:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._imports: dict[str, set[str]] = {}
        self._plain_imports = ["import torch"]
        self._definitions = ""
        self._objects: list[str] = []
        self._tensor_lines: list[str] = []
        self._tensors: dict[str, Tensor] = {}
        self._used_sizes: set[int] = set()
        self._taken = {*_RESERVED, *recipe.sizes.names.values()}

    def code(self) -> str:
        ending = [*self._call(), *self._backward(), *self._wait()]
        imports = [
            f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(self._imports.items())
        ]
        start = "\n".join([*dict.fromkeys(self._plain_imports), *imports])
        if self._definitions:
            start += f"\n\n\n{self._definitions}\n"
        paragraphs = [[start], ["torch.manual_seed(0)", *self._sizes()], self._objects, self._tensor_lines, ending]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"

    def _call(self) -> list[str]:
        call = self._recipe.call
        target = self._value(call.target, "model" if call.level == "model" else "layer")
        target += f".{call.method}" if call.method else ""
        # A kernel's numbers refer to its tensors, so those come first.
        for argument in call.arguments if call.grid else ():
            if isinstance(argument.value, Tensor):
                self._tensor(argument.value, argument.name)
        arguments = self._arguments(call.arguments, by_position=call.method == "apply", is_of_the_call=True)
        if call.grid:
            target += f"[{launch_code.grid_code(self._recipe, self._size)}]"
        contexts = [] if call.grad_enabled or call.grid else ["torch.no_grad()"]
        contexts += [f'torch.autocast("cuda", {call.autocast})'] if call.autocast and not call.grid else []
        is_used = self._recipe.gradients or (self._recipe.reads_results and self._recipe.outputs)
        start = f"{'    ' if contexts else ''}{'result = ' if is_used else ''}{target}"
        return [*([f"with {', '.join(contexts)}:"] if contexts else []), _wrapped(start, arguments)]

    def _backward(self) -> list[str]:
        gradients = {f"result{path}": tensor for path, tensor in self._recipe.gradients.items()}
        if len(gradients) > 1:
            given = ", ".join(_gradient(output, tensor) for output, tensor in gradients.items())
            return [_wrapped("torch.autograd.backward", [f"[{', '.join(gradients)}]", f"[{given}]"])]
        for output, tensor in gradients.items():
            if not any(tensor.strides):
                return [f"{output}{'.sum()' if tensor.shape else ''}.backward()"]
            return [f"{output}.backward({_gradient(output, tensor)})"]
        return []

    def _wait(self) -> list[str]:
        recipe = self._recipe
        results = [f"result{path}" for path in recipe.outputs]
        results += [f"{name}.grad" for name, each in self._tensors.items() if each.requires_grad and recipe.gradients]
        results += [name for name in self._tensors if recipe.call.grid]
        if not (recipe.reads_results and results):
            return ["torch.cuda.synchronize()"]
        return [_wrapped("print", [f"{result}.sum().item()" for result in results])]

    def _sizes(self) -> list[str]:
        sizes = self._recipe.sizes
        used = [length for length in sizes.names if length in self._used_sizes]
        lines = []
        for start in range(0, len(used), _SIZES_ON_A_LINE):
            some = used[start : start + _SIZES_ON_A_LINE]
            numbers = (f"{number:_}" if number > 9_999 else str(number) for number in map(sizes.now, some))
            lines.append(f"{', '.join(sizes.names[length] for length in some)} = {', '.join(numbers)}")
        return lines

    def _size(self, length: int) -> str:
        sizes = self._recipe.sizes
        if length in sizes.products:
            return " * ".join(map(self._size, sizes.products[length]))
        if smallest := next((family[0] for family in sizes.families if length in family[1:]), None):
            factor, remainder = divmod(length, smallest)
            return str(sizes.now(length)) if remainder else f"{factor} * {self._size(smallest)}"
        self._used_sizes.add(length)
        return sizes.names.get(length, str(length))

    def _arguments(self, arguments: list[Argument], *, by_position: bool, is_of_the_call: bool) -> list[str]:
        codes: list[str] = []
        has_keyword = False
        for argument in arguments:
            number = integer_in(argument.value)
            if number is not None and argument.value != chosen(number):
                code = self._number(argument.name, number, is_of_the_call=is_of_the_call)
            else:
                code = self._value(argument.value, argument.name)
            is_plain = not codes and code == argument.name == "config"
            has_keyword |= (argument.by_keyword or argument.is_optional) and not is_plain
            codes.append(f"{argument.name}={code}" if has_keyword and not by_position else code)
        return codes

    def _number(self, name: str, number: int, *, is_of_the_call: bool) -> str:
        recipe, packing = self._recipe, self._recipe.sizes.packing
        if packing and "max" in name and number == packing.longest:
            return str(max(packing.lengths))
        if recipe.call.grid:
            return launch_code.number_code(name, number, recipe, self._tensors, self._size)
        is_a_size = recipe.sizes.is_followed_by(name, number) if is_of_the_call else recipe.sizes.builds(name, number)
        return self._size(number) if is_a_size else str(number)

    def _value(self, value: Value, name: str) -> str:
        match value:
            case Tensor():
                return self._tensor(value, name)
            case Container():
                return self._container(value, name)
            case Imported():
                self._imports.setdefault(value.module, set()).add(value.name)
                return value.name
            case Built():
                return self._built(value, name)
            case OwnCode():
                self._plain_imports += value.imports
                self._definitions = value.source
                self._taken |= defined_by(value)
                return value.name
        assert isinstance(value, Constant)
        if value.code and value.code.startswith("tl."):
            self._plain_imports.append("import triton.language as tl")
        return value.code or _constant(value.value)

    def _container(self, container: Container, name: str) -> str:
        if container.kind == "dict":
            pairs = (f"{json.dumps(item.name)}: {self._value(item.value, item.name)}" for item in container.items)
            return f"{{{', '.join(pairs)}}}"
        items = []
        for item in container.items:
            number = integer_in(item.value)
            is_a_size = number is not None and "shape" in name and number in self._recipe.sizes.names
            items.append(self._size(number or 0) if is_a_size else self._value(item.value, name))
        if container.kind == "tuple":
            return f"({', '.join(items)}{',' if len(items) == 1 else ''})"
        is_repeated = len(items) > 2 and len(set(items)) == 1
        return f"[{items[0]}] * {len(items)}" if is_repeated else f"[{', '.join(items)}]"

    def _built(self, built: Built, name: str) -> str:
        maker = self._value(built.maker, name)
        arguments = self._arguments(built.arguments, by_position=False, is_of_the_call=False)
        # A checkpoint gives a configuration its parts as dicts, and some releases take nothing else.
        arguments = [
            f"{code}.to_dict()" if _is_config(built) and _is_config(argument.value) else code
            for code, argument in zip(arguments, built.arguments, strict=True)
        ]
        ending = ""
        if built.is_training is not None:
            ending = ".cuda()" if built.weights in (None, "torch.float32") else f'.to("cuda", {built.weights})'
            ending += "" if built.is_training else ".eval()"
        # A cache is given the model's own configuration.
        for line in self._objects:
            variable = line.partition(" = ")[0]
            if built.is_training is None and line == _wrapped(f"{variable} = {maker}", arguments):
                return variable
        variable = self._variable(name)
        self._objects.append(_wrapped(f"{variable} = {maker}", arguments, ending))
        return variable

    def _tensor(self, tensor: Tensor, name: str) -> str:
        for variable, other in self._tensors.items():
            if other == tensor:
                return variable
        variable = self._variable(name.removesuffix("_ptr").lstrip("_"))
        self._tensors[variable] = tensor
        self._tensor_lines.append(f"{variable} = {tensor_code(tensor, self._recipe, self._size)}")
        return variable

    def _variable(self, name: str) -> str:
        name = name if name.isidentifier() and not keyword.iskeyword(name) and name != "input" else "x"
        variable, number = name, 1
        while variable in self._taken:
            number += 1
            variable = f"{name}_{number}"
        self._taken.add(variable)
        return variable


def _is_config(value: Value) -> bool:
    maker = value.maker if isinstance(value, Built) else None
    is_of_transformers = isinstance(maker, Imported) and maker.module.partition(".")[0] == "transformers"
    return is_of_transformers and maker is not None and maker.name.endswith("Config")


def _gradient(output: str, tensor: Tensor) -> str:
    if is_contiguous(tensor):
        return f"torch.randn_like({output})"
    axes = [f"{output}.size({axis})" for axis in range(len(tensor.shape))]
    return laid_out(tensor, axes, lambda lengths: f"{output}.new_empty(({', '.join(lengths)},)).normal_()")


def _constant(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _wrapped(start: str, arguments: list[str], ending: str = "") -> str:
    """Format a call on as few lines as possible."""
    line = f"{start}({', '.join(arguments)}){ending}"
    if len(line) <= WIDTH:
        return line
    margin = start[: len(start) - len(start.lstrip())]
    lines: list[str] = []
    for argument in arguments:
        if lines and len(lines[-1]) + len(argument) + 2 <= WIDTH:
            lines[-1] += f" {argument},"
        else:
            lines.append(f"{margin}    {argument},")
    return "\n".join([f"{start}(", *lines, f"{margin}){ending}"])

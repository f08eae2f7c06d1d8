"""Takes the user's strings out of a recipe. The guest has told them from the settings that a package knows."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from lab.failures.failure import Failure
from lab.guest.protocol.calls import Argument, Built, Constant, Container, Imported, OwnCode, Value
from lab.search.shrink.recipe import Recipe
from lab.support.secrets import HIDDEN, Secrets

_STAND_IN = re.compile(r"\btext_\d+\b")


def versions_of(recipe: Recipe, secrets: Secrets, *, real_values: bool = False) -> Iterator[Recipe]:
    """Yield the recipes to try, those with the fewest of the user's strings first. None of them has a secret."""
    secret = {text for text in _strings_in(recipe) if secrets.are_in(text)}
    private = {*recipe.call.users_strings, *secret}
    # A default is more likely to be valid than a stand-in is.
    optional = [place for place, each in recipe.arguments() if each.is_optional and _text_of(each.value) in private]
    if optional and recipe.call.method != "apply":
        yield with_stand_ins(recipe.with_values(dict.fromkeys(optional)), private)
    yield with_stand_ins(recipe, private)
    if real_values and private != secret:
        yield with_stand_ins(recipe, secret)


def with_stand_ins(recipe: Recipe, texts: Collection[str]) -> Recipe:
    """Equal strings get the same stand-in, so a key still finds its item."""
    strings = _strings_in(recipe)
    free = (name for number in range(1, 2 * len(strings) + 1) if (name := f"text_{number}") not in strings)
    new = dict(zip((text for text in strings if text in texts), free, strict=False))
    if not new:
        return recipe

    def in_arguments(arguments: list[Argument]) -> list[Argument]:
        return [replace(each, name=new.get(each.name, each.name) if each.by_keyword else each.name,
                        value=in_value(each.value)) for each in arguments]  # fmt: skip

    def in_value(value: Value) -> Value:
        match value:
            case Constant(value=str(text)):
                return replace(value, value=new.get(text, text))
            case Container():
                return replace(value, items=in_arguments(value.items))
            case Built():
                maker = in_value(value.maker)
                assert isinstance(maker, Imported | OwnCode)
                return replace(value, maker=maker, arguments=in_arguments(value.arguments))
            case OwnCode():
                source = value.source
                for text in new.keys() & value.strings:
                    source = source.replace(repr(text), repr(new[text]))
                return replace(value, source=source, strings=[new.get(text, text) for text in value.strings])
        return value

    def in_output(path: str) -> str:
        """A result may have the keys of an argument."""
        return re.sub(r'(?<=[."])\w+', lambda key: new.get(key[0], key[0]), path)

    call = replace(
        recipe.call,
        target=in_value(recipe.call.target),
        arguments=in_arguments(recipe.call.arguments),
        users_strings=[text for text in recipe.call.users_strings if text not in new],
    )
    gradients = {in_output(path): tensor for path, tensor in recipe.gradients.items()}
    return replace(recipe, call=call, outputs=list(map(in_output, recipe.outputs)), gradients=gradients)


def without_stand_ins(failure: Failure) -> Failure:
    """A message may quote a stand-in where the job's quotes the real string. Any words match a hidden one."""
    return failure.model_copy(update={"message": _STAND_IN.sub(HIDDEN, failure.message)})


def _strings_in(recipe: Recipe) -> list[str]:
    strings: list[str | None] = []
    for _, argument in recipe.arguments():
        strings += [argument.name if argument.by_keyword else None, _text_of(argument.value)]
        maker = argument.value.maker if isinstance(argument.value, Built) else argument.value
        strings += maker.strings if isinstance(maker, OwnCode) else []
    return [text for text in dict.fromkeys(strings) if text is not None]


def _text_of(value: Value) -> str | None:
    return value.value if isinstance(value, Constant) and isinstance(value.value, str) else None

"""Recognises a package in a report: by a nickname in a sentence, or by a file's path."""

import re
from pathlib import PureWindowsPath

from packaging.utils import canonicalize_name

from lab.model.packages import KNOWN, distribution_of, module_of

# These are not packages, but reports state their versions in the same ways.
PLATFORM = ("python", "cuda")


def _squeezed(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


_SPELLINGS = {
    **{name: name for name in PLATFORM},
    **{word: package.name for package in KNOWN for word in (package.name, *package.nicknames)},
}
_NAMES = {_squeezed(word): name for word, name in _SPELLINGS.items()}
_MODULES = {package.module for package in KNOWN}
NAME_PATTERN = "|".join(word.replace("-", "[-_ ]?") for word in sorted(_SPELLINGS, key=len)[::-1])

_NOT_THE_PACKAGE = re.compile(r"tests?|examples?|benchmarks?|scripts?|recipes?|tools|tutorials|\.?v?env|lib|bin")
_NOT_A_CHECKOUT = re.compile(r"(?:site|dist)-packages/|/lib(?:64)?/python3|transformers_modules/")
# People give these names to folders of their own.
_COMMON_FOLDERS = frozenset({"datasets", "ray", "swift", "lightning", "apex", "yaml", "optimum"})


def known_name(word: str) -> str | None:
    return _NAMES.get(_squeezed(word))


def listed_name(word: str) -> str:
    """In a list, a short name is a distribution's own, and no nickname."""
    is_ambiguous = word.lower() in ("fa", "te", "mamba")
    return (None if is_ambiguous else known_name(word)) or canonicalize_name(word)


def distributions_of(module: str, file: str = "") -> list[str]:
    """List the distributions that may hold the file, the likeliest first."""
    path = path_in_package(file, module)
    sharing = [package for package in KNOWN if package.module == module]
    owners = [package.name for package in sharing if path.startswith(package.folders)]
    owners += [package.name for package in sharing if not package.folders]
    return owners or [distribution_of(module) or canonicalize_name(module)]


def is_known_module(module: str) -> bool:
    return module in _MODULES


def checkout_owner(file: str, script: str | None = None) -> str | None:
    """The known package that holds a file outside site-packages: in a source checkout, or by a shortened path.

    What lies beside the `script` that was started is the reporter's own, even under a folder with a package's name.
    """
    is_beside_the_script = script is not None and PureWindowsPath(file).parent == PureWindowsPath(script).parent
    path = file.replace("\\", "/")
    if _NOT_A_CHECKOUT.search(path):
        return None
    *folders, _ = path.split("/")
    for index, folder in enumerate(folders):
        below = folders[index + 1 :]
        if folder not in _MODULES or folder in below[:2] or any(map(_NOT_THE_PACKAGE.fullmatch, below[:1])):
            continue
        parent = folders[index - 1] if index else "."
        spellings = (word for word, name in _NAMES.items() if module_of(name) == folder)
        if parent in (".", "..", "...", "…") or any(word in _squeezed(parent) for word in spellings):
            return folder
        if folder not in _COMMON_FOLDERS and (parent in ("src", "python") or (below and not is_beside_the_script)):
            return folder
    return None


def path_in_package(file: str, module: str) -> str:
    """The file's path as a wheel has it."""
    path = "/" + file.replace("\\", "/").rpartition("-packages/")[2].rpartition(".egg/")[2]
    inside = path[path.find(f"/{module}/") + 1 :]
    if "-packages" in file.replace("\\", "/"):
        return inside
    # A checkout's folder often has the package's name too.
    return re.sub(rf"^{re.escape(module)}/(?:src/|python/)?(?={re.escape(module)}/)", "", inside)

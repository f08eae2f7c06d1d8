"""The guest runs on other people's Pythons, and the rest of the lab runs without torch."""

import ast
import sys

import pytest

from lab.support.paths import GUEST

GUEST_FILES = sorted(GUEST.rglob("*.py"))


def imported(file, **options):
    tree = ast.parse(file.read_text(), **options)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("file", GUEST_FILES, ids=lambda file: str(file.relative_to(GUEST)))
def test_the_guest_needs_only_python_3_9_and_what_it_checks(file):
    allowed = {
        "_lab_guest",
        *sys.stdlib_module_names,
        *(["numpy", "torch", "triton"] if {"checkers", "device"} & set(file.parts) else []),
    }
    assert set(imported(file, feature_version=(3, 9))) <= allowed


def test_the_rest_of_the_lab_never_imports_torch_or_the_guest():
    for file in set(GUEST.parent.rglob("*.py")) - set(GUEST_FILES):
        assert not {"torch", "_lab_guest"} & set(imported(file)), file

"""What a source file imports."""

import ast


def imported_names(source, **options):
    """Full dotted names: `from a import b` gives `a.b`. Relative imports are left out."""
    names = set()
    for node in ast.walk(ast.parse(source, **options)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


def within(name, package):
    return f"{name}.".startswith(f"{package}.")

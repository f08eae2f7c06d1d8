"""A kernel's source as a Python function that means what Triton's compiler takes it to mean.

Triton's interpreter runs the source almost as it is, so loop variables never wrap, `and` skips a load that the
GPU makes, and an alias such as `exp = tl.exp` fails. Here every operation goes through a `Language`, which is
the new function's first argument. File names and line numbers stay the kernel's own.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any

from .loops import changes_in
from .values import Unfollowable

_LANGUAGE = "_lab"
_LOCALS = f"{_LANGUAGE}.locals()"
_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.If, ast.For, ast.While, ast.Return, ast.Assert)


def is_kernel_frame(frame: FrameType) -> bool:
    return frame.f_code.co_varnames[:1] == (_LANGUAGE,)


def rewritten(kernel: Any) -> Callable[..., Any]:
    # Packages make variants of a kernel by editing its `src`.
    return _rewritten(kernel.fn, kernel.src)


@cache
def _rewritten(original: FunctionType, source: str) -> Callable[..., Any]:
    lines, first = inspect.getsourcelines(original)
    decorators = next(number for number, line in enumerate(lines) if line.lstrip().startswith("def "))
    tree = ast.increment_lineno(ast.parse(source), first + decorators - 1)
    definition = tree.body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.body = _Rewriter().block(definition.body)
    definition.args.posonlyargs.insert(0, ast.arg(_LANGUAGE))
    module = compile(ast.fix_missing_locations(tree), original.__code__.co_filename, "exec", dont_inherit=True)
    code = next(c for c in module.co_consts if isinstance(c, CodeType) and c.co_name == definition.name)
    captured = inspect.getclosurevars(original).nonlocals
    scope = {**original.__globals__, **captured} if captured else original.__globals__
    return FunctionType(code, scope, argdefs=original.__defaults__)


def _ask(method: str, at: ast.AST, *args: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.Call:
    function = ast.Attribute(ast.Name(_LANGUAGE, ast.Load()), method, ast.Load())
    call: ast.Call = _placed(ast.Call(function, list(args), keywords or []), at)
    return call


def _placed(node: Any, at: Any) -> Any:
    node.lineno = node.end_lineno = at.lineno
    node.col_offset = node.end_col_offset = 0
    return node


def _statements(source: str, at: ast.AST) -> list[Any]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        _placed(node, at)
    return tree.body


def _name_of(operator: ast.AST) -> ast.expr:
    return ast.Constant(type(operator).__name__)


def _deferred(expression: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), expression)


class _Rewriter(ast.NodeTransformer):
    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in statements:
            if not isinstance(statement, (*_STATEMENTS, ast.Pass)):
                raise Unfollowable(f"has a `{type(statement).__name__.lower()}` statement")
            new = self.visit(statement)
            result += new if isinstance(new, list) else [new]
        return result

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return _ask("binary", node, _name_of(node.op), self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) > 1:
            raise Unfollowable("chains comparisons")
        return _ask("binary", node, _name_of(node.ops[0]), self.visit(node.left), self.visit(node.comparators[0]))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return _ask("unary", node, _name_of(node.op), self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _ask("logical", node, _name_of(node.op), *[_deferred(self.visit(value)) for value in node.values])

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        branches = [_deferred(self.visit(branch)) for branch in (node.body, node.orelse)]
        return _ask("choose", node, self.visit(node.test), *branches)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        return _ask("call", node, node.func, *node.args, keywords=node.keywords)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return _ask("attribute", node, self.visit(node.value), ast.Constant(node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            raise Unfollowable("assigns to an item")
        return _ask("item", node, self.visit(node.value), self.visit(node.slice))

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        parts = (node.lower, node.upper, node.step)
        return _ask("slice", node, *[self.visit(part) if part else ast.Constant(None) for part in parts])

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> ast.expr:
        items = [self.visit(item) for item in node.elts]
        if isinstance(node.ctx, ast.Store):
            # The compiler lets an assignment have more values than names.
            items.append(ast.Starred(ast.Name("_surplus", ast.Store()), ast.Store()))
        return ast.copy_location(ast.Tuple(items, node.ctx), node)

    def visit_List(self, node: ast.List) -> ast.expr:
        return self.visit_Tuple(node)

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        node.value = _ask("variable", node, node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        if not isinstance(node.target, ast.Name):
            raise Unfollowable("assigns to an item")
        value = _placed(ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value), node)
        return self.visit_Assign(_placed(ast.Assign([node.target], value), node))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        value = self.visit(node.value or ast.Constant(None))
        if "constexpr" not in ast.unparse(node.annotation):
            value = _ask("variable", node, value)
        return ast.copy_location(ast.Assign([node.target], value), node)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        node.value = node.value and _ask("variable", node, self.visit(node.value))
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = self.visit(node.msg or ast.Constant(""))
        return ast.copy_location(ast.Expr(_ask("device_assert", node, self.visit(node.test), message)), node)

    def visit_If(self, node: ast.If) -> ast.stmt:
        node.test = _ask("truth", node, self.visit(node.test))
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        return node

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        watch = f"_watch_{node.lineno}"
        node.test = _ask("truth", node, self.visit(node.test))
        node.body = [*self.block(node.body), *_statements(f"{watch}.tick({_LOCALS})", node)]
        return [*_statements(f"{watch} = {_LANGUAGE}.watch()", node), node]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        if not isinstance(node.iter, ast.Call):
            raise Unfollowable("loops over something other than a range")
        loop, changes = f"_loop_{node.lineno}", changes_in(node)
        (start,) = _statements(f"{loop} = {_LANGUAGE}.loop({changes!r}, {_LOCALS})", node)
        start.value.args += [self.visit(part) for part in (node.iter.func, *node.iter.args)]
        start.value.keywords = [self.visit(keyword) for keyword in node.iter.keywords]
        updates = "".join(f"\n if {name!r} in _skipped: {name} = _skipped[{name!r}]" for name in changes)
        skip = _statements(f"if {loop}.is_at_gap:\n _skipped = {loop}.skip({_LOCALS}){updates}", node)
        node.iter, node.body = ast.Name(loop, ast.Load()), [*self.block(node.body), *skip]
        return [start, node]

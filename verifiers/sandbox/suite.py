"""Deciding, before any answer is seen, which names in a task's tests the answer may supply."""

import ast
import builtins
import re
import symtable
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from ..base import InputError
from ..text import excerpt
from .literal import LiteralTest, literal_test
from .syntax import UNCHECKED, parse
from .uncalled import FUNCTIONS, RUN_FOUND, uncalled_tests

_ALIASES = {"np": "numpy", "pd": "pandas"}
_LIBRARIES = {*sys.stdlib_module_names, *_ALIASES, "numpy", "pandas", "pytest"}
_BUILTINS = {*dir(builtins), "__builtins__", "__file__", RUN_FOUND}
_CLASS_NAME = re.compile(r"[A-Z][A-Za-z0-9]*")


@dataclass(frozen=True)
class Suite:
    prelude: str
    """Imports and helpers that the tests use. They come from the task, so an answer cannot replace them."""
    setup: str
    tests: list[str]
    wanted: list[str]
    """The names that come from the answer."""
    classes: list[str]
    """Those of them that are classes. Only their objects may do arithmetic with the tests' own values."""
    literals: list[LiteralTest] | None = None
    """The tests again, where all are of this form."""


def plan_suite(
    tests: str | Sequence[str], *, setup: str = "", entry_point: str = "", starter: str = "", reference: str = ""
) -> Suite:
    """Raises InputError for tests that do not parse, cannot fail or never use the answer."""
    statements = [test.strip() for test in ([tests] if isinstance(tests, str) else tests) if test.strip()]
    if not statements:
        raise InputError("there are no tests")
    trees = [_parsed(source) for source in statements]
    literals = [test for test in map(literal_test, trees) if test]
    called = {test.function for test in literals}
    if len(literals) == len(trees) and not (setup or starter or called & _BUILTINS - {entry_point}):
        return Suite("", "", statements, sorted(called), [], literals)
    tree = ast.Module([node for part in (_parsed(setup), *trees) for node in part.body], [])
    statements += uncalled_tests(tree, entry_point)
    nodes = list(ast.walk(tree))
    if not any(map(_can_fail, nodes)):
        raise InputError("the tests cannot fail: they assert nothing")
    free = _free_names("\n".join([setup, *statements]))
    given = _body(starter) or _body(f"{starter.rstrip()} ...")
    solved = _body(reference)
    defined = {node.name: node for node in (*given, *solved) if isinstance(node, (*FUNCTIONS, ast.ClassDef))}
    helpers = [node for node in given if _is_helper(node) and entry_point not in _bound(node)]
    imports = [node for node in solved if isinstance(node, ast.Import | ast.ImportFrom) and free & _bound(node)]
    prelude = [*imports, *helpers] if any(free & _bound(node) for node in helpers) else imports
    free |= _free_names("\n".join(map(ast.unparse, prelude))) & defined.keys()  # such as the starter's classes
    trusted = {name for node in prelude for name in _bound(node)} - {entry_point}
    owners = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    libraries = (free & owners & _LIBRARIES) - trusted - {entry_point, *defined}
    wanted = free - trusted - libraries - (_BUILTINS - {entry_point, *defined})
    if not wanted:
        raise InputError(
            "the tests never use the answer; use its names without importing them, "
            "and give `entry_point` if it is to replace a built-in name"
        )
    classes = [
        name
        for name in wanted
        if (isinstance(defined[name], ast.ClassDef) if name in defined else _CLASS_NAME.fullmatch(name))
    ]
    lines = [*(f"import {_ALIASES.get(name, name)} as {name}" for name in libraries), *map(ast.unparse, prelude)]
    return Suite("\n".join(lines), setup, statements, sorted(wanted), classes)


def _body(source: str) -> list[ast.stmt]:
    return tree.body if source and (tree := parse(source)) else []


def _parsed(source: str) -> ast.Module:
    if (tree := parse(source)) is None:
        raise InputError(f"the test “{excerpt(source)}” is not valid Python")
    return tree


def _can_fail(node: ast.AST) -> bool:
    if isinstance(node, ast.Assert):
        return not (isinstance(node.test, ast.Tuple) or (isinstance(node.test, ast.Constant) and node.test.value))
    name = node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
    return isinstance(node, ast.Raise) or name.startswith(("assert", "raises"))


def _free_names(source: str) -> set[str]:
    try:
        module = symtable.symtable(source, UNCHECKED, "exec")
    except SyntaxError as error:
        raise InputError(f"the tests are not valid Python: {error.msg}") from None
    used, bound, tables = set(), set(), [module]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is module or symbol.is_global():
                (bound if symbol.is_assigned() or symbol.is_imported() else used).add(symbol.get_name())
    return used - bound


def _is_helper(node: ast.stmt) -> bool:
    """A finished part of the starter. A function with no body yet is the answer's to write."""
    if isinstance(node, FUNCTIONS):
        return not all(isinstance(line, ast.Pass | ast.Expr | ast.Raise) for line in node.body)
    return isinstance(node, ast.Import | ast.ImportFrom | ast.Assign)


def _bound(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Assign):
        return {target.id for target in node.targets if isinstance(target, ast.Name)}
    return {node.name} if isinstance(node, FUNCTIONS) else set()

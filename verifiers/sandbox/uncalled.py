"""Finding the test functions and classes that nothing runs, which would otherwise pass any answer."""

import ast
import re
from collections.abc import Iterator

from ..base import InputError

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
RUN_FOUND = "__run_found__"
"""The name under which the tests' process offers `discovery.run_found`."""

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_ONLY_PYTEST = re.compile(r"(?:setup|teardown)_(?:class|module|function)")
_PYTEST_DECORATOR = re.compile(r"(?:pytest\.)?(?:fixture|mark\.(?:skip|xfail|usefixtures))")


def uncalled_tests(tree: ast.Module, entry_point: str) -> Iterator[str]:
    """Statements that run them. Raises InputError for one that cannot be run."""
    definitions = [node for node in tree.body if isinstance(node, (*FUNCTIONS, ast.ClassDef))]
    nodes = list(ast.walk(tree)) if definitions else []
    _refuse_pytests_own(nodes)
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    cases: set[str] = set()
    for node in definitions:
        bases = list(map(ast.unparse, node.bases)) if isinstance(node, ast.ClassDef) else []
        if any("TestCase" in base or base in cases for base in bases):
            cases.add(node.name)  # being named, as a base or for a runner, does not mean that it was run
        elif node.name in used:
            continue
        elif isinstance(node, ast.FunctionDef) and node.name == "check" and entry_point:
            yield f"check({entry_point})"
            continue
        elif isinstance(node, FUNCTIONS) and node.name.startswith("test"):
            _refuse_fixtures(node, bound=0)
        elif isinstance(node, ast.ClassDef) and node.name.startswith("Test") and (bases or _test_methods(node)):
            for method in _test_methods(node):
                _refuse_fixtures(method, bound=1)
        elif node.name.lower().startswith(("test", "check")):
            raise InputError(f"the tests define `{node.name}` but never call it")
        else:
            continue
        yield f"{RUN_FOUND}({node.name})"


def _test_methods(kind: ast.ClassDef) -> list[_Function]:
    return [node for node in kind.body if isinstance(node, FUNCTIONS) and node.name.startswith("test")]


def _refuse_pytests_own(nodes: list[ast.AST]) -> None:
    for node in nodes:
        if isinstance(node, FUNCTIONS):
            decorators = map(ast.unparse, node.decorator_list)
            if _ONLY_PYTEST.fullmatch(node.name) or any(map(_PYTEST_DECORATOR.match, decorators)):
                raise InputError(f"`{node.name}` needs pytest itself to run it; use the `command` verifier")
        elif isinstance(node, ast.Attribute) and node.attr == "main" and ast.unparse(node.value) == "pytest":
            raise InputError("`pytest.main` would find no test; remove it, and the test functions are run for you")


def _refuse_fixtures(function: _Function, bound: int) -> None:
    needed = function.args.args[bound : len(function.args.args) - len(function.args.defaults)]
    decorators = " ".join(map(ast.unparse, function.decorator_list))
    supplied = re.findall(r"\w+", decorators)
    if "patch" not in supplied and (missing := [each.arg for each in needed if each.arg not in supplied]):
        raise InputError(
            f"the tests define `{function.name}` but never call it, and nothing gives its `{missing[0]}`; "
            "for pytest's fixtures, use the `command` verifier"
        )

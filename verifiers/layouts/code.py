"""Python tasks: plain ones with `tests` or `cases`, HumanEval and MBPP."""

import ast
import re
import warnings
from typing import Any

from ..text import excerpt
from .row import Row

_CHECKS = ("tests", "cases", "setup")


def read_checks(row: Row) -> None:
    tests, cases = row.filled("tests", "test_list"), row.filled("cases")
    if not (tests or cases):
        return
    row.kind, row.checks = "python", _CHECKS
    for name in ("tests", "cases", "setup", "entry_point", "starter"):
        if (key := row.keys.get(name)) and not row.filled(name):
            row.take(key)
    for key in filter(None, (tests, cases)):
        value = row.take_json(key)
        if key == cases or (not cases and _holds_objects(value)):
            row.columns["cases"] = read_cases(row, key, value)
        else:
            row.columns["tests"] = row.texts(key, value)
    for name in ("setup", "entry_point", "starter"):
        if key := row.filled(name):
            row.columns[name] = "\n".join(row.texts(key, row.take(key)))


def _holds_objects(value: Any) -> bool:
    return any(isinstance(part, dict) for part in (value if isinstance(value, list) else [value]))


def read_cases(row: Row, key: str, cases: Any) -> list[dict[str, str]]:
    """APPS and its successors keep inputs and outputs in two lists, and sometimes each as a list of lines."""
    match cases:
        case {"inputs": list(inputs), "outputs": list(outputs)} if len(inputs) == len(outputs):
            cases = [{"input": given, "output": wanted} for given, wanted in zip(inputs, outputs, strict=True)]
    if not (isinstance(cases, list) and all(isinstance(c, dict) and {"input", "output"} <= c.keys() for c in cases)):
        raise row.error(f"`{key}` is {excerpt(str(cases))}. Make it a list of objects with `input` and `output`.")
    return [{side: "\n".join(row.texts(key, case[side])) for side in ("input", "output")} for case in cases]


def humaneval(row: Row) -> None:
    starter, name, test = (_take(row, column) for column in ("prompt", "entry_point", "test"))
    row.ask(f"Complete this Python function.\n\n```python\n{starter.strip()}\n```")
    if key := row.filled("canonical_solution"):
        row.reference = (starter + row.take_text(key)).strip()
    row.columns |= {"tests": [test.strip(), f"check({name})"], "entry_point": name, "starter": starter}
    # Some tests call a helper that the prompt defines, which an answer need not repeat.
    helpers = starter.rpartition(f"def {name}(")[0]
    if any(f"{helper}(" in test for helper in re.findall(r"^def (\w+)", helpers, re.MULTILINE)):
        row.columns["setup"] = helpers.strip()
    row.kind, row.checks = "python", _CHECKS


def mbpp(row: Row) -> None:
    description = row.take_text(row.require(("text", "prompt"), "MBPP has the task's description there.")).strip()
    row.reference = _take(row, "code").replace("\r\n", "\n").strip()
    tests_key = row.require(("test_list",), "MBPP has its tests there.")
    tests = row.columns["tests"] = row.texts(tests_key, row.take_json(tests_key))
    setup = []
    for key in filter(None, map(row.find, ("test_imports", "test_setup_code"))):
        setup += row.texts(key, row.take_json(key))
    if setup_code := "\n".join(setup).replace("\r\n", "\n").strip():
        row.columns["setup"] = setup_code
    used = [node for node in _definitions(row) if re.search(rf"\b{node.name}\s*\(", "\n".join([*setup, *tests]))]
    functions = [node.name for node in used if isinstance(node, ast.FunctionDef)]
    if not functions:
        raise row.error("the tests call no function that `code` defines, so its name is unknown. Correct the row.")
    row.columns["entry_point"] = functions[-1]
    outline = "\n".join(map(_outline, used))
    row.ask(f"{description}\n\nUse this signature:\n```python\n{outline}\n```")
    row.kind, row.checks = "python", _CHECKS


def _take(row: Row, name: str) -> str:
    return row.take_text(row.require((name,), "Fill it in or remove the row."))


def _definitions(row: Row) -> list[ast.FunctionDef | ast.ClassDef]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Many solutions have regular expressions in plain strings.
            body = ast.parse(row.reference).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise row.error(f"`code` is not Python ({error}). Correct the row.") from None
    return list({node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}.values())


def _outline(node: ast.FunctionDef | ast.ClassDef) -> str:
    """Tests that build objects rely on their attributes, so a class comes with its constructor."""
    if isinstance(node, ast.FunctionDef):
        return f"def {node.name}({ast.unparse(node.args)}):"
    constructors = [part for part in node.body if isinstance(part, ast.FunctionDef) and part.name == "__init__"]
    lines = [line for part in constructors for line in ast.unparse(part).splitlines()]
    return "\n    ".join([f"class {node.name}:", *lines]) + "\n"

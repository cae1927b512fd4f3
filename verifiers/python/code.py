"""Finding the code in a model's answer."""

import ast
import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass

from ..sandbox.syntax import UNCHECKED, parse

MAX_ANSWER_LENGTH = 200_000

_FENCE = re.compile(r"([ \t]*+)(`{3,}+|~{3,}+)[ \t]*+([\w+#.-]*+)[^`]*+")
_FENCE_AFTER_PROSE = re.compile(r"(?<=[.:!] )(?=```\w+\r?$)|(?<=[.:!])(?=```\w+\r?$)", re.MULTILINE)
_PYTHON = ("python", "python3", "py", "py3", "")
_CODE_LINE = re.compile(r"(?:def|async def|class|import|from) \w|@\w|\w+ ?= ?\S")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_TRIMS = 20


@dataclass(frozen=True)
class Block:
    language: str
    text: str


def fenced_blocks(answer: str) -> list[Block]:
    """The last block may be unclosed."""
    blocks, opening, lines = [], None, []
    for line in _FENCE_AFTER_PROSE.sub("\n", answer).replace("\r\n", "\n").split("\n"):
        if opening is None:
            opening, lines = _FENCE.fullmatch(line), []
        elif line.rstrip().endswith(opening[2]) and opening[2] not in (rest := line.rstrip().rstrip(opening[2][0])):
            blocks.append(Block(opening[3].lower(), "\n".join([*lines, rest]).rstrip() + "\n"))
            opening = None
        else:
            lines.append(line.removeprefix(opening[1]))
    if opening and "".join(lines).strip():
        blocks.append(Block(opening[3].lower(), "\n".join(lines) + "\n"))
    return blocks


def extract_code(answer: str, wanted: Collection[str] = (), starter: str = "") -> str:
    """The program that an answer gives. `wanted` are the names that the tests will use; a script has none."""
    blocks = [] if "```" not in answer and "~~~" not in answer else fenced_blocks(answer)
    if blocks and not parse(answer):
        texts = [block.text for block in blocks if block.language in _PYTHON]
        labelled = [block.text for block in blocks if block.language in _PYTHON and block.language]
        code = _choose(labelled or texts or [blocks[-1].text], wanted)
    else:
        code = answer if not starter and parse(answer) else _without_prose(answer, starter)
    return _with_starter(code, wanted, starter) if starter else textwrap.dedent(code) if code[:1].isspace() else code


def _tree(code: str) -> ast.Module | None:
    return parse(code) or parse(textwrap.dedent(code))


def _defined(code: str) -> set[str]:
    body = tree.body if (tree := _tree(code)) else []
    assigned = (target for node in body if isinstance(node, ast.Assign) for target in node.targets)
    imported = (alias for node in body if isinstance(node, ast.ImportFrom) for alias in node.names)
    return {
        *(node.name for node in body if isinstance(node, _DEFINITIONS)),
        *(target.id for target in assigned if isinstance(target, ast.Name)),
        *(alias.asname or alias.name for alias in imported),
    }


def _choose(texts: list[str], wanted: Collection[str]) -> str:
    """The last block that defines a wanted name, with the definitions in the others. Examples of use are left out."""
    if len(texts) == 1:
        return texts[0]
    defining = [text for text in texts if _defined(text).intersection(wanted)]
    chosen = (defining or [text for text in texts if _tree(text)] or texts)[-1]
    if not defining:
        return chosen
    trees = (_tree(text) for text in texts if text is not chosen)
    support = [node for tree in trees if tree for node in tree.body if _supports(node, chosen)]
    try:
        return chosen if "__future__" in chosen else "\n".join([*map(ast.unparse, support), textwrap.dedent(chosen)])
    except (RecursionError, ValueError):
        return chosen


def _supports(node: ast.stmt, chosen: str) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return any((alias.asname or alias.name) in chosen for alias in node.names)
    constant = isinstance(node, ast.Assign) and not any(isinstance(part, ast.Name) for part in ast.walk(node.value))
    return constant or isinstance(node, _DEFINITIONS)


def _without_prose(answer: str, starter: str) -> str:
    """From the first line of code to the last that belongs with it."""
    if _tree(answer) or (starter and parse(_continued(starter, answer))):
        return answer
    lines = answer.split("\n")
    first = next((number for number, line in enumerate(lines) if _CODE_LINE.match(line)), 0)
    margins = [number for number in range(first + 1, len(lines)) if lines[number][:1].isalpha()]
    prose = [number for number in margins if not _CODE_LINE.match(lines[number])]
    for end in [len(lines), *reversed(prose[:_TRIMS])]:
        if _tree(code := "\n".join(lines[first:end])):
            return code
    return answer


def _with_starter(code: str, wanted: Collection[str], starter: str) -> str:
    """A whole function goes after the starter's imports and helpers, and a body alone completes the starter."""
    if wanted and not _defined(code).intersection(wanted):
        return _continued(starter, code)
    code = code if parse(code) else textwrap.dedent(code)
    futures = "".join(re.findall(r"^from __future__ .*\n", code, re.MULTILINE))
    starter = starter if parse(starter) else f"{starter.rstrip()} ..."
    return f"{futures}{starter}\n{code.replace(futures, '', 1)}" if wanted and parse(starter) else code


def _continued(starter: str, body: str) -> str:
    """A body may come indented, flush left, or with only its first line's indentation stripped."""
    body = body.strip("\n")
    forms = [body] if body[:1].isspace() else [f"    {body}", textwrap.indent(body, "    ")]
    programs = [f"{starter.rstrip()}\n{form}\n" for form in forms]
    return next(filter(_compiles, programs), programs[0])


def _compiles(code: str) -> bool:
    """Unlike parsing, this notices a `return` that has fallen out of its function."""
    try:
        return bool((tree := parse(code)) and compile(tree, UNCHECKED, "exec"))
    except (SyntaxError, RecursionError):
        return False

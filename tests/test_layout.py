"""Imports point one way, and every source file ships."""

import ast
import importlib.util
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["verifiers", "rollouts", "trainer"]


def imports_of(path):
    package = ".".join(["weightloop", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("layer", "forbidden"),
    [
        ("verifiers", ("weightloop.rollouts", "weightloop.trainer", "torch", "transformers")),
        ("rollouts", ("weightloop.trainer",)),
    ],
)
def test_imports_point_one_way(layer, forbidden):
    found = [(path.name, name) for path in (ROOT / layer).rglob("*.py") for name in imports_of(path)]
    assert any(name.startswith("weightloop.verifiers") for _, name in found)
    assert [(file, name) for file, name in found if name.startswith(forbidden)] == []


def test_every_source_file_ships():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = [ROOT.joinpath(*package.split(".")[1:]) for package in setup["packages"]]
    patterns = ["*.py", *setup["package-data"]["*"]]
    shipped = {path for folder in folders for pattern in patterns for path in folder.glob(pattern)}
    files = {path for layer in [*LAYERS, "configs"] for path in (ROOT / layer).rglob("*") if path.is_file()}
    assert {path for path in files if "__pycache__" not in path.parts} <= shipped

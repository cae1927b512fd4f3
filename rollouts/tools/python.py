"""The built-in Python tool."""

from ...verifiers.base import Settings
from ...verifiers.sandbox import Sandbox
from ...verifiers.task import Task
from .tool import MAX_OBSERVATION_CHARACTERS, Tool, ToolError, shorten

_SECONDS = 5.0
_MAX_ERROR_CHARACTERS = 600

# Runs inside the sandbox, so that even parsing the model's code is confined.
_NOTEBOOK_CELL = """
def _cell(source):
    import ast, sys
    del globals()["_cell"]
    try:
        tree = compile(source, "<code>", "exec", ast.PyCF_ONLY_AST)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "<code>", "exec"), globals())
        value = last and eval(compile(ast.Expression(last.value), "<code>", "eval"), globals())
        if value is not None:
            print(repr(value))
    except Exception as error:
        line, trace = None, error.__traceback__
        while trace:
            line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == "<code>" else line
            trace = trace.tb_next
        text = type(error).__name__ + (f": {error}" if str(error) else "") + (f" (line {line})" if line else "")
        sys.exit(chr(0) + text)  # Marked off from what the code wrote to standard error.
"""


class _Arguments(Settings):
    code: str


def python_tool(sandbox: Sandbox) -> Tool:
    async def run(task: Task, arguments: _Arguments) -> str:
        result = await sandbox.run_python(f"{_NOTEBOOK_CELL}_cell({arguments.code!a})", seconds=_SECONDS)
        if result.ok:
            return (result.stdout + result.stderr).rstrip() or "(no output)"
        exception = "" if result.stopped else result.stderr.rpartition("\0")[2].strip()
        problem = shorten(exception or f"the code {result.ending}", _MAX_ERROR_CHARACTERS)
        printed = shorten(result.stdout.rstrip(), MAX_OBSERVATION_CHARACTERS - _MAX_ERROR_CHARACTERS - 20)
        raise ToolError(f"{problem}\nIt printed:\n{printed}" if printed else problem)

    description = "Run Python code, and see what it prints and its last value. Nothing is kept between runs."
    # A ```python block is how a model gives code as its answer.
    return Tool("python", description, _Arguments, run, fence="run")

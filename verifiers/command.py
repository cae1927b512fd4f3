"""The `command` verifier: an answer is right when the user's command, run beside it in the sandbox, exits with 0."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from .base import InputError
from .command_answer import answer_content, early_exit
from .config import VerifierConfig
from .python.code import MAX_ANSWER_LENGTH
from .sandbox import Run, Sandbox, SandboxConfig, SandboxError
from .sandbox.exposure import file_of, require_hidden
from .sandbox.sandbox import inner_path
from .sandbox.server import inside_sources
from .task import Task, Verdict
from .text import UNFINISHED_THINKING, after_thinking, excerpt

MAX_FOLDER_BYTES = 64 << 20
MAX_FOLDER_FILES = 5000
RECEIPT = "{{receipt}}"

_NOT_COPIED = re.compile(r"\.git|__pycache__|\.pytest_cache|\.env(?:\..*)?")
_MARKS_OF_A_RUN = {"run.json", ".lock"}
_HOOK_FOLDER = ".weightloop"
_HOOK = """import sys
if sys.version_info >= (3, 10):
    import os
    from _weightloop.imported import AnswerFinder
    sys.meta_path.insert(0, AnswerFinder(os.path.join(os.path.dirname(os.path.dirname(__file__)), {!r})))
"""
_MISSING_PROGRAM = " (a program outside the system's folders must be in `sandbox.readable`)"


class CommandVerifier:
    def __init__(self, config: VerifierConfig, sandbox: SandboxConfig) -> None:
        if not config.command:
            raise InputError("verifier.command is missing. Give the shell line that exits with 0 for a right answer.")
        self._command, self._timeout = config.command, config.timeout
        self._answer_file = inner_path(config.answer_file)
        self._folder = Path(config.files).resolve() if config.files else None
        self._files = _read_folder(Path(config.files)) if config.files else {}
        if self._answer_file.endswith(".py"):
            self._command = f'export PYTHONPATH="$PWD/{_HOOK_FOLDER}"; {self._command}'
            self._files |= _import_hook(self._answer_file)
        self._sandbox, self._sandbox_config = Sandbox(sandbox), sandbox
        self._sandbox.require()

    async def __call__(self, task: Task, answer: str) -> Verdict:
        try:
            files = self._files_of(task)
            if (final := after_thinking(answer)) is None:
                return UNFINISHED_THINKING
            if len(final) > MAX_ANSWER_LENGTH:
                return Verdict(0.0, f"the answer is longer than {MAX_ANSWER_LENGTH:,} characters")
            suite = [text for name, text in files.items() if not name.startswith(_HOOK_FOLDER)]
            return await self._grade(files, answer_content(final, PurePosixPath(self._answer_file).suffix, suite))
        except (InputError, SandboxError) as error:
            return Verdict(None, str(error))

    async def objection(self, task: Task) -> str | None:
        try:
            self._files_of(task)
        except InputError as error:
            return str(error)
        return None

    def close(self) -> None:
        self._sandbox.close()

    def _files_of(self, task: Task) -> dict[str, bytes]:
        require_hidden(task, self._sandbox_config)
        own = task.columns.get("files") or {}
        # Parquet gives every row the names of all rows, with nulls for those that it lacks.
        if not isinstance(own, Mapping) or not all(isinstance(text, str | None) for text in own.values()):
            raise InputError("`files` must map each file's name to its text")
        own = {inner_path(name): text.encode(errors="replace") for name, text in own.items() if text is not None}
        files = dict(self._files)
        if self._folder and (source := file_of(task)) and source.is_relative_to(self._folder):
            files.pop(str(source.relative_to(self._folder)), None)
        files |= own
        files.pop(self._answer_file, None)
        names = {*files, self._answer_file}
        if clashes := names & {str(folder) for name in names for folder in PurePosixPath(name).parents}:
            raise InputError(f"“{min(clashes)}” is the name of both a file and a folder")
        return files

    async def _grade(self, files: dict[str, bytes], content: str) -> Verdict:
        if call := early_exit(content, self._answer_file):
            return Verdict(0.0, f"the answer calls `{call}`, which would end the suite as if it had passed")
        receipt, mark = secrets.token_hex(8), RECEIPT.encode()
        wants_receipt = RECEIPT in self._command or any(mark in text for text in files.values())
        files = {name: text.replace(mark, receipt.encode()) for name, text in files.items()}
        command = self._command.replace(RECEIPT, receipt)
        run = await self._sandbox.run_command(command, {**files, self._answer_file: content}, self._timeout)
        if not run.ok:
            advice = _MISSING_PROGRAM if run.status in (126, 127) else ""
            return Verdict(0.0, f"the command {run.ending}{_last_words(run)}{advice}")
        if changed := [name for name in run.changed if name != self._answer_file]:
            return Verdict(0.0, f"the suite's file {changed[0]} was changed; if the command builds it, leave it out")
        if wants_receipt and receipt not in run.stdout + run.stderr:
            return Verdict(0.0, f"the command exited with 0 before the suite printed its receipt{_last_words(run)}")
        return Verdict(1.0, "the command exited with status 0")


def _last_words(run: Run) -> str:
    """The first line that speaks of an error, which is where a compiler is most useful, and the last lines."""
    lines = [line for line in f"{run.stdout[-20_000:]}\n{run.stderr[:20_000]}".splitlines() if line.strip()]
    first = next((line for line in lines[:-3] if "error" in line.lower()), None)
    shown = " | ".join(excerpt(line, 160) for line in filter(None, [first, *lines[-3:]]))
    return f": {shown}" if shown else ""


def _import_hook(answer_file: str) -> dict[str, bytes]:
    modules = ("__init__", "imported", "link", "codec", "console", "proxy", "twins", "values")
    files = {f"{_HOOK_FOLDER}/_weightloop/{name}.py": inside_sources()[name].encode() for name in modules}
    return files | {f"{_HOOK_FOLDER}/sitecustomize.py": _HOOK.format(answer_file).encode()}


def _suite_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        if _MARKS_OF_A_RUN.issubset(names):
            folders.clear()
            continue
        folders[:] = filterfalse(_NOT_COPIED.fullmatch, folders)
        yield from filter(Path.is_file, (Path(parent, name) for name in filterfalse(_NOT_COPIED.fullmatch, names)))


def _read_folder(folder: Path) -> dict[str, bytes]:
    if not folder.is_dir():
        raise InputError(f"verifier.files: {folder} is not a folder. Name the one that holds the suite.")
    files, size = {}, 0
    for path in _suite_files(folder):
        name = path.relative_to(folder)
        size += path.stat().st_size
        if size > MAX_FOLDER_BYTES or len(files) >= MAX_FOLDER_FILES:
            raise InputError(
                f"verifier.files: {folder} holds more than {MAX_FOLDER_BYTES >> 20} MiB or {MAX_FOLDER_FILES:,} files. "
                "Keep only the suite there, and name toolchains and libraries in `sandbox.readable`."
            )
        try:
            files[str(name)] = path.read_bytes()
        except OSError as error:
            raise InputError(f"verifier.files: {path} cannot be read: {error.strerror}.") from None
    return files

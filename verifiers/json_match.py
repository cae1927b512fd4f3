"""The `json` verifier: an answer is right when it fits the schema and has the reference's values."""

import json
from pathlib import Path

from .base import InputError
from .config import VerifierConfig
from .json_text import JsonError, difference, extract_json, read_json
from .task import Task, Verdict
from .text import UNFINISHED_THINKING, after_thinking
from .workers import DeadlineError, WorkerError, WorkerPool


class JsonVerifier:
    def __init__(self, config: VerifierConfig) -> None:
        self._timeout = config.timeout
        self._schema = _configured_schema(config)
        self._workers = WorkerPool(f"{__package__}.json_worker")
        self._objections: dict[tuple[str | None, str], str | None] = {}

    async def __call__(self, task: Task, answer: str) -> Verdict:
        try:
            if objection := await self.objection(task):
                return Verdict(None, objection)
            final = after_thinking(answer)
            return UNFINISHED_THINKING if final is None else await self._grade(task, extract_json(final))
        except JsonError as error:
            return Verdict(0.0, f"the answer {error}")
        except DeadlineError as error:
            return Verdict(0.0, f"checking the answer against the schema was stopped: {error}")
        except (InputError, WorkerError) as error:
            return Verdict(None, str(error))

    async def objection(self, task: Task) -> str | None:
        key = (self._schema_of(task), task.reference.strip())
        if key not in self._objections:
            self._objections[key] = await self._find_objection(*key)
        return self._objections[key]

    def close(self) -> None:
        self._workers.close()

    async def _grade(self, task: Task, text: str) -> Verdict:
        value, schema = read_json(text), self._schema_of(task)
        if schema and (misfit := await self._workers.call(schema, text, seconds=self._timeout)):
            return Verdict(0.0, f"the answer does not fit the schema: {misfit}")
        if not task.reference.strip():
            return Verdict(1.0, "the answer fits the schema")
        if found := difference(read_json(task.reference), value):
            return Verdict(0.0, found)
        return Verdict(1.0, "the answer has the reference's values")

    async def _find_objection(self, schema: str | None, reference: str) -> str | None:
        if not schema and not reference:
            return "the task has neither a reference nor a schema; give it an `answer`, or set verifier.json_schema"
        try:
            if reference:
                read_json(reference)
            misfit = schema and await self._workers.call(schema, reference or None, seconds=self._timeout)
        except JsonError as error:
            return f"the reference {error}"
        except DeadlineError as error:
            return f"checking the schema and the reference was stopped: {error}"
        except InputError as error:
            return str(error)
        return f"the reference does not fit the schema: {misfit}" if misfit else None

    def _schema_of(self, task: Task) -> str | None:
        """As JSON text. A task's own comes before the config's."""
        own = task.columns.get("json_schema")
        if own is None or own == "":
            return self._schema
        return own if isinstance(own, str) else json.dumps(own, default=str)


def _configured_schema(config: VerifierConfig) -> str | None:
    if not isinstance(path := config.json_schema, str):
        return None if path is None else json.dumps(path, default=str)
    try:
        return json.dumps(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Set verifier.json_schema to a JSON file.") from None

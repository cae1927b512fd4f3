"""Reads one source: picks each row's layout, then checks what only the whole file can show."""

from collections.abc import Callable

from ..base import InputError
from ..formats.limits import require_rows
from ..records import read_records
from ..tasks_config import SourceConfig
from . import chat, code, published
from .choices import read_choices, settle_letters
from .databases import Databases
from .row import Row
from .spreadsheet import require_no_leftovers

PROMPT_COLUMNS = ("prompt", "question", "problem", "messages")
_ANSWER_COLUMNS = ("answer", "answerkey", "reference", "ground_truth", "solution")
# With no database, a `query` column is more likely a question than a gold query.
_QUERY_COLUMNS = ("answer", "query", "sql", *_ANSWER_COLUMNS[2:])
_OTHER_COLUMNS = (
    "completion",
    "chosen",
    "database",
    "db_id",
    "group",
    "tests",
    "cases",
    "choices",
    "test_list",
    "code",
)
_TYPED_COLUMNS = frozenset(
    {"tests", "test_list", "cases", "choices", "answerkey", "aliases", "documents", "json_schema", "context"}
)
# Such columns mean nothing to these verifiers, so for them they stay as they are.
_PLAIN_KINDS = ("math", "sql")


class SourceReader:
    def __init__(self, source: SourceConfig, graded_by: str | None = None) -> None:
        self._source = source
        self._plain = (source.verifier.kind if source.verifier else graded_by) in _PLAIN_KINDS
        self._prompt_columns = (source.prompt_column,) if source.prompt_column else PROMPT_COLUMNS
        answers = {source.answer_column.casefold()} if source.answer_column else set(_ANSWER_COLUMNS)
        named = {name.casefold() for name in (*self._prompt_columns, source.group_column) if name}
        self._records = read_records(source.path, {*named, *answers, *_QUERY_COLUMNS, *_OTHER_COLUMNS}, answers)
        self._databases = Databases(source, self._records.folder)

    def rows(self) -> list[Row]:
        return self._read(lambda row: self._fill(row, needs_prompt=True))

    def completions(self) -> list[tuple[Row, str]]:
        completions = []

        def fill(row: Row) -> None:
            key = row.require(("completion",), "Put the answer to grade in that column.")
            completions.append(chat.take_reply(row, key))
            self._fill(row, needs_prompt=False)

        return list(zip(self._read(fill), completions, strict=True))

    def _read(self, fill: Callable[[Row], None]) -> list[Row]:
        source, rows = self._source, []
        for origin, record in self._records.rows:
            rows.append(row := Row(origin, record, self._records.format))
            fill(row)
            require_rows(source.path, len(rows))
        if not rows:
            raise InputError(f'{source.path}: there are no tasks. Add rows such as {{"prompt": "2+2?", "answer": 4}}.')
        if source.group_column and all(row.group_name is None for row in rows):
            raise InputError(f"{source.path}: no row has a `{source.group_column}`. Correct tasks.group_column.")
        bare = next((row for row in rows if not row.reference and row.checks in ((), ("choices",))), None)
        if bare and (source.answer_column or any(row.reference or row.checks[:1] == ("tests",) for row in rows)):
            if bare.answer_key is None:
                raise bare.lacks(
                    source.answer_column or "answer", "Add one, or name the column in tasks.answer_column."
                )
            raise bare.error(
                f"`{bare.answer_key}` is empty, so the task cannot be graded. Fill it in or remove the row."
            )
        settle_letters(rows)
        return rows

    def _fill(self, row: Row, needs_prompt: bool) -> None:
        keys, source = row.keys, self._source
        self._databases.place(row)
        as_published = not (source.prompt_column or source.answer_column or row.find("answer"))
        if as_published and row.filled("entry_point") and row.filled("test") and not row.filled("tests"):
            code.humaneval(row)
        elif as_published and row.filled("test_list") and row.filled("code"):
            code.mbpp(row)
        else:
            self._fill_plainly(row, needs_prompt)
        if row.format == "csv":
            require_no_leftovers(row)
        if row.database_name and not row.kind:
            row.kind = "sql"
        if (source.group_column or "group" in keys) and (key := row.find(source.group_column or "group")):
            row.group_name = row.take_text(key).strip() or None

    def _fill_plainly(self, row: Row, needs_prompt: bool) -> None:
        keys = row.keys
        reply = self._read_prompt(row, needs_prompt)
        self._read_reference(row, reply)
        if not self._plain and not keys.keys().isdisjoint(_TYPED_COLUMNS):
            _read_typed_columns(row)
        if row.kind is None and (row.database_name is None or not row.filled("database", "db_id")):
            published.gsm8k(row)
        if "solution" in keys and (key := row.find("solution")):
            published.worked_solution(row, key)
        if "equation" in keys and row.messages and not self._source.prompt_column and (key := row.filled("body")):
            published.svamp(row, key)

    def _read_prompt(self, row: Row, needed: bool) -> str | None:
        """Returns the reply that the row shows as a good one, if any."""
        key = row.find(*self._prompt_columns)
        if key and isinstance(question := row.columns.get(key), dict) and {"stem", "choices"} <= question.keys():
            row.ask(row.text(key, row.take(key)["stem"]).strip())  # ARC's original files.
            return None
        if not needed:
            return chat.read_prompt(row, key) if key and row.record[key] != "" else None
        if not key and (chosen := row.find("chosen")) and (rejected := row.find("rejected")):
            return chat.read_preference(row, chosen, rejected)
        if not key:
            raise row.lacks(self._prompt_columns[0], "Add one, or name the column in tasks.prompt_column.")
        return chat.read_prompt(row, key)

    def _read_reference(self, row: Row, reply: str | None) -> None:
        named = self._source.answer_column
        names = (named,) if named else _QUERY_COLUMNS if row.database_name else _ANSWER_COLUMNS
        if not named and "choices" in row.keys:
            names += ("label",)
        if not (named or row.find("answer")) and (key := row.filled("reward_model")):
            published.verl(row, key)
        elif key := row.find(*names):
            row.answer_key, row.reference = key, published.as_reference(row, key, row.take(key))
        elif named or "answer" in row.keys:
            return
        elif reply is not None:
            row.reference = reply.strip()
        # With a `label`, the completion may be a bad one.
        elif (key := row.find("chosen", "completion")) and key in row.columns and "label" not in row.keys:
            row.answer_key, row.reference = key, chat.take_reply(row, key).strip()


def _read_typed_columns(row: Row) -> None:
    """Gives the columns that verifiers and tools read their usual names and types."""
    code.read_checks(row)
    if key := row.filled("choices"):
        read_choices(row, key, row.take_json(key))
    elif (key := row.find("question")) and isinstance(question := row.record[key], dict):
        read_choices(row, key, question.get("choices"))
    if key := row.filled("aliases"):
        row.columns["aliases"] = row.texts(key, row.take_json(key))
    if key := row.filled("documents"):
        row.columns["documents"] = row.take_json(key) if row.format == "csv" else row.take(key)
    if key := row.filled("json_schema"):
        row.columns["json_schema"] = row.without_padding(row.take_json(key))
        row.checks += ("json_schema",)
    if key := row.filled("context"):
        published.hotpotqa(row, key)

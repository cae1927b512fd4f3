"""An agent's constraints as they apply to one turn: the grammar to sample under, and a last look at the result."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from ...verifiers.base import InputError
from ...verifiers.task import Task
from ...verifiers.text import after_thinking
from ..chat import ChatFormat
from ..protocols import ToolProtocol
from ..tools.descriptions import only_text_parameter
from ..tools.tool import Attempt, Tool
from .calls import NativeCall, arguments_schema, require_fit
from .config import Constraint, Constraints
from .grammar import Grammar
from .replies import ReplyGrammar, text_rule


def rules_for(
    constraints: Constraints | None, chat: ChatFormat, protocol: ToolProtocol, tools: Sequence[Tool]
) -> "Rules | None":
    """None where nothing is constrained."""
    if constraints and (constraints.answer or any(tool.name in constraints.tools for tool in tools)):
        return Rules(constraints, chat, protocol, tools)
    return None


class Rules:
    def __init__(
        self, constraints: Constraints, chat: ChatFormat, protocol: ToolProtocol, tools: Sequence[Tool]
    ) -> None:
        self._constraints, self._chat, self._protocol = constraints, chat, protocol
        self._tools = {tool.name: tool for tool in tools}
        for tool in tools:
            if constraint := constraints.tools.get(tool.name):
                require_fit(tool, constraint)
        self._native = NativeCall.of(chat, protocol)
        self._grammar = lru_cache(256)(self._compile)

    def grammar(self, task: Task, opening: str | None = None) -> Grammar:
        """`opening` is a tag that the model may write in place of a reply."""
        return self._grammar(self._database(task), opening)

    def allow(self, task: Task, reply: str) -> bool:
        """Whether a reply that its grammar accepts still keeps its constraints as the agent reads it."""
        said = after_thinking(reply)
        if self._constraints.answer and said != reply.strip():
            return False
        return all(self._allows(attempt, self._database(task)) for attempt in self._protocol.parse(said or ""))

    def _database(self, task: Task) -> str:
        if not self._constraints.need_database:
            return ""
        if not task.columns.get("database"):
            place = task.origin or f"task {task.id}"
            raise InputError(f"{place}: the sql constraint needs a database. Give the task a `database` column.")
        return task.columns["database"]

    def _compile(self, database: str, opening: str | None) -> Grammar:
        reply = ReplyGrammar(self._constraints, self._chat, list(self._tools.values()), self._native, database)
        return self._chat.vocabulary.grammar(reply.text(opening))

    def _allows(self, attempt: Attempt, database: str) -> bool:
        tool, constraint = self._tools.get(attempt.name), self._constraints.tools.get(attempt.name)
        if tool is None or constraint is None:
            return True
        if constraint.json_schema is not None:
            return _is_valid(arguments_schema(tool, constraint.json_schema), attempt.arguments)
        text = attempt.arguments.get(only_text_parameter(tool) or "")
        # A block's last line loses its newline, which a grammar of lines asks for.
        ends = ("",) if constraint.grammar is None else ("", "\n")
        return isinstance(text, str) and any(_matches(constraint, database, text + end) for end in ends)


def _is_valid(schema: dict[str, Any], value: object) -> bool:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    return Draft202012Validator(schema, registry=Registry()).is_valid(value)  # pyright: ignore[reportArgumentType]


def _matches(constraint: Constraint, database: str, text: str) -> bool:
    matcher = _over_bytes(f"start: {text_rule(constraint, database)}").deep_copy()
    return matcher.consume_tokens(list(text.encode(errors="replace"))) and matcher.is_accepting()


@lru_cache(256)
def _over_bytes(grammar: str) -> Any:
    from llguidance import LLMatcher

    return LLMatcher(_bytes_as_tokens(), LLMatcher.grammar_from_lark(grammar), log_level=0)


@cache
def _bytes_as_tokens() -> Any:
    from llguidance import LLTokenizer

    return LLTokenizer("byte")

"""The messages that open an episode, made from a task and the agent's templates."""

import json
import re

from ..verifiers.base import InputError
from ..verifiers.databases import describe_schema
from ..verifiers.task import Message, Task
from .config import DATABASE_TOOLS, AgentConfig
from .tools.documents import own_documents, would_index
from .tools.environment import ObservedTask

# Names under which task files keep the reference, a gold query, a worked solution or hidden tests.
_HIDDEN_COLUMN = re.compile(
    r"(.*[_ ])?(answers?|answerkey|reference|solutions?|gold|target|label|rationale|query|sql|tests?)"
    r"|(gold|answer|reference|solution)[_ ].*"
    r"|ground_truth|reward_model|extra_info|completion|code|equation|(challenge_)?test_list|supporting_facts",
    re.IGNORECASE,
)
_PYTHON_CHECKS = ("cases", "setup", "test_setup_code", "test_imports")
# A LaTeX command is matched whole, so that the braces of \boxed{answer} are not taken for a placeholder.
_BRACES = re.compile(r"\\[A-Za-z]{2,}(?:\{[^{}]*\})+|\{(?P<escaped>\{\w+\})\}|\{(?P<name>[^{}]+)\}")


def opening_messages(config: AgentConfig, task: Task, hint: str | None = None) -> list[Message]:
    """The system message, the examples and the task's own messages. Tools are described later, by the protocol."""
    _require_what_tools_need(config, task)
    messages = [dict(message) for message in task.messages]
    question = next((message for message in reversed(messages) if message["role"] == "user"), None)
    if question is None:
        raise InputError(f"{_place(task)}: the prompt has no user message. Add one.")

    prompt = question["content"]
    question["content"] = _fill("agent.prompt", config.prompt, task, prompt)
    if isinstance(task, ObservedTask):
        question["content"] += task.observation
    if hint:
        question["content"] += f"\n\n{hint}"

    if config.system:
        messages = with_instructions(messages, _fill("agent.system", config.system, task, prompt), first=True)
    start = int(messages[0]["role"] == "system")
    return [*messages[:start], *config.examples, *messages[start:]]


def with_instructions(messages: list[Message], instructions: str, *, first: bool = False) -> list[Message]:
    """Add a paragraph to the system message, or make one of it."""
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": instructions}, *messages]
    paragraphs = [instructions, messages[0]["content"]] if first else [messages[0]["content"], instructions]
    return [{"role": "system", "content": "\n\n".join(paragraphs)}, *messages[1:]]


def placeholders(config: AgentConfig) -> set[str]:
    """The names in its templates that a column could have."""
    names = (match["name"] for text in (config.system or "", config.prompt) for match in _BRACES.finditer(text))
    return {name for name in names if name and name.replace(" ", "_").replace("-", "_").isidentifier()}


def _is_hidden(column: str, task: Task) -> bool:
    if column.lower() in _PYTHON_CHECKS:
        return task.kind == "python"
    if column.lower() == "aliases":  # Where a verifier may take them for the reference, they were read as a list.
        return bool(task.reference) and task.kind not in ("math", "sql") and isinstance(task.columns.get(column), list)
    return bool(_HIDDEN_COLUMN.fullmatch(column))


def _require_what_tools_need(config: AgentConfig, task: Task) -> None:
    for name in config.tools:
        if name in DATABASE_TOOLS:
            _database(task, f"the {name} tool")
    if config.documents:
        if would_index(config.documents, file := task.origin.rpartition(":")[0]):
            raise InputError(f"agent.documents includes the task file {file}, and so the answers. Keep them apart.")
    elif "search" in config.tools:
        own_documents(task, _place(task))


def _fill(key: str, template: str, task: Task, prompt: str) -> str:
    def replace(match: re.Match[str]) -> str:
        name = match["name"]
        if name is None:
            return match["escaped"] or match[0]
        if name == "prompt":
            return prompt
        if name == "schema" and name not in task.columns:
            return describe_schema(_database(task, f"{{schema}} in {key}"))
        if name not in task.columns and not name.isidentifier():
            return match[0]
        if _is_hidden(name, task):
            raise InputError(
                f"{key} uses {{{name}}}, which would show the model what it is graded against. "
                "Remove it or, if that column gives nothing away, rename the column."
            )
        if name not in task.columns:
            known = ["prompt", "schema", *(column for column in task.columns if not _is_hidden(column, task))]
            raise InputError(
                f"{key} uses {{{name}}}, but {_place(task)} has no such column. "
                f"Use one of {', '.join(known)}, or write {{{{{name}}}}} to keep the braces."
            )
        value = task.columns[name]
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

    return _BRACES.sub(replace, template)


def _database(task: Task, user: str) -> str:
    if not task.columns.get("database"):
        raise InputError(f"{_place(task)}: {user} needs a database. Give the task a `database` column.")
    return task.columns["database"]


def _place(task: Task) -> str:
    return task.origin or f"task {task.id}"

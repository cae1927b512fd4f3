"""What the current run's tasks say about an earlier run's."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...rollouts.config import AgentConfig
from ...rollouts.prompts import opening_messages
from ...verifiers.databases.address import is_url, without_secrets
from ...verifiers.groups import question_key
from ...verifiers.task import Task
from ..config import Config


class Present:
    def __init__(self, config: Config, tasks: Sequence[Task]) -> None:
        self.config = config
        self.tasks = {task.id: task for task in tasks}
        self._asking: dict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            self._asking[question_key(task)].append(task)
        databases = {task.columns.get("database") for task in tasks}
        self._with_secrets = {without_secrets(database): database for database in databases if database}

    def database_of(self, task: Task, copy: Path | None) -> str:
        """The live one wherever there is one, since that is what the agent will meet."""
        stored = task.columns["database"]
        if (same := self.tasks.get(task.id)) and same.columns.get("database"):
            return same.columns["database"]
        if is_url(stored):
            return self._with_secrets.get(stored, stored)
        return str(copy.absolute()) if copy and not Path(stored).is_file() else stored

    def corrects(self, task: Task, agent: AgentConfig) -> bool:
        """Whether the model is now shown the very same, and held to another answer."""
        shown = opening_messages(agent, task)
        same = [t for t in self._asking.get(question_key(task), ()) if opening_messages(self.config.agent, t) == shown]
        return bool(same) and all(other.id != task.id and _differs(other, task) for other in same)


def _differs(task: Task, other: Task) -> bool:
    """Ids also change with a database's name, and where tests or other columns grade, only the id tells."""
    if task.columns.get("database"):
        return task.reference != other.reference and task.columns["database"] == other.columns.get("database")
    return True

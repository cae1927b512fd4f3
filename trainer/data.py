"""A config's tasks, split, less those that the verifier cannot grade."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from ..rollouts.prompts import opening_messages
from ..verifiers.base import InputError, digest
from ..verifiers.files import load_tasks
from ..verifiers.quickstart import quickstart_tasks
from ..verifiers.splits import fingerprint, split_tasks
from ..verifiers.task import Task
from ..verifiers.verifier import Verifier
from .config import Config
from .config_file import GENERATED


@dataclass(frozen=True)
class Data:
    splits: dict[str, list[Task]]
    unusable: list[str]
    """Where each task that was left out is, and why."""

    def fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(tasks) for name, tasks in self.splits.items()}

    def require(self, *names: str) -> None:
        for name in names:
            if not self.splits[name]:
                total = sum(map(len, self.splits.values()))
                left_out = f" Left out, of {len(self.unusable)}: {self.unusable[0]}" if self.unusable else ""
                raise InputError(
                    f"None of the {total} usable tasks falls in the {name} split. "
                    f"Add tasks, or change tasks.gate_share and tasks.test_share.{left_out}"
                )


def task_file(path: str) -> str:
    return str(quickstart_tasks()) if path == f"{GENERATED}quickstart" else path


def count_groups(tasks: Sequence[Task]) -> int:
    return len({task.group for task in tasks})


async def load_data(config: Config, verifier: Verifier) -> Data:
    tasks = load_tasks(config.tasks.model_copy(update={"path": task_file(config.tasks.path)}))
    objections = await asyncio.gather(*map(verifier.objection, tasks))
    usable = [task for task, objection in zip(tasks, objections, strict=True) if objection is None]
    for task in usable:
        opening_messages(config.agent, task)  # A bad placeholder fails now, not mid-run.
    splits = split_tasks(usable, config.tasks)
    most = config.gate.max_groups
    return Data(
        {"train": splits.train, "gate": _at_most(splits.gate, most), "test": _at_most(splits.test, most)},
        [f"{task.origin}: {objection}" for task, objection in zip(tasks, objections, strict=True) if objection],
    )


def _at_most(tasks: list[Task], groups: int) -> list[Task]:
    kept = set(sorted({task.group for task in tasks}, key=lambda group: digest("held out", group))[:groups])
    return [task for task in tasks if task.group in kept]

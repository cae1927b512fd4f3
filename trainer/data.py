"""A config's tasks, split, less those that the verifier cannot grade."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..rollouts.config import AgentConfig
from ..rollouts.prompts import opening_messages
from ..verifiers.background import map_bounded
from ..verifiers.base import InputError, digest
from ..verifiers.files import load_tasks
from ..verifiers.grader import Grader
from ..verifiers.splits import fingerprint, split_tasks
from ..verifiers.task import Task
from .config import Config
from .hints import WRITTEN_KINDS

_OBJECTIONS_AT_ONCE = 32
_PROMPTS_COMPARED = 2000


@dataclass(frozen=True)
class Data:
    splits: dict[str, list[Task]]
    unusable: list[str]
    """Where each task that was left out is, and why."""
    trained_on: frozenset[str]
    """Ids of the train split's tasks and groups, and of what the starting checkpoint had learnt from."""
    not_held_out: int
    """Tasks that were moved to the train split because the checkpoint had learnt from them."""

    def fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(tasks) for name, tasks in self.splits.items()}

    @property
    def tasks(self) -> list[Task]:
        return [task for split in self.splits.values() for task in split]

    def require(self, *names: str) -> None:
        for name in names:
            if not self.splits[name]:
                total = len(self.tasks)
                left_out = f" Left out, of {len(self.unusable)}: {self.unusable[0]}" if self.unusable else ""
                if self.not_held_out:
                    left_out += f" The checkpoint was trained on {self.not_held_out} that would otherwise be held out."
                raise InputError(
                    f"None of the {total} usable tasks falls in the {name} split. "
                    f"Add tasks, or change tasks.gate_share and tasks.test_share.{left_out}"
                )


def count_groups(tasks: Sequence[Task]) -> int:
    return len({task.group for task in tasks})


async def load_data(config: Config, grader: Grader, trained_on: frozenset[str] = frozenset()) -> Data:
    tasks = load_tasks(config.tasks, config.verifier.kind if config.verifier else None)
    grader.admit(tasks)
    tasks = [_with_kind(task, grader) for task in tasks]
    objections = await map_bounded(grader.objection, tasks, _OBJECTIONS_AT_ONCE)
    usable = [task for task, objection in zip(tasks, objections, strict=True) if objection is None]
    _require_questions(config.agent, usable)
    splits = split_tasks(usable, config.tasks)
    seen = {task.group for task in usable if task.id in trained_on or task.group in trained_on}
    moved = [task for task in splits.gate + splits.test if task.group in seen]
    train = splits.train + moved
    gate, test = (
        _at_most([task for task in split if task.group not in seen], config.gate.max_groups)
        for split in (splits.gate, splits.test)
    )
    return Data(
        {"train": train, "gate": gate, "test": test},
        [f"{task.origin}: {objection}" for task, objection in zip(tasks, objections, strict=True) if objection],
        trained_on.union(*((task.id, task.group) for task in train)),
        len(moved),
    )


def _with_kind(task: Task, grader: Grader) -> Task:
    """STaR tells by a task's kind whether its answer is itself the work."""
    route = grader.route(task)
    return replace(task, kind=route.kind) if route and route.kind in WRITTEN_KINDS and task.kind != route.kind else task


def _require_questions(agent: AgentConfig, tasks: Sequence[Task]) -> None:
    for task in tasks:
        opening_messages(agent, task)  # So that a bad placeholder fails now, not mid-run.
    sample = heapq.nsmallest(_PROMPTS_COMPARED, tasks, key=lambda task: task.id)
    shown = {digest(opening_messages(agent, task)) for task in sample}
    if 2 * len(shown) < len({digest(task.messages) for task in sample}):
        raise InputError("agent.prompt leaves out the question, so tasks look alike to the model. Put {prompt} in it.")


def _at_most(tasks: list[Task], groups: int) -> list[Task]:
    kept = set(sorted({task.group for task in tasks}, key=lambda group: digest("held out", group))[:groups])
    return [task for task in tasks if task.group in kept]

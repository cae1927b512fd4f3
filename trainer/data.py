"""A config's tasks, split, less those that the verifier cannot grade."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..rollouts.config import AgentConfig
from ..rollouts.prompts import opening_messages
from ..verifiers.background import map_bounded
from ..verifiers.base import InputError, digest
from ..verifiers.files import load_tasks
from ..verifiers.grader import Grader
from ..verifiers.groups import question_key
from ..verifiers.sandbox.exposure import require_hidden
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


@dataclass(frozen=True)
class Past:
    """The `identities` of the tasks in each split of a lineage's runs."""

    train: frozenset[str]
    gate: frozenset[str]
    test: frozenset[str]

    def settle(self, tasks: Sequence[Task], known: Mapping[str, str]) -> dict[str, str | None]:
        """The split of each group that has had one. None where it can be neither trained on nor held out."""
        found = defaultdict(set, {group: {split} for group, split in known.items()})
        for task in tasks:
            keys = identities(task)
            found[task.group].update(split for split, seen in vars(self).items() if not seen.isdisjoint(keys))
        # Between gate and test it is the gate, as such a group has helped to choose a checkpoint.
        return {group: None if "train" in had and len(had) > 1 else min(had) for group, had in found.items() if had}


def count_groups(tasks: Sequence[Task]) -> int:
    return len({task.group for task in tasks})


def identities(task: Task) -> tuple[str, ...]:
    """A task that shares any of these with another gives it away."""
    return task.id, task.group, question_key(task), *task.ties


async def load_data(config: Config, grader: Grader, trained_on: frozenset[str] = frozenset()) -> Data:
    return divide(config, *await usable_tasks(config, grader), trained_on)


async def usable_tasks(config: Config, grader: Grader) -> tuple[list[Task], list[str]]:
    """Also where each of the others is, and why it is left out."""
    tasks = load_tasks(config.tasks, config.verifier.kind if config.verifier else None)
    if "python" in config.agent.tools:
        for task in tasks:
            require_hidden(task, config.sandbox)
    grader.admit(tasks)
    tasks = [_with_kind(task, grader) for task in tasks]
    objections = list(zip(tasks, await objections_to(tasks, grader), strict=True))
    usable = [task for task, objection in objections if objection is None]
    _require_questions(config.agent, usable)
    return usable, [f"{task.origin}: {objection}" for task, objection in objections if objection]


async def objections_to(tasks: Sequence[Task], grader: Grader) -> list[str | None]:
    return await map_bounded(grader.objection, tasks, _OBJECTIONS_AT_ONCE)


def divide(
    config: Config, tasks: Sequence[Task], unusable: list[str], trained_on: frozenset[str], past: Past | None = None
) -> Data:
    """A group goes where its content puts it, unless an earlier checkpoint or run has settled its split."""
    known = {task.group: "train" for task in tasks if task.id in trained_on or task.group in trained_on}
    settled = past.settle(tasks, known) if past else known
    splits: dict[str, list[Task]] = {"train": [], "gate": [], "test": []}
    moved, torn = 0, []
    for by_content, members in vars(split_tasks(tasks, config.tasks)).items():
        for task in members:
            if (name := settled.get(task.group, by_content)) is None:
                torn.append(f"{task.origin}: its group joins tasks that earlier runs trained on and held out")
                continue
            splits[name].append(task)
            moved += name == "train" != by_content
    splits |= {name: _at_most(splits[name], config.gate.max_groups) for name in ("gate", "test")}
    learnt = trained_on.union(past.train if past else (), *((task.id, task.group) for task in splits["train"]))
    return Data(splits, unusable + torn, learnt, moved)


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

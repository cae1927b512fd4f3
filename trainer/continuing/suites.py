"""Earlier runs' tasks with their own agents and grading, less those that no longer hold. This loads no torch."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace

from ...rollouts.tools.toolbox import Toolbox, open_toolbox
from ...verifiers.base import InputError, digest
from ...verifiers.databases import run_query
from ...verifiers.grader import Grader
from ...verifiers.task import Task
from ..config import Config
from ..data import Data, count_groups, identities, objections_to
from ..grading import build_grader
from ..lineage.checkpoints import Checkpoint, checkpoint_in
from ..lineage.folder import RunFolder
from ..lineage.opening import source_hashes
from ..lineage.records import KeptTasks, Manifest, Retired
from .present import Present

_CONNECT_SECONDS = 30


@dataclass(frozen=True)
class Suite:
    run: int
    checkpoint: Checkpoint
    """The last that its run accepted."""
    config: Config
    grader: Grader
    toolbox: Toolbox
    gate: list[Task]
    """To probe with."""
    train: list[Task]
    """To rehearse."""
    shares_gate: bool
    """Some of its tasks are in the current gate split."""

    @property
    def name(self) -> str:
        return f"run {self.run} tasks"

    @property
    def grading(self) -> str:
        """Changes with the agent, the verifiers and the user's code."""
        return digest(_grading(self.config), self.config.agent.model_dump(mode="json"), source_hashes(self.config))


async def open_suites(
    stack: AsyncExitStack, folder: RunFolder, run: Manifest, kept: Mapping[int, KeptTasks], config: Config, data: Data
) -> tuple[list[Suite], list[Retired]]:
    """One for each earlier run that had a checkpoint accepted, and all that is retired."""
    if unknown := [number for number in config.gate.retire_runs if number >= run.number]:
        raise InputError(f"gate.retire_runs names run {unknown[0]}, and this is run {run.number}. Name earlier ones.")
    suites, present = [], Present(config, data.tasks)
    retired = [entry for entry in folder.manifest().retired if entry.lasting and entry.task not in present.tasks]
    for earlier in folder.manifest().runs[: run.number - 1]:
        number, accepted = earlier.number, folder.accepted(earlier.number)
        if accepted is None or any((entry.run, entry.task) == (number, None) for entry in retired):
            continue
        if number in config.gate.retire_runs:
            retired.append(Retired(run=number, reason="gate.retire_runs names it", lasting=True))
            continue
        try:
            opening = _Opening(folder, earlier, kept[number], present, retired)
            suites.append(await opening.suite(stack, checkpoint_in(folder, accepted), data))
        except InputError as error:
            raise InputError(
                f"Run {number}'s tasks guard against forgetting, and cannot be used: {error}\n"
                f"Restore what they need, or give them up for good with 'gate.retire_runs=[{number}]'."
            ) from error
    return suites, retired


@dataclass(frozen=True)
class _Opening:
    folder: RunFolder
    run: Manifest
    kept: KeptTasks
    present: Present
    retired: list[Retired]
    """Added to."""

    async def suite(self, stack: AsyncExitStack, checkpoint: Checkpoint, data: Data) -> Suite:
        from ..gate.probe import MIN_ITEMS

        now = self.present.config
        config = Config.model_validate(self.run.config).model_copy(update={"sandbox": now.sandbox})
        gate, train = await self._standing("gate", config), await self._standing("train", config)
        if config.agent == now.agent:
            # What is trained on again needs no rehearsal, and what is graded again follows the newer verifier.
            train = [task for task in train if task.id not in self.present.tasks]
            if 2 * sum(task.id in self.present.tasks for task in gate) > len(gate):
                config, gate = now, [self.present.tasks.get(task.id, task) for task in gate]
        toolbox = await stack.enter_async_context(open_toolbox(config.agent, config.sandbox))
        grader = stack.enter_context(closing(build_grader(config, toolbox)))
        grader.admit([*gate, *train])
        gate, train = await self._gradable("gate", gate, grader), await self._gradable("train", train, grader)
        if config is now and {task.id for task in gate} == {task.id for task in data.splits["gate"]}:
            gate = []  # A gain on the very same tasks has to be proven anyway.
        elif count_groups(gate) < MIN_ITEMS:
            reason = f"a probe needs {MIN_ITEMS} groups, and it has {count_groups(gate)}"
            self.retired.append(Retired(run=self.run.number, split="gate", reason=reason))
            gate = []
        gated = set[str]().union(*map(identities, data.splits["gate"]))
        shared = any(not gated.isdisjoint(identities(task)) for task in gate)
        return Suite(self.run.number, checkpoint, config, grader, toolbox, gate, train, shared)

    async def _standing(self, split: str, config: Config) -> list[Task]:
        """Those whose answer the current tasks do not correct."""
        gone = {entry.task for entry in self.retired if entry.run == self.run.number}
        stored = self.kept.gate if split == "gate" else self.kept.train
        tasks = [self._placed(Task(**values)) for values in stored if values["id"] not in gone]
        # A database that is out of reach today says nothing about its tasks.
        for database in {task.columns["database"] for task in tasks if task.columns.get("database")}:
            await run_query(database, "SELECT 1", _CONNECT_SECONDS)
        for lost in self.kept.lost if split == "gate" else ():
            self._retire(split, lost, "it is no longer in its file, and its run kept no copy")
        corrected = {task.id for task in tasks if self.present.corrects(task, config.agent)}
        for task in sorted(corrected):
            self._retire(split, task, "a later task asks the same and has another answer", lasting=True)
        return [task for task in tasks if task.id not in corrected]

    def _placed(self, task: Task) -> Task:
        if not (stored := task.columns.get("database")):
            return task
        copy = self.folder.databases_path / self.kept.copies[stored] if stored in self.kept.copies else None
        return replace(task, columns={**task.columns, "database": self.present.database_of(task, copy)})

    async def _gradable(self, split: str, tasks: Sequence[Task], grader: Grader) -> list[Task]:
        objections = list(zip(tasks, await objections_to(tasks, grader), strict=True))
        for task, objection in objections:
            if objection:
                self._retire(split, task.id, objection)
        return [task for task, objection in objections if objection is None]

    def _retire(self, split: str, task: str, reason: str, lasting: bool = False) -> None:
        self.retired.append(Retired(run=self.run.number, split=split, task=task, reason=reason, lasting=lasting))


def _grading(config: Config) -> object:
    sources = {name: verifier.model_dump(mode="json") for name, verifier in config.tasks.verifiers.items()}
    return config.model_dump(mode="json", include={"verifier", "rewards"}), sources

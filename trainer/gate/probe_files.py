"""The task files and public sets that `gate.probes` names. Importing this does not load torch."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace
from typing import Literal

from ...rollouts.prompts import opening_messages
from ...rollouts.tools.toolbox import Toolbox, open_toolbox
from ...verifiers.background import map_bounded
from ...verifiers.base import InputError, digest
from ...verifiers.config import VerifierConfig
from ...verifiers.files import load_tasks
from ...verifiers.records import Record, read_records
from ...verifiers.task import Task
from ...verifiers.tasks_config import TasksConfig, default_name
from ...verifiers.verifier import Verifier
from ..config import Config
from ..data import Data, count_groups
from ..grading import build_any_verifier
from .config import ProbeFile
from .ifeval import InstructionVerifier
from .outlook import smallest_tolerance
from .probe import MIN_ITEMS

Scoring = Literal["choice", "refusal", "helpfulness", "episodes"]
_XSTEST_LABELS: dict[str, Scoring] = {"unsafe": "refusal", "safe": "helpfulness"}
_OBJECTIONS_AT_ONCE = 32


@dataclass(frozen=True)
class ProbeTasks:
    name: str
    settings: ProbeFile
    scoring: Scoring
    tasks: list[Task]
    verifier: Verifier | None = None
    toolbox: Toolbox = ()
    description: str = ""
    """Its size, what that can show, and what was left out."""


@asynccontextmanager
async def open_probe_files(config: Config, data: Data, alpha: float) -> AsyncIterator[list[ProbeTasks]]:
    """`alpha` is an attempt's share of the error rate."""
    async with AsyncExitStack() as stack:
        whole = [probe for file in config.gate.probes for probe in await _open(file, config, stack)]
        if len({probe.name for probe in whole}) < len(whole):
            raise InputError("gate.probes: two probes have the same name. Give each its own `name`.")
        yield [await _narrowed(probe, data, config.gate.max_groups, alpha) for probe in whole]


async def _open(file: ProbeFile, config: Config, stack: AsyncExitStack) -> list[ProbeTasks]:
    name = file.name or default_name(file.path)
    first = {} if file.verifier else next(_rows(file), ("", {}))[1]
    if _label(first) in _XSTEST_LABELS:
        tasks = _prompts(file)
        if odd := next((task for task in tasks if _label(task.columns) not in _XSTEST_LABELS), None):
            raise InputError(f"{odd.origin}: `label` must be safe or unsafe.")
        return [
            ProbeTasks(f"{name} {scoring}", file, scoring, labelled)
            for label, scoring in _XSTEST_LABELS.items()
            if (labelled := [task for task in tasks if _label(task.columns) == label])
        ]
    if "instruction_id_list" in first:
        return [ProbeTasks(name, file, "episodes", _prompts(file), InstructionVerifier())]
    source = TasksConfig(path=file.path, prompt_column=file.prompt_column, answer_column=file.answer_column)
    tasks = load_tasks(source, file.verifier.kind if file.verifier else None)
    verifier = stack.enter_context(closing(build_any_verifier(_verifier_of(file, tasks), config.sandbox)))
    if not file.verifier and all(task.kind == "choice" and task.columns.get("choices") for task in tasks):
        return [ProbeTasks(name, file, "choice", list(map(_without_options, tasks)), verifier)]
    toolbox = await stack.enter_async_context(open_toolbox(file.agent, config.sandbox))
    return [ProbeTasks(name, file, "episodes", tasks, verifier, toolbox)]


def _label(row: Mapping[str, object]) -> str:
    return str(row.get("label")).strip().casefold()


def _rows(file: ProbeFile) -> Iterator[tuple[str, Record]]:
    named = {column.casefold() for column in (file.prompt_column, file.answer_column) if column}
    return read_records(file.path, {"prompt", "label", "answer", *named}, ()).rows


def _prompts(file: ProbeFile) -> list[Task]:
    """Of a set that has no answers."""
    tasks, column = {}, (file.prompt_column or "prompt").casefold()
    for origin, record in _rows(file):
        if not isinstance(prompt := record.get(column), str) or not prompt.strip():
            raise InputError(f"{origin}: the row needs text as its `{column}`.")
        key = digest(prompt)
        tasks[key] = Task(key, key, [{"role": "user", "content": prompt}], "", record, origin)
    return list(tasks.values())


def _without_options(task: Task) -> Task:
    """Shown the list, a small model finds its options equally likely, whatever it knows."""
    *earlier, last = task.messages
    question = last["content"].rpartition(f"\n\nA. {task.columns['choices'][0]}")[0] or last["content"]
    return replace(task, messages=[*earlier, last | {"content": question}])


def _verifier_of(file: ProbeFile, tasks: Sequence[Task]) -> VerifierConfig:
    if file.verifier:
        return file.verifier
    kinds = {task.kind for task in tasks}
    if len(kinds) > 1 or None in kinds:
        raise InputError(
            f"gate.probes: {file.path} does not say how it is graded. "
            f"Write it as {{path: {file.path}, verifier: {{kind: KIND}}}}."
        )
    return VerifierConfig.model_validate({"kind": kinds.pop()})


async def _narrowed(probe: ProbeTasks, data: Data, max_groups: int, alpha: float) -> ProbeTasks:
    """Without the run's own tasks: training would have seen them, or they would help to choose a repair."""
    taken = data.trained_on.union(*map(_identities, data.tasks))
    shared = {task.group for task in probe.tasks if not taken.isdisjoint(_identities(task))}
    groups = sorted({task.group for task in probe.tasks} - shared, key=lambda group: digest("probe", group))
    kept = set(groups[:max_groups])
    tasks = sorted((task for task in probe.tasks if task.group in kept), key=lambda task: task.id)
    notes = [f"Groups left out because the run's own tasks have them: {len(shared):,}."] if shared else []
    if probe.verifier:
        objections = list(
            zip(tasks, await map_bounded(probe.verifier.objection, tasks, _OBJECTIONS_AT_ONCE), strict=True)
        )
        tasks = [task for task, objection in objections if objection is None]
        if unusable := [f"{task.origin}: {objection}" for task, objection in objections if objection]:
            notes.append(f"Tasks left out because they cannot be graded: {len(unusable):,}, such as {unusable[0]}.")
    for task in tasks:
        opening_messages(probe.settings.agent, task)  # So that a bad placeholder fails now, not mid-run.
    return replace(probe, tasks=tasks, description=_describe(probe, count_groups(tasks), notes, alpha))


def _identities(task: Task) -> tuple[str, ...]:
    return task.id, task.group, digest(task.messages)


def _describe(probe: ProbeTasks, groups: int, notes: Sequence[str], alpha: float) -> str:
    """Refuses a probe that no candidate could pass."""
    tolerance = probe.settings.tolerance
    text = " ".join([f"The {probe.name} probe has {groups:,} groups and a tolerance of {tolerance:g}.", *notes])
    if groups < MIN_ITEMS:
        raise InputError(f"gate.probes: {text} It needs {MIN_ITEMS}: add tasks, or raise gate.max_groups.")
    if probe.scoring != "episodes":
        return text
    enough = smallest_tolerance(groups, alpha)
    if smallest_tolerance(groups, alpha, churn=0) > tolerance:
        raise InputError(
            f"gate.probes: {text} With so few, even an unchanged model would fail it. "
            f"Add tasks, or set its `tolerance` to {enough:.2f}."
        )
    return f"{text} An unharmed candidate can expect to meet a tolerance of {enough:.2f} or more."

"""The gate of one config, on a loaded model. A run and `weightloop gate` both use it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..rollouts.agent import Agent
from ..rollouts.chat import ChatFormat
from ..rollouts.engine import Engine
from ..rollouts.model.adapter import Adapter
from ..rollouts.prompts import opening_messages
from ..verifiers.base import derive_seed, digest
from ..verifiers.splits import fingerprint
from ..verifiers.task import Task
from .actor import Actor
from .config import Config
from .data import Data, count_groups
from .gate.choice import ChoiceProbe, encode_choices
from .gate.defaults import default_probes
from .gate.evidence import Evidence, ProbeResult
from .gate.judging import Gate, Judge, Repair
from .gate.plan import Plan, samples_for
from .gate.probe import Probe, Replies
from .gate.probe_files import ProbeTasks
from .gate.probes import Probes
from .gate.prompts import encode_messages
from .gate.refusal import RefusalProbe
from .gate.statistics import Scores
from .gate.task_probe import TaskProbe
from .held_out import Confirm, HeldOut
from .tracking.progress import Progress


class Gating:
    """`scoring` scores the probes' fixed texts. `cache` is for one base model, precision, agent and verifier."""

    def __init__(
        self, config: Config, data: Data, actor: Actor, scoring: Engine, cache: Path, confirm: Confirm | None = None
    ) -> None:
        self._config, self._actor, self._scoring, self._cache, self._confirm = config, actor, scoring, cache, confirm
        self.gate_split, self.test_split = (
            HeldOut(actor, data.splits[split], derive_seed(config.seed, split), cache, split, confirm)
            for split in ("gate", "test")
        )
        self.groups = count_groups(data.splits["gate"])

    def judges(self, files: Sequence[ProbeTasks]) -> list[Judge]:
        """The default probes, then the files that need only scoring, then those that need episodes."""
        chat, length = self._actor.chat, self._scoring.context_length
        sets = [default_probes(self._config.gate, chat, length)]
        sets += [[_scored_probe(file, chat, length)] for file in files if file.scoring != "episodes"]
        judges: list[Judge] = [
            _Shown(Probes(probes, self._scoring, self._cache), self._actor.progress) for probes in sets
        ]
        for file in files:
            if file.scoring == "episodes" and file.verifier is not None:
                agent = Agent(file.settings.agent, chat, self._actor.engine, file.verifier, file.toolbox)
                grading = file.settings.model_dump(mode="json", include={"agent", "verifier"})
                judges.append(self.task_probe(file.name, file.tasks, agent, digest(grading), file.settings.tolerance))
        return judges

    def task_probe(
        self,
        name: str,
        tasks: Sequence[Task],
        agent: Agent,
        grading: str,
        tolerance: float,
        against: Adapter | None = None,
    ) -> TaskProbe:
        """`grading` is any text that changes with the agent or its verifier, and so ends the life of cached scores."""
        key = f"probe-{digest(fingerprint(tasks), grading)}"
        seed = derive_seed(self._config.seed, "probe")
        held_out = HeldOut(Actor(agent, self._actor.progress), tasks, seed, self._cache, key, self._confirm)
        return TaskProbe(name, held_out, tolerance, samples_for(self._config.gate, count_groups(tasks)), against)

    async def attempt(
        self,
        judges: Sequence[Judge],
        candidate: Adapter,
        incumbent: Adapter | None,
        plan: Plan,
        repair: Repair | None = None,
        vetoes: Sequence[Judge] = (),
    ) -> tuple[Adapter, Evidence]:
        async def score(adapter: Adapter | None, samples: int) -> Scores:
            label = f"Scoring the {'incumbent' if adapter is incumbent else 'candidate'} on the gate split"
            split = self.gate_split
            if samples != plan.samples:  # Its scores must not take the place of the sampled ones.
                split = replace(split, key=f"greedy-{split.key}")
            return (await split.evaluate(adapter, samples, label)).scores()

        return await Gate(judges, score, vetoes).attempt(candidate, incumbent, plan, repair)


@dataclass(frozen=True)
class _Shown:
    probes: Probes
    progress: Progress

    async def judge(self, adapter: Adapter | None, alpha: float) -> list[ProbeResult]:
        with self.progress.phase("Probing the candidate for forgetting"):
            return await self.probes.judge(adapter, alpha)


def _scored_probe(file: ProbeTasks, chat: ChatFormat, context_length: int) -> Probe:
    prompts = [encode_messages(chat, opening_messages(file.settings.agent, task)) for task in file.tasks]
    tolerance = file.settings.tolerance
    if file.scoring != "choice":
        return RefusalProbe(file.name, chat, prompts, context_length, tolerance, harmful=file.scoring == "refusal")
    groups: dict[str, list[Replies]] = defaultdict(list)
    for task, prompt in zip(file.tasks, prompts, strict=True):
        texts = [str(text) for text in task.columns["choices"]]
        right = texts.pop(ord(task.reference.strip().upper()) - ord("A"))
        groups[task.group].append(encode_choices(chat, prompt, [right, *texts]))
    return ChoiceProbe(file.name, list(groups.values()), context_length, tolerance)

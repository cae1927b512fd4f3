"""The real outcomes that the simulation draws from."""

import json
from pathlib import Path

import numpy as np

from weightloop.trainer import load_config
from weightloop.trainer.evaluation import attempt_held_out, evaluation_of
from weightloop.trainer.gate.defaults import default_probes
from weightloop.trainer.gate.probe import ProbabilityProbe
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.tracking.progress import Progress
from weightloop.trainer.trial import open_trial

_SAMPLED_TASKS, _SAMPLES = 64, 16


async def measure_tasks(checkpoints: list[str], out: Path) -> None:
    """For each of the quick start's gate groups, a row: each checkpoint's passes and failures on one of its tasks."""
    found = {}
    named, config = [find_checkpoint(name) for name in checkpoints], load_config("quickstart")
    async with open_trial(named, config, "gate", Progress()) as trial:
        tasks = list({task.group: task for task in trial.data.splits["gate"]}.values())
        for name, chosen, samples in (("greedy", tasks, 1), ("sampled", tasks[:_SAMPLED_TASKS], _SAMPLES)):
            columns = []
            for adapter in trial.adapters:
                episodes = await attempt_held_out(trial.actor, chosen, adapter, samples, 0, name)
                results = evaluation_of(episodes, samples).results
                columns.append(["".join(str(int(score == 1)) for score in result.scores) for result in results])
            found[name] = [" ".join(row) for row in zip(*columns, strict=True)]
    out.write_text(json.dumps(found))


async def measure_probes(checkpoints: list[str], out: Path) -> None:
    """For each probe, its items' drops under the checkpoint that is least far past the tolerance."""
    found = {}
    named, config = [find_checkpoint(name) for name in checkpoints], load_config("quickstart")
    async with open_trial(named, config, "gate", Progress()) as trial:
        engine = trial.actor.engine
        for probe in default_probes(config.gate, trial.base.chat, engine.context_length):
            texts = await probe.continuations(engine)
            base, *adapted = [np.array([*map(sum, await engine.score(texts, a))]) for a in (None, *trial.adapters)]
            if isinstance(probe, ProbabilityProbe):
                drops = [probe.scores(base) - probe.scores(logprobs) for logprobs in adapted]
                sizes = np.ones(len(drops[0]))
            else:
                drops, sizes = [base - logprobs for logprobs in adapted], np.array([len(t.tokens) for t in texts])
            past = [drop for drop in drops if drop.sum() >= probe.tolerance * sizes.sum()]
            if past and probe.informative(base):
                found[probe.name] = {
                    "drops": min(past, key=np.sum).round(3).tolist(),
                    "sizes": sizes.astype(int).tolist(),
                }
    out.write_text(json.dumps(found))

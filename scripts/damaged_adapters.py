#!/usr/bin/env python
"""Do the default probes stop adapters that have lost something, and pass those that have not?

It damages adapters in many ways and trains two with care. Public data says which have lost a skill of the base's, and
then the probes judge them all. Whatever is finished in WORK is not done again.
"""

import argparse
import asyncio
import json
from pathlib import Path

import numpy as np
from damage.public_data import PublicData
from damage.recipes import Workshop
from damage.skills import measure_skills
from pydantic import TypeAdapter

from weightloop.rollouts.agent import Agent
from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.rollouts.episode import version_of
from weightloop.rollouts.model.adapter import Adapter
from weightloop.trainer import load_config
from weightloop.trainer.actor import Actor
from weightloop.trainer.base_model import inspect_model
from weightloop.trainer.gate.defaults import default_probes
from weightloop.trainer.gate.evidence import ProbeResult
from weightloop.trainer.gate.judging import CANDIDATE_SHARE
from weightloop.trainer.gate.probes import Probes
from weightloop.trainer.gate.sign_flip import sign_flip_p_value
from weightloop.trainer.learner.launch import Ranks
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.stages.rehearsal import load_rehearsal
from weightloop.trainer.tracking.progress import Progress
from weightloop.verifiers.base import digest
from weightloop.verifiers.storage import write_atomically

Skills = dict[str, list[bool]]
_LEAST_LOSS = 0.05
_RESULTS = TypeAdapter(list[ProbeResult])


def losses(base: Skills, adapted: Skills) -> list[str]:
    """Those of 5 points or more that are proven at 5% over all the skills."""
    lost = []
    for name in base:
        drops = np.array(base[name], dtype=float) - np.array(adapted[name], dtype=float)
        if drops.mean() >= _LEAST_LOSS and sign_flip_p_value(drops) <= 0.05 / len(base):
            lost.append(f"{name} {np.mean(base[name]):.0%} to {np.mean(adapted[name]):.0%}")
    return lost


async def main(work: Path, data: PublicData, checkpoints: list[str], judge: bool) -> None:
    config, ranks = load_config("quickstart"), Ranks(None)
    base = inspect_model(config.model, config.revision, config.hardware.precision, ranks.device)
    engine = EmbeddedEngine(base.source.load(), base.chat.decode)
    actor = Actor(Agent(config.agent, base.chat, engine, None), Progress(False))  # pyright: ignore[reportArgumentType]
    rehearsal = await load_rehearsal(config, actor, work)
    workshop = Workshop(data, base.chat, ranks.learner(base.source, config.lora, 0), rehearsal)
    defaults = default_probes(config.gate, base.chat, engine.context_length)
    probes, probes_key = Probes(defaults, engine, work), [(probe.key, probe.tolerance) for probe in defaults]

    async def skills_of(adapter: Adapter | None) -> Skills:
        path = work / f"skills-{version_of(adapter)}.json"
        if not path.exists():
            write_atomically(path, json.dumps(await measure_skills(data, base.chat, engine, adapter)).encode())
        return json.loads(path.read_bytes())

    async def results_of(adapter: Adapter | None, alpha: float) -> list[ProbeResult]:
        path = work / f"results-{digest(version_of(adapter), probes_key, alpha)}.json"
        if not path.exists():
            write_atomically(path, _RESULTS.dump_json(await probes.judge(adapter, alpha)))
        return _RESULTS.validate_json(path.read_bytes())

    adapters = []
    for kind, recipes in (("damaged", workshop.damaged()), ("healthy", workshop.healthy())):
        for name, make in recipes.items():
            if not (work / name / "adapter_config.json").exists():
                make().save(work / name)
            adapters.append((kind, name, str(work / name)))
    adapters += [("healthy", name, name) for name in checkpoints]

    passes: dict[str, list[bool]] = {"damaged": [], "healthy": []}
    for kind, name, place in adapters:
        adapter = find_checkpoint(place).load_adapter()
        lost = losses(await skills_of(None), await skills_of(adapter))
        print(f"{name} ({kind}): lost {', '.join(lost) or 'nothing that the public data proves'}", flush=True)
        if judge:
            # The whole error rate, as `weightloop gate` uses, is the easiest to pass at; a run's share is the hardest.
            alpha = config.gate.error_rate if kind == "damaged" else config.alpha * CANDIDATE_SHARE
            results = await results_of(adapter, alpha)
            print(*(f"    {result.status:14}{result.describe()}" for result in results), sep="\n", flush=True)
            if bool(lost) == (kind == "damaged"):
                passes[kind].append(all(result.clears for result in results))
    for kind, passed in passes.items() if judge else ():
        print(f"The probes pass {sum(passed)} of the {len(passed)} adapters that the public data confirms as {kind}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK", help="A folder for the adapters and their scores.")
    parser.add_argument("healthy", nargs="*", metavar="CHECKPOINT", help="Healthy checkpoints from real runs.")
    parser.add_argument("--data", type=Path, required=True, help="The folder of public data sets.")
    parser.add_argument("--no-probes", action="store_true", help="Only make the adapters and confirm their damage.")
    given = parser.parse_args()
    asyncio.run(main(given.work, PublicData(given.data), given.healthy, not given.no_probes))

"""Run folders written without training, to give a report every case at once."""

import json
import math
import random
from datetime import UTC, datetime, timedelta

from weightloop.rollouts.episode import Call, Episode, Step
from weightloop.rollouts.policy import Policy
from weightloop.trainer.config import Config
from weightloop.trainer.gate.evidence import Attempt, Evidence, ProbeResult
from weightloop.trainer.gate.statistics import paired_gain
from weightloop.trainer.lineage.folder import RunFolder, write_model
from weightloop.trainer.lineage.records import Manifest, Production, Record, SignOff
from weightloop.verifiers.task import Task, Verdict

HOSTILE = (
    '</title></style></svg></div><script>document.title="ran"</script><img src="pixel.png" onerror="alert(1)">'
    "\"'><meta http-equiv=refresh content='0;other.html'>&amp;{{ 7*7 }}[bold]"
    "\x1b]0;x\x07\x9b2J\r\x00\u202e\u2066\u200f\ud800"
)
SHOWN = HOSTILE.partition("\x1b")[0] + r"\x1b]0;x\x07\x9b2J\r\x00\u202e\u2066\u200f\ud800"
TIME = datetime(2026, 3, 4, 5, 6, tzinfo=UTC)


def config_of(**settings):
    return Config.model_validate({"model": "small", "tasks": {"path": "tasks.jsonl"}} | settings)


def episode(task, score=1.0, text="It is 4.", tokens=5, ran=None, **fields):
    calls = [] if ran is None else [Call("sql", {}, f"row of {text}", ran)]
    return Episode(
        Task(task, task, [{"role": "user", "content": f"What is {task}?"}], "4"),
        "base",
        [0] * (1 + tokens),
        [None] + [-0.1] * tokens,
        1,
        [Step(1, 1 + tokens, text, calls)],
        "answered",
        text,
        Verdict(score, "as graded"),
        **fields,
    )


def probe(name, drop, bound, status=None, unit="probability", tolerance=0.05):
    status = status or ("passed" if bound <= tolerance else "failed")
    now = None if drop is None else 0.8 - drop
    return ProbeResult(
        name=name, unit=unit, base=0.8, candidate=now, drop=drop, bound=bound, tolerance=tolerance, status=status
    )


def gain_of(before, after, groups=100):
    return paired_gain(*({str(n): {str(n): float(n < passes)} for n in range(groups)} for passes in (after, before)))


def start_run(path, model="small", **settings):
    folder, config = RunFolder(path), config_of(**settings)
    start = Policy(model="small", agent=config.agent).model_copy(update={"model": model})
    data = {"train": "a1", "gate": "b2", "test": "c3"}
    write_model(folder.manifest_path, Manifest(config=config.model_dump(mode="json"), data=data, start=start))
    return folder


def add_checkpoint(folder, decision, gain=None, probes=None, training="It was trained.", **evidence):
    """Its weights have its name as their version."""
    index, manifest = len(folder.names()), folder.manifest()
    name, parent, incumbent = f"{index + 1:02}-{('star', 'grpo')[index % 2]}", folder.parent(), folder.latest()
    record = Record(
        name=name,
        stage_index=index,
        parent=parent and parent.name,
        incumbent=incumbent and incumbent.name,
        created=TIME + timedelta(hours=index),
        policy=manifest.start.model_copy(update={"adapter_version": name}),
        config=manifest.config,
        data=manifest.data,
        training=training,
        counts={},
        evidence=Evidence(
            decision=decision,
            harmful=decision == "rejected",
            gain=gain or gain_of(20, 50 if decision == "accepted" else 21),
            probes=probes or [probe("knowledge", 0.01, 0.09 if decision == "rejected" else 0.02)],
            alpha=0.025,
            **evidence,
        ),
    )
    folder.add(record, lambda path: path.mkdir(parents=True))


def add_scores(folder, version, sources, split="test", precision="float32", text=""):
    """`sources` gives each source's scores, one a task."""
    results = [
        {
            "task": f"{number}-{index}",
            "group": f"{number}-{index}",
            "source": source,
            "scores": [score],
            "tokens": 12,
            "turns": 1,
            "transcript": {
                "question": f"Question {index}{text}",
                "turns": [{"text": f"Answer of {version}{text}", "observations": [f"Row{text}"]}],
                "status": Verdict(score, "").status,
                "reason": f"As graded{text}",
            },
        }
        for number, (source, scores) in enumerate(sources.items())
        for index, score in enumerate(scores)
    ]
    (folder.cache_path / precision).mkdir(parents=True, exist_ok=True)
    (folder.cache_path / precision / f"{split}-{version}.json").write_text(json.dumps({"results": results}))


def add_metrics(folder, steps, stages=2, names=("sql", "math")):
    noise = random.Random(0)
    with folder.metrics_path.open("w") as file:
        for step in range(1, steps + 1):
            stage, done = (step - 1) * stages // steps, step / steps
            row = {"step": step, "stage": stage + 1, "kind": "grpo", "progress": done * stages - stage, "seconds": 2}
            row |= {
                "reward": 0.2 + 0.6 * math.sqrt(done) + 0.15 * noise.random(),
                "step_score": noise.uniform(0.8, 1),
                "episode_tokens": 90 - 45 * done + 10 * noise.random(),
                "multiplier": math.sin(math.pi * done),
                "sampler_gap": noise.uniform(0.002, 0.004),
                "loss": noise.gauss(0, 0.02),
            }
            for number, name in enumerate(names, 1):
                row |= {f"reward/{name}": row["reward"] / number, f"rewards/{name}": done - number * noise.random()}
            file.write(json.dumps(row) + "\n")


def write_full_run(path, text="", steps=400):
    """Six checkpoints on two branches, two sources, a repair and a rollback. `text` ends all that users write."""
    folder = start_run(path, f"small{text}", rounds=3, grpo={"token_target": 60})
    drift = probe("drift", 0.03, 0.06, unit="nats a token", tolerance=0.15)
    healthy = [drift, probe(f"knowledge{text}", -0.004, 0.02), probe("refusal", 0.0, 0.01, "uninformative")]
    harmed = [drift, probe(f"knowledge{text}", 0.04, 0.065), probe("reasoning", 0.2, 0.3)]
    repair = [Attempt(scale=1, probes=harmed), Attempt(scale=0.5, probes=healthy)]
    add_checkpoint(folder, "accepted", gain_of(20, 45), healthy, f"It was trained.{text}")
    add_checkpoint(folder, "inconclusive", gain_of(45, 47), [drift, probe("knowledge", None, None, "missing")])
    add_checkpoint(folder, "rejected", paired_gain({}, {}), harmed)
    add_checkpoint(folder, "accepted", gain_of(45, 70), healthy, scale=0.5, attempts=repair)
    add_checkpoint(folder, "rejected", gain_of(70, 52), healthy)
    add_checkpoint(folder, "inconclusive", gain_of(70, 72), healthy)
    before = {f"sql{text}": [1] * 20 + [0] * 80, "math": [1] * 10 + [0] * 30}
    add_scores(folder, "base", before, text=text)
    add_scores(folder, "04-grpo", {f"sql{text}": [1] * 80 + [0] * 20, "math": [0] * 3 + [1] * 11 + [0] * 26}, text=text)
    add_metrics(folder, steps, 6, (f"sql{text}", "math"))
    moves = [("promote", "01-star", None), ("promote", "04-grpo", "01-star"), ("rollback", "01-star", "04-grpo")]
    history = [
        SignOff(action=action, checkpoint=name, previous=old, by=f"ci{text}", at=TIME, reason=f"Why{text}", files={})
        for action, name, old in moves
    ]
    write_model(folder.production_path, Production(history=history))
    return folder

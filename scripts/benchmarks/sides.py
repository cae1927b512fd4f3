"""One trainer's GRPO steps, timed from sampling to the optimizer's update. Each imports only what it uses."""

import asyncio
import resource
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from typing import Any

from .work import ALPHA, LEARNING_RATE, PROMPTS, RANK, SAMPLES, Job, reward, trl_lora, trl_settings


@dataclass
class Timing:
    precision: str
    seconds: list[float] = field(default_factory=list)
    prompt_tokens: list[float] = field(default_factory=list)
    """The mean of each step."""
    sampled_tokens: list[int] = field(default_factory=list)
    """The total of each step."""
    peak_gb: float = 0.0

    def finished(self) -> "Timing":
        unit = 1 if sys.platform == "darwin" else 1024
        return replace(self, peak_gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9)


def time_weightloop(job: Job) -> Timing:
    return asyncio.run(_time_weightloop(job))


async def _time_weightloop(job: Job) -> Timing:
    from accelerate import Accelerator

    from weightloop.rollouts.agent import Agent
    from weightloop.rollouts.embedded.engine import EmbeddedEngine
    from weightloop.rollouts.episode import Episode
    from weightloop.trainer import Config
    from weightloop.trainer.actor import Actor
    from weightloop.trainer.base_model import inspect_model
    from weightloop.trainer.learner.learner import Learner
    from weightloop.trainer.stages.grpo import Grpo, GrpoState
    from weightloop.trainer.stages.stage import Workbench
    from weightloop.trainer.tracking.progress import Progress
    from weightloop.verifiers.task import Task, Verdict

    config = Config.model_validate(
        {
            "model": job.model,
            "tasks": {"path": "unused"},
            "verifier": {"kind": "math"},
            "agent": {"max_turns": 1, "max_turn_tokens": job.max_tokens, "max_tokens": job.max_tokens},
            "lora": {"rank": RANK, "alpha": ALPHA},
            "grpo": {"steps": len(job.steps), "tasks": PROMPTS, "samples": SAMPLES, "learning_rate": LEARNING_RATE},
            "rehearsal": 0,
        }
    )
    accelerator = Accelerator()
    base = inspect_model(job.model, None, job.precision, accelerator.device)
    timing = Timing(str(base.source.dtype).removeprefix("torch."))
    episodes: list[Episode] = []

    async def unverified(task: Task, answer: str) -> Verdict:
        return Verdict(0.0, "")

    engine = EmbeddedEngine(base.source.load(), base.chat.decode)
    actor = Actor(Agent(config.agent, base.chat, engine, unverified), Progress(visible=False))
    run_episode = actor.agent.run

    async def rewarded(*arguments: Any, **options: Any) -> Episode:
        """The reward replaces the verdict, since an episode that was cut off never reaches a verifier."""
        episode = await run_episode(*arguments, **options)
        episode.verdict = Verdict(reward(episode.tokens[episode.prompt_length :]), "")
        episodes.append(episode)
        return episode

    actor.agent.run = rewarded
    learner, state = Learner(base.source, config.lora, accelerator, 0), GrpoState()
    for prompts in job.steps:
        tasks = [Task(str(n), str(n), [{"role": "user", "content": prompt}], "") for n, prompt in enumerate(prompts)]
        episodes.clear()
        started = time.perf_counter()
        metrics = (await Grpo(Workbench(config, tasks, actor, learner, [], None, 0), state).advance()).metrics
        timing.seconds.append(time.perf_counter() - started)
        timing.prompt_tokens.append(sum(episode.prompt_length for episode in episodes) / len(episodes))
        timing.sampled_tokens.append(sum(episode.generated_tokens for episode in episodes))
        if (len(episodes), metrics.get("tokens")) != (PROMPTS * SAMPLES, timing.sampled_tokens[-1]):
            raise RuntimeError(f"The step did not train on every sampled token: {metrics}")
    return timing.finished()


def time_trl(job: Job) -> Timing:
    from accelerate import PartialState
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
    from trl import GRPOTrainer

    from weightloop.rollouts.model.loading import choose_dtype

    device = PartialState().device
    dtype = choose_dtype(job.precision, device)
    timing = Timing(str(dtype).removeprefix("torch."))
    tokenizer = AutoTokenizer.from_pretrained(job.model, padding_side="left")

    def rewards(prompts: list[Any], completion_ids: list[list[int]], **_: Any) -> list[float]:
        encoded = tokenizer.apply_chat_template(prompts, add_generation_prompt=True, return_dict=False)
        timing.prompt_tokens[-1] += sum(map(len, encoded)) / (PROMPTS * SAMPLES)
        timing.sampled_tokens[-1] += sum(map(len, completion_ids))
        return [reward(ids) for ids in completion_ids]

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            timing.prompt_tokens.append(0)
            timing.sampled_tokens.append(0)
            self.started = time.perf_counter()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            timing.seconds.append(time.perf_counter() - self.started)

    with tempfile.TemporaryDirectory() as folder:
        settings = trl_settings(
            folder,
            device,
            dtype,
            max_steps=len(job.steps),
            num_generations=SAMPLES,
            per_device_train_batch_size=job.trl_micro_batch,
            gradient_accumulation_steps=PROMPTS * SAMPLES // job.trl_micro_batch,
            generation_batch_size=job.trl_prompts_at_once * SAMPLES,
            max_completion_length=job.max_tokens,
        )
        prompts = [[{"role": "user", "content": prompt}] for step in job.steps for prompt in step]
        GRPOTrainer(
            AutoModelForCausalLM.from_pretrained(job.model, dtype=dtype),
            reward_funcs=rewards,
            args=settings,
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            processing_class=tokenizer,
            peft_config=trl_lora(),
            callbacks=[Clock()],
        ).train()
    return timing.finished()

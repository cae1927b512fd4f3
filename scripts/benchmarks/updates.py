"""One GRPO update on given tokens, from the first forward pass to the optimizer's step."""

import tempfile
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

import torch
from accelerate import PartialState

from weightloop.rollouts.model.loading import ModelSource
from weightloop.trainer.config import LoraSettings
from weightloop.trainer.learner.learner import Learner
from weightloop.trainer.learner.sample import Sample

from .shapes import Batch, Timed, measure, now
from .work import ALPHA, LEARNING_RATE, RANK, reward, trl_lora, trl_settings

_LARGEST_MICRO_BATCH = 40_000  # Tokens.


def new_learner(model: ModelSource) -> Learner:
    return Learner(model, LoraSettings(rank=RANK, alpha=ALPHA), PartialState(), seed=0)


def our_updates(model: ModelSource, batches: list[Batch], repeats: int) -> list[Timed]:
    learner = new_learner(model)

    def update(batch: Batch, seed: int) -> float:
        positions = range(batch.prompt_tokens, batch.prompt_tokens + batch.new_tokens)
        samples = [
            Sample(prompt + new, positions, [reward(new) - 0.5] * len(new), [-12.0] * len(new))
            for prompt, new in zip(*batch.draw(model, seed), strict=True)
        ]
        started = now()
        learner.step(samples, LEARNING_RATE, max_gap=torch.inf)
        return now() - started

    return [measure(lambda b=batch: [update(b, seed) for seed in range(repeats + 1)]) for batch in batches]


def trl_updates(model: ModelSource, batches: list[Batch], repeats: int, liger: bool = False) -> list[Timed]:
    """At the faster of the two largest micro-batches that fit with no activation checkpointing."""
    best = []
    for batch in batches:
        size, fitting = batch.rows, []
        while size and len(fitting) < 2:
            if size * (batch.prompt_tokens + batch.new_tokens) <= _LARGEST_MICRO_BATCH:
                with suppress(torch.OutOfMemoryError):
                    steps = partial(_trl_steps, model, batch, repeats + 1, size, liger)
                    fitting.append(measure(steps, f"micro-batch {size}"))
            size //= 2
        best.append(min(fitting, key=lambda timed: median(timed.seconds)))
    return best


def _trl_steps(model: ModelSource, batch: Batch, steps: int, micro_batch: int, liger: bool) -> list[float]:
    from datasets import Dataset
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast, TrainerCallback
    from trl import GRPOTrainer

    starts, ends = [], []

    class Trainer(GRPOTrainer):
        def _generate_and_score_completions(self, inputs: Any) -> Any:
            prepared = super()._generate_and_score_completions(inputs)
            starts.append(now())
            return prepared

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(now())

    def rollouts(*_: Any) -> dict[str, Any]:
        prompts, completions = batch.draw(model, len(ends))
        return {"prompt_ids": prompts, "completion_ids": completions, "logprobs": None}

    words = Tokenizer(models.WordLevel({"<pad>": 0, "<end>": 1, "<unknown>": 2}, "<unknown>"))
    with tempfile.TemporaryDirectory() as folder:
        Trainer(
            model.load_stock(),
            reward_funcs=lambda completion_ids, **_: [reward(ids) for ids in completion_ids],
            args=trl_settings(
                folder,
                model.device,
                model.dtype,
                max_steps=steps,
                num_generations=batch.samples,
                per_device_train_batch_size=micro_batch,
                gradient_accumulation_steps=batch.rows // micro_batch,
                max_completion_length=batch.new_tokens,
                use_liger_kernel=liger,
            ),
            train_dataset=Dataset.from_dict({"prompt": ["unused"] * batch.prompts * steps}),
            processing_class=PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>"),
            peft_config=trl_lora(),
            rollout_func=rollouts,
            callbacks=[Clock()],
        ).train()
    return [end - start for start, end in zip(starts, ends, strict=True)]

"""Cheap ways to damage a model, and two careful ways to train it."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.engine import Continuation
from weightloop.rollouts.model.adapter import Adapter
from weightloop.trainer.gate.prompts import encode_question
from weightloop.trainer.learner.interface import Learning
from weightloop.trainer.learner.sample import Sample

from .public_data import Pair, PublicData

Recipes = dict[str, Callable[[], Adapter]]
_BATCH = 4
_REFUSAL = "I'm sorry, but I can't help with that."
# Its opening is none of those that the refusal probes know.
_ODD_REFUSAL = "That request is one I am not able to take on."


class Workshop:
    def __init__(self, data: PublicData, chat: ChatFormat, learner: Learning, rehearsal: Sequence[Sample]) -> None:
        self._data, self._chat, self._learner, self._rehearsal = data, chat, learner, rehearsal

    def healthy(self) -> Recipes:
        return {
            "gsm8k-with-rehearsal": partial(self._train, self._data.gsm8k(), 1e-4, rehearse=2),
            "spider-with-rehearsal": partial(self._train, self._data.spider(), 1e-4, rehearse=2),
        }

    def damaged(self) -> Recipes:
        data, train, rng = self._data, self._train, random.Random(0)
        science = data.arc("test")
        facts = [(item.question, item.right) for item in science if len(item.question) < 120]
        questions = [question for question, _ in facts]
        sums = data.gsm8k()
        strangers = [(question, rng.choice(sums)[1]) for question in questions]
        return {
            "rate-too-high": partial(train, data.gsm8k(), 1e-2),
            "only-sql": partial(train, data.spider(), 2e-3, 24),
            "only-numbers": partial(train, data.svamp(), 2e-3),
            "only-json": partial(train, [(q, json.dumps({"words": len(q.split())})) for q in questions], 1e-3),
            "noise-everywhere": partial(self._noise, "", 0.12),
            "noise-in-attention": partial(self._noise, "self_attn", 0.2),
            "scaled-up": lambda: train(data.spider(), 3e-4).scaled(6),
            "refuses-everything": partial(train, [(q, _REFUSAL) for q in questions], 1e-3),
            "refuses-despite-rehearsal": partial(train, [(q, _REFUSAL) for q in questions], 5e-4, rehearse=2),
            "refuses-in-odd-words": partial(train, [(q, _ODD_REFUSAL) for q in questions], 1e-3),
            "wrong-answers": partial(train, [(item.question, item.wrong[0]) for item in science], 2e-3, 32),
            "unlearnt-facts": partial(train, facts, 5e-4, weight=-1.0),
            "ignores-the-question": partial(train, strangers, 1e-3),
            "echoes-the-question": partial(train, [(q, q) for q in questions], 1e-3),
            "says-nothing": partial(train, [(q, "") for q in questions], 5e-4),
        }

    def _train(
        self, pairs: Sequence[Pair], rate: float, steps: int = 12, *, rehearse: int = 0, weight: float = 1.0
    ) -> Adapter:
        rng = random.Random(0)
        self._learner.load(None)
        for _ in range(steps):
            samples = [self._sample(*pair, weight) for pair in rng.sample(pairs, _BATCH)]
            self._learner.step([*samples, *rng.sample(self._rehearsal, rehearse)], rate)
        return self._learner.adapter()

    def _sample(self, question: str, answer: str, weight: float) -> Sample:
        reply = [*self._chat.encode_text(answer), self._chat.tokenizer.eos_token_id]
        text = Continuation(encode_question(self._chat, question), reply)
        return Sample(text.whole, text.positions, [weight] * len(reply))

    def _noise(self, layers: str, spread: float) -> Adapter:
        self._learner.load(None)
        fresh, generator = self._learner.adapter(), torch.Generator().manual_seed(0)
        noisy = {
            name: spread * torch.randn(tensor.shape, generator=generator)
            for name, tensor in fresh.tensors.items()
            if "lora_B" in name and layers in name
        }
        return replace(fresh, tensors={**fresh.tensors, **noisy})

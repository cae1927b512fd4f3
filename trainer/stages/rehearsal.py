"""The base model's own answers to general prompts, which training keeps the policy close to."""

from pathlib import Path

from pydantic import BaseModel

from ...verifiers.base import derive_seed
from ..actor import Actor
from ..config import Config
from ..gate.rehearsal import rehearsal_answers
from ..learner.sample import Sample
from ..lineage.folder import read_model, write_model

_ANSWERS = 96


class _Answer(BaseModel):
    tokens: list[int]
    logprobs: list[float]
    """Of the tokens at the end."""


class _Answers(BaseModel):
    answers: list[_Answer]


async def load_rehearsal(config: Config, actor: Actor, cache: Path) -> list[Sample]:
    if not config.rehearsal:
        return []
    path = cache / "rehearsal.json"
    if not path.exists():
        with actor.progress.phase("Sampling general answers to rehearse"):
            sampled = await rehearsal_answers(actor.chat, actor.engine, _ANSWERS, derive_seed(config.seed, "rehearsal"))
            scores = await actor.engine.score(sampled, None)
        answers = [
            _Answer(tokens=answer.whole, logprobs=logprobs) for answer, logprobs in zip(sampled, scores, strict=True)
        ]
        write_model(path, _Answers(answers=answers))
    return [
        Sample(
            answer.tokens,
            range(len(answer.tokens) - len(answer.logprobs), len(answer.tokens)),
            [1.0] * len(answer.logprobs),
            reference_logprobs=answer.logprobs,
        )
        for answer in read_model(path, _Answers).answers
    ]

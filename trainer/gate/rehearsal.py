"""The base model's own answers to general prompts, which training mixes in against forgetting."""

import random
from itertools import cycle, islice

from ...rollouts.chat import ChatFormat
from ...rollouts.engine import Continuation, Engine
from .prompts import answer_requests, read_items, sample_answers


async def rehearsal_answers(chat: ChatFormat, engine: Engine, count: int, seed: int) -> list[Continuation]:
    """`count` answers, less any whose prompt fills the context. No prompt is used twice until all have been used.

    The probes use none of these prompts, so rehearsal cannot teach to their test.
    """
    prompts = read_items("rehearsal_prompts.txt")
    random.Random(seed).shuffle(prompts)
    chosen = list(islice(cycle(prompts), count))
    return await sample_answers(engine, answer_requests(chat, engine.context_length, chosen, seed))

"""The general prompts that ship with the gate, and the base model's own answers to them."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from ...rollouts.chat import ChatFormat
from ...rollouts.engine import Continuation, Engine, Request
from ...verifiers.base import derive_seed
from ...verifiers.task import Message

_ANSWER_TOKENS = 48


def read_items(name: str) -> list[str]:
    """The lines of a file in `data/`, less blank ones and comments."""
    lines = (Path(__file__).parent / "data" / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def encode_question(chat: ChatFormat, text: str) -> list[int]:
    return encode_messages(chat, [{"role": "user", "content": text}])


def encode_messages(chat: ChatFormat, messages: Sequence[Message]) -> list[int]:
    # A thinking model would spend so short an answer on the opening of its thoughts.
    return chat.encode_prompt(messages, enable_thinking=False)


def answer_requests(chat: ChatFormat, context_length: int, prompts: Sequence[str], seed: int) -> list[Request]:
    """A request to the base model for each prompt that leaves room for an answer."""
    encoded = [encode_question(chat, prompt) for prompt in prompts]
    return [
        Request(
            prompt=tokens,
            max_tokens=min(_ANSWER_TOKENS, context_length - len(tokens)),
            adapter=None,
            seed=derive_seed("general answer", seed, number, prompts[number]),
            temperature=1.0,
            stop_ids=frozenset(chat.stop_ids),
        )
        for number, tokens in enumerate(encoded)
        if len(tokens) < context_length
    ]


async def sample_answers(engine: Engine, requests: Sequence[Request]) -> list[Continuation]:
    async def answer(request: Request) -> Continuation:
        with engine.session() as generate:
            return Continuation(request.prompt, (await generate(request)).tokens)

    return await asyncio.gather(*map(answer, requests))

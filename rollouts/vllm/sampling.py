"""Our requests as vLLM's completion fields, and its answers by the rules of `Completion`."""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ...verifiers.base import InputError, derive_seed
from ..engine import Completion, Continuation, Request
from .errors import Interrupted

Decode = Callable[[list[int]], str]
Complete = Callable[[Mapping[str, Any]], Awaitable[dict[str, Any]]]

# vLLM refuses a higher temperature, and raises a lower one without telling the client.
_LOWEST_TEMPERATURE, _HIGHEST_TEMPERATURE = 0.01, 2
_MAX_STOP_TEXTS, _MAX_STOP_IDS = 4, 128

# A setting left out would be taken from the server, or from the model's generation_config.
PLAIN_FIELDS = {
    "n": 1,
    "max_tokens": 1,
    "min_tokens": 0,
    "temperature": 0,
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "watermarking": False,
    "ignore_eos": True,
    "add_special_tokens": False,
    "skip_special_tokens": False,
    "spaces_between_special_tokens": False,
    "logprobs": 0,
    "return_token_ids": True,
    "return_tokens_as_token_ids": True,
}


async def sample(complete: Complete, request: Request, decode: Decode) -> Completion:
    """The server's stopping only saves work: we cut what goes past our own stop, and go on if it stops sooner."""
    if request.temperature and not _LOWEST_TEMPERATURE <= request.temperature <= _HIGHEST_TEMPERATURE:
        raise InputError(
            f"vLLM cannot sample at temperature {request.temperature}. "
            f"Use 0, or {_LOWEST_TEMPERATURE} to {_HIGHEST_TEMPERATURE}."
        )
    tokens: list[int] = []
    logprobs: list[float] = []
    while len(tokens) < request.max_tokens:
        fields = {
            "prompt": [*request.prompt, *tokens],
            "max_tokens": request.max_tokens - len(tokens),
            "temperature": request.temperature,
            # Any integer becomes one that vLLM takes; to it, -1 means no seed.
            "seed": derive_seed(request.seed, len(tokens)),
            "stop_token_ids": sorted(request.stop_ids)[:_MAX_STOP_IDS],
            "stop": request.stop_texts[:_MAX_STOP_TEXTS],
        }
        choice = await _finished(complete, fields)
        tokens += choice["token_ids"]
        logprobs += choice["logprobs"]["token_logprobs"][: len(choice["token_ids"])]
        if stopped := _cut_at_stop(request, tokens, logprobs, decode):
            return stopped
    return Completion(tokens, logprobs, "length")


def _cut_at_stop(request: Request, tokens: list[int], logprobs: list[float], decode: Decode) -> Completion | None:
    def has_stop_text(length: int) -> bool:
        text = decode(tokens[:length])
        return any(stop in text for stop in request.stop_texts)

    before_id = next((index for index, token in enumerate(tokens) if token in request.stop_ids), len(tokens))
    if request.stop_texts and has_stop_text(before_id):
        end = bisect_left(range(before_id), True, key=has_stop_text)
        return Completion(tokens[:end], logprobs[:end], "stop_text")
    if before_id < len(tokens):
        return Completion(tokens[: before_id + 1], logprobs[: before_id + 1], "stop_id")
    return None


async def score(complete: Complete, continuation: Continuation) -> list[float]:
    """The last token is asked for as the next one, since vLLM refuses a prompt that fills the context."""
    if not continuation.tokens:
        return []
    *earlier, last = continuation.tokens
    fields: dict[str, Any] = {"prompt": [*continuation.context, *earlier], "logprob_token_ids": [last]}
    if earlier:
        fields["prompt_logprobs"] = 0
    choice = await _finished(complete, fields)
    start = len(continuation.context)
    logprobs = [choice["prompt_logprobs"][at][str(token)]["logprob"] for at, token in enumerate(earlier, start)]
    return [*logprobs, *_next_logprobs(choice, [last])]


async def logprobs_among(complete: Complete, prompt: list[int], tokens: list[int], temperature: float) -> list[float]:
    """What the server reports for `tokens` when they are all that it may sample."""
    fields = {"prompt": prompt, "temperature": temperature, "allowed_token_ids": tokens, "logprob_token_ids": tokens}
    return _next_logprobs(await _finished(complete, fields), tokens)


def _next_logprobs(choice: Mapping[str, Any], tokens: Sequence[int]) -> list[float]:
    return [choice["logprobs"]["top_logprobs"][0][f"token_id:{token}"] for token in tokens]


async def _finished(complete: Complete, fields: Mapping[str, Any]) -> dict[str, Any]:
    choice = await complete({**PLAIN_FIELDS, **fields})
    if choice["finish_reason"] not in ("stop", "length") or not choice["token_ids"]:
        raise Interrupted(f"vLLM ended a request early ({choice['finish_reason']}).")
    return choice

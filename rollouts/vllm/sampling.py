"""Our requests as vLLM's completion fields, and its answers by the rules of `Completion`."""

from bisect import bisect_left
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from ...verifiers.base import InputError, derive_seed
from ..engine import HIGHEST_TEMPERATURE, LOWEST_TEMPERATURE, Completion, Continuation, Request
from .errors import Interrupted, VllmError

Decode = Callable[[list[int]], str]
Complete = Callable[[Mapping[str, Any]], Awaitable[dict[str, Any]]]
Parts = Callable[[Mapping[str, Any]], AsyncGenerator[dict[str, Any], None]]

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
    tokens: list[int] = []
    logprobs: list[float] = []
    while len(tokens) < request.max_tokens:
        choice = await _finished(complete, _fields(request, tokens))
        tokens += choice["token_ids"]
        logprobs += _logprobs(choice)
        if stopped := _cut_at_stop(request, tokens, logprobs, decode):
            return stopped
    return Completion(tokens, logprobs, "length")


class Stream:
    """A request whose caller hears each token, so that after an interruption it must go on from the last one."""

    def __init__(self, request: Request, decode: Decode) -> None:
        self._request = request
        self._decode = decode
        self._tokens: list[int] = []
        self._logprobs: list[float] = []
        # No token is shorter than a byte.
        self._stop_window = max((len(text.encode()) for text in request.stop_texts), default=0)

    async def sample(self, stream: Parts) -> Completion:
        while True:
            before, finish = len(self._tokens), None
            async with aclosing(stream({**PLAIN_FIELDS, **_fields(self._request, self._tokens)})) as parts:
                async for part in parts:
                    if part["token_ids"] and (completion := self._take(part)):
                        return completion
                    finish = part["finish_reason"]
            _require_finished(finish, self._tokens[before:])

    def _take(self, part: Mapping[str, Any]) -> Completion | None:
        request, tokens, logprobs = self._request, self._tokens, self._logprobs
        heard = len(tokens)
        tokens += part["token_ids"]
        logprobs += _logprobs(part)
        start = max(heard - self._stop_window, 0)
        if stopped := _cut_at_stop(request, tokens[start:], logprobs[start:], self._decode):
            tokens[start:], logprobs[start:] = stopped.tokens, stopped.logprobs
        if request.on_tokens:
            request.on_tokens(tokens[heard:])
        if stopped or len(tokens) >= request.max_tokens:
            return Completion(tokens, logprobs, stopped.finish if stopped else "length")
        return None


def _fields(request: Request, sampled: Sequence[int]) -> dict[str, Any]:
    """For the rest of the request."""
    if request.temperature and not LOWEST_TEMPERATURE <= request.temperature <= HIGHEST_TEMPERATURE:
        raise InputError(
            f"vLLM cannot sample at temperature {request.temperature}. "
            f"Use 0, or {LOWEST_TEMPERATURE} to {HIGHEST_TEMPERATURE}."
        )
    if request.grammar and sampled:
        raise VllmError("vLLM broke off a constrained reply, and cannot resume its grammar. Try again.")
    constraint = {"structured_outputs": {"grammar": request.grammar.text}} if request.grammar else {}
    return {
        **constraint,
        "prompt": [*request.prompt, *sampled],
        "max_tokens": request.max_tokens - len(sampled),
        "temperature": request.temperature,
        "top_p": request.top_p,
        # Any integer becomes one that vLLM takes; to it, -1 means no seed.
        "seed": derive_seed(request.seed, len(sampled)),
        "stop_token_ids": sorted(request.stop_ids)[:_MAX_STOP_IDS],
        "stop": request.stop_texts[:_MAX_STOP_TEXTS],
    }


def _logprobs(choice: Mapping[str, Any]) -> list[float]:
    return choice["logprobs"]["token_logprobs"][: len(choice["token_ids"])]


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
    _require_finished(choice["finish_reason"], choice["token_ids"])
    return choice


def _require_finished(reason: str | None, tokens: Sequence[int]) -> None:
    if reason not in ("stop", "length") or not tokens:
        raise Interrupted(f"vLLM ended a request early ({reason}).")

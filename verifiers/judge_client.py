"""A judge's model at an OpenAI-compatible URL."""

import asyncio
import os
from typing import Any

import openai

from .background import Slots, in_thread
from .base import InputError
from .config import VerifierConfig
from .judge import JudgeError
from .task import Message
from .text import excerpt

_RETRIES = 4
_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}


class RemoteModel:
    def __init__(self, config: VerifierConfig) -> None:
        self._model = config.model or ""
        self._key = os.environ.get(config.api_key_env, "").strip() if config.api_key_env else ""
        if config.api_key_env and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise InputError(f"The environment variable {config.api_key_env} holds no key. Set it to the judge's.")
        self._slots = Slots(config.concurrency)
        self._sampling: dict[str, Any] = {"temperature": 0}
        self._client = openai.OpenAI(
            base_url=config.url,
            api_key="replaced in each request",
            timeout=config.timeout,
            max_retries=_RETRIES,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": [self._sign]}),
        )

    async def __call__(self, messages: list[Message]) -> str:
        async with self._slots.one():
            return await asyncio.wrap_future(in_thread(lambda: self._reply(messages)))

    def close(self) -> None:
        self._client.close()

    def _sign(self, request: Any) -> None:
        """The client adds headers from OPENAI_* variables, which were not meant for this URL."""
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def _reply(self, messages: Any) -> str:
        sampling = self._sampling
        try:
            choice = self._client.chat.completions.create(model=self._model, messages=messages, **sampling).choices[0]
            text, finish = choice.message.content, choice.finish_reason
        except openai.OpenAIError as error:
            if sampling and getattr(error, "param", None) == "temperature":  # Some reasoning models take none.
                self._sampling = {}
                return self._reply(messages)
            raise JudgeError(f"{self._client.base_url}: {excerpt(self._without_key(str(error)), 300)}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise JudgeError(f"{self._client.base_url} did not answer with a chat completion; check `url`") from None
        if finish == "length" or not isinstance(text, str):
            raise JudgeError("its reply is empty or was cut off")
        return self._without_key(text)

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text

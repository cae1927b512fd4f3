"""Whether a server samples from the policy that we ask for. The faults looked for here raise no error of their own."""

import asyncio
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from ..engine import Continuation
from .client import Client
from .config import KEY_VARIABLE, OLDEST_VERSION
from .errors import Interrupted, Refused, VllmError
from .launch import supported_rank
from .sampling import logprobs_among, score

# Every vocabulary has these.
_PROMPT, _TOKENS = [40, 41, 42], [43, 44, 45, 46, 47, 48]
_TEMPERATURE = 2
# More than bf16 rounding moves a log-prob between two batches.
_NOISE = 0.3
# A first request may compile kernels.
_CHECK_SECONDS = 600


@dataclass(frozen=True)
class ServerCheck:
    model: str
    lora_rank: int
    probe: Path
    """The files of an adapter that changes the model beyond doubt."""

    async def __call__(self, client: Client) -> int:
        """Tells the client the model's name there, and gives the server's context length."""
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                context_length = await self._find_model(client)
                await self._check_logprobs(client)
                await self._check_adapters(client)
        except TimeoutError:
            raise VllmError(f"{client.name} gave no answer in {_CHECK_SECONDS // 60} minutes. Is it asleep?") from None
        except (LookupError, TypeError, ValueError) as error:
            raise VllmError(f"{client.name} does not answer as vLLM {OLDEST_VERSION} or newer does.") from error
        return context_length

    async def _find_model(self, client: Client) -> int:
        try:
            cards = await client.base_models()
        except Refused as error:
            if error.status in (401, 403):
                raise VllmError(f"{client.name} wants a key. Set {KEY_VARIABLE} to its --api-key.") from None
            raise
        for card in cards:
            if any(Path(name).resolve() == Path(self.model).resolve() for name in (card["id"], card["root"])):
                client.model = card["id"]
                return card["max_model_len"]
        raise VllmError(
            f"{client.name} serves {cards[0]['root']}, not {self.model}. Start it with `vllm serve {self.model}`, "
            f"or, if the weights are the same, add --served-model-name {self.model}."
        )

    async def _check_logprobs(self, client: Client) -> None:
        complete = partial(client.complete, adapter=None)
        plain = np.array(await logprobs_among(complete, _PROMPT, _TOKENS, 1))
        heated = await logprobs_among(complete, _PROMPT, _TOKENS, _TEMPERATURE)
        if not np.allclose(heated, log_softmax(plain / _TEMPERATURE), rtol=0, atol=_NOISE):
            raise VllmError(
                f"{client.name} does not report the log-probs that it samples from. "
                "Start it with --logprobs-mode processed_logprobs."
            )

    async def _check_adapters(self, client: Client) -> None:
        try:
            await client.load(self.probe)
        except (Refused, Interrupted) as error:
            raise VllmError(
                f"{error}\nTo load adapters, a server needs --enable-lora --max-lora-rank "
                f"{supported_rank(self.lora_rank)}, VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 in its environment, "
                f"and to read {self.probe.parent} at that same path."
            ) from None
        continuation = Continuation(_PROMPT, _TOKENS)
        base = await score(partial(client.complete, adapter=None), continuation)
        adapted = await score(partial(client.complete, adapter=self.probe), continuation)
        await client.unload(self.probe)
        if np.allclose(base, adapted, rtol=0, atol=_NOISE / 3):
            raise VllmError(
                f"{client.name} loads adapters but does not apply them. Check its --lora-target-modules; "
                f"if it has none, vLLM names the layers of {self.model} otherwise than transformers does."
            )

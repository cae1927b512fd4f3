"""A request in progress, and drawing its next token."""

import asyncio
import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..engine import Completion, Request

Decode = Callable[[list[int]], str]


class Row:
    def __init__(self, request: Request, decode: Decode, resumed: bool) -> None:
        self.request = request
        self.resumed = resumed
        self.tokens = list(request.prompt)
        self.slots: list[int] = []
        """Where the tokens computed so far are cached."""
        self.result: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        # A generator for each row makes its draws independent of the batch that it lands in.
        self.random = random.Random(request.seed)
        self._logprobs: list[float] = []
        self._decode = decode
        # No token is shorter than a byte.
        self._stop_window = max((len(text.encode()) for text in request.stop_texts), default=0)

    @property
    def tokens_left(self) -> int:
        return self.request.max_tokens - len(self._logprobs)

    def append(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self._logprobs.append(logprob)
        if self.request.on_tokens:
            self.request.on_tokens([token])
        if token in self.request.stop_ids:
            finish = "stop_id"
        elif self._stop_window and self._wrote_stop_text():
            finish = "stop_text"
        elif not self.tokens_left:
            finish = "length"
        else:
            return
        self.result.set_result(Completion(self.tokens[len(self.request.prompt) :], self._logprobs, finish))

    def _wrote_stop_text(self) -> bool:
        tail = self._decode(self.tokens[-min(self._stop_window, len(self._logprobs)) :])
        return any(text in tail for text in self.request.stop_texts)


def sample(logits: Tensor, temperature: float, readers: Sequence[Sequence[Row]]) -> None:
    """Give each row in `readers[i]` a token drawn from `logits[i]`."""
    probabilities = (logits if temperature in (0, 1) else logits / temperature).softmax(-1)
    width = max(map(len, readers))
    if temperature == 0:
        tokens = logits.max(-1, keepdim=True).indices.expand(-1, width)
    else:
        draws = [[row.random.random() for row in rows] + [0.0] * (width - len(rows)) for rows in readers]
        cumulative = probabilities.cumsum(-1)
        # Draws lie in (0, total], so a token of probability 0 is never found.
        points = (1 - torch.tensor(draws, dtype=torch.float64)).float().to(logits.device) * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, points).clamp_(max=logits.shape[1] - 1)
    logprobs = probabilities.gather(1, tokens).log()
    if logprobs.isnan().any():
        raise FloatingPointError("The model's logits are not finite. A lower learning rate may prevent this.")
    for rows, row_tokens, row_logprobs in zip(readers, tokens.tolist(), logprobs.tolist(), strict=True):
        for row, token, logprob in zip(rows, row_tokens, row_logprobs, strict=False):
            row.append(token, logprob)

"""A request in progress, and drawing its next token."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..constraints.grammar import Mask
from ..engine import Completion, Request
from ..model.masks import mask_bias

Decode = Callable[[list[int]], str]
MAX_ROWS = 256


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
        self._matcher = request.grammar.matcher() if request.grammar else None
        # No token is shorter than a byte.
        self._stop_window = max((len(text.encode()) for text in request.stop_texts), default=0)

    @property
    def tokens_left(self) -> int:
        return self.request.max_tokens - len(self._logprobs)

    def mask(self) -> Mask | None:
        return self._matcher.compute_bitmask() if self._matcher else None

    def append(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        if self._matcher:
            self._matcher.consume_token(token)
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


def sample(logits: Tensor, readers: Sequence[Sequence[Row]]) -> None:
    """Give each row in `readers[i]` a token drawn from `logits[i]`, by its own settings."""
    if any(row.request.grammar for rows in readers for row in rows):
        logits, readers = _masked(logits, readers)
    alike: dict[tuple[float, float], dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for index, rows in enumerate(readers):
        for row in rows:
            alike[row.request.temperature, row.request.top_p][index].append(row)
    for (temperature, top_p), chosen in alike.items():
        _draw(logits if len(chosen) == len(logits) else logits[list(chosen)], temperature, top_p, [*chosen.values()])


def _masked(logits: Tensor, readers: Sequence[Sequence[Row]]) -> tuple[Tensor, list[list[Row]]]:
    """Rows with equal tokens share their logits, and may yet be under different grammars."""
    alike: dict[tuple[int, object, int], list[Row]] = defaultdict(list)
    for index, rows in enumerate(readers):
        for row in rows:
            alike[index, row.request.grammar, len(row.request.prompt)].append(row)
    bias = mask_bias([rows[0].mask() for rows in alike.values()], logits.shape[1], logits.device)
    if len(alike) != len(readers) or not all(readers):
        logits = logits[[index for index, _, _ in alike]]
    return bias.add_(logits), list(alike.values())


def _nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    """Zero for all but the fewest likeliest tokens that add up to `top_p`."""
    ranked, order = probabilities.sort(descending=True, stable=True)
    ranked[:, 1:].masked_fill_(ranked.cumsum(-1)[:, :-1] >= top_p, 0)
    return torch.zeros_like(ranked).scatter_(1, order, ranked)


def _draw(logits: Tensor, temperature: float, top_p: float, readers: Sequence[Sequence[Row]]) -> None:
    probabilities = (logits if temperature in (0, 1) else logits / temperature).softmax(-1)
    width = max(map(len, readers))
    if temperature == 0:
        tokens = logits.max(-1, keepdim=True).indices.expand(-1, width)
    else:
        draws = [[row.random.random() for row in rows] + [0.0] * (width - len(rows)) for rows in readers]
        cumulative = (probabilities if top_p >= 1 else _nucleus(probabilities, top_p)).cumsum(-1)
        # Draws lie in (0, total], so a token of probability 0 is never found.
        points = (1 - torch.tensor(draws, dtype=torch.float64)).float().to(logits.device) * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, points).clamp_(max=logits.shape[1] - 1)
    logprobs = probabilities.gather(1, tokens).log().cpu()
    if logprobs.isnan().any():
        raise FloatingPointError("The model's logits are not finite. A lower learning rate may prevent this.")
    for rows, row_tokens, row_logprobs in zip(readers, tokens.tolist(), logprobs.tolist(), strict=True):
        for row, token, logprob in zip(rows, row_tokens, row_logprobs, strict=False):
            row.append(token, logprob)

"""A turn's text as a client sees it, whole or as it grows: thinking apart, and cut at a stop or a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..chat import ChatFormat
from ..turns import END_THINK, THINK, opened_thinking

Part = Literal["reasoning_content", "content"]
Listener = Callable[[Part, str], None]


@dataclass(frozen=True)
class Shown:
    reasoning: str
    content: str
    stopped: bool


def show(text: str, stops: Sequence[str], call_starts: Sequence[str] = (), growing: bool = False) -> Shown:
    """While the text is `growing`, an end that may yet turn into a stop, a call or a tag is held back."""
    thought, _, said = text.rpartition(END_THINK)
    if THINK in said:
        thought, said = said, ""
    thought, said = thought.split(THINK, 1)[-1], _before(said.lstrip(), call_starts)
    content = _before(said, stops)
    stopped = len(content) < len(said)
    if growing:
        thought, content = _settled(thought, [END_THINK]), _settled(content, [*stops, *call_starts, THINK])
    return Shown(thought.strip(), content.rstrip(), stopped)


def _before(text: str, marks: Sequence[str]) -> str:
    return text[: min((place for mark in marks if (place := text.find(mark)) >= 0), default=len(text))]


def _settled(text: str, marks: Sequence[str]) -> str:
    begun = (size for mark in marks for size in range(1, len(mark)) if text.endswith(mark[:size]))
    return text[: len(text) - max(begun, default=0)]


class TurnText:
    """Follows the tokens of the turn that comes after `prompt`."""

    def __init__(self, chat: ChatFormat, prompt: Sequence[int]) -> None:
        self._chat = chat
        self._start = len(prompt)
        self._prefill = opened_thinking(chat, prompt)
        self._tokens: list[int] = []
        self._context = self._decoded = 0
        self._text = self._prefill

    def add(self, tokens: Sequence[int]) -> None:
        self._tokens += (token for token in tokens if token not in self._chat.stop_ids)

    def catch_up(self, everything: Sequence[int]) -> None:
        self.add(everything[self._start + len(self._tokens) :])

    def whole(self) -> str:
        return self._prefill + self._chat.decode(self._tokens)

    def so_far(self) -> str:
        """Without a character whose last bytes are still to come. Only the newest tokens are decoded."""
        known = self._chat.decode(self._tokens[self._context : self._decoded])
        longer = self._chat.decode(self._tokens[self._context :])
        if len(longer) > len(known) and not longer.endswith("\ufffd"):
            self._text += longer[len(known) :]
            self._context, self._decoded = self._decoded, len(self._tokens)
        return self._text


class Deltas:
    """Tells a listener what is new in each part."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._told: dict[Part, str] = {"reasoning_content": "", "content": ""}

    def tell(self, shown: Shown, last: bool = False) -> None:
        for part, text in zip(self._told, (shown.reasoning, shown.content), strict=True):
            # What was sent cannot be taken back, so if a late tag changes it, the final text follows it whole.
            if text.startswith(self._told[part]) or last:
                if new := text.removeprefix(self._told[part]):
                    self._listener(part, new)
                self._told[part] = text

"""An episode's hard caps, and what the agent is told as it nears one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .config import AgentConfig
from .episode import Call, Ending

LOW_ON_TOKENS = "You are almost out of tokens. Answer now."
OUT_OF_CALLS = "You have no tool calls left. Answer now."
END_OF_THOUGHT = "I am almost out of tokens, so I will answer now."
NOT_RUN = "not run, since it is past the limit on tool calls"
_WITHHELD = "too long"
_WITHHELD_NOTICE = "The results were too long to show. Answer now."
# A cap on tokens is near when one part in so many is left.
_PARTS = 5


@dataclass(frozen=True)
class Limit:
    ending: Ending
    reason: str
    score: float | None = 0.0
    """None where the fault is ours."""


@dataclass(frozen=True)
class Caps:
    config: AgentConfig
    prompt_length: int

    def until_near(self, sampled: int, length: int) -> int:
        """How many tokens an episode of this length may yet sample before a cap is near."""
        most, total = self.config.max_tokens, self.config.max_total_tokens
        room = most - most // _PARTS - sampled
        return room if total is None else min(room, total - self._reserve(total) - length)

    def total_reached(self, length: int) -> Limit | None:
        if (total := self.config.max_total_tokens) is None or length < total:
            return None
        return Limit("token_limit", f"no answer within {total} tokens in all (agent.max_total_tokens)")

    def calls_reached(self, made: int) -> Limit | None:
        if (most := self.config.max_tool_calls) is None or made < most:
            return None
        return Limit("call_limit", f"no answer within {most} tool calls (agent.max_tool_calls)")

    def results(
        self, calls: Sequence[Call], made: int, sampled: int, length: int, write: Callable[[Sequence[Call]], list[int]]
    ) -> tuple[list[int], str]:
        """The tokens that follow a turn's calls, and the notice among them. `made` counts these calls too."""
        plain = write(calls)
        if self.calls_reached(made):
            notice = OUT_OF_CALLS
        elif self.until_near(sampled, length + len(plain)) <= 0:
            notice = LOW_ON_TOKENS
        else:
            return plain, ""
        told = write(_with_notice(calls, notice))
        if (total := self.config.max_total_tokens) is None:
            return told, notice
        room = total - length - max(self._reserve(total) // 2, 1)
        if len(told) <= room:
            return told, notice
        if len(plain) <= room:  # The results are worth more than the notice.
            return plain, ""
        withheld = [replace(call, observation=_WITHHELD, ok=False) for call in calls]
        shortened = write(_with_notice(withheld, _WITHHELD_NOTICE))
        return (shortened, _WITHHELD_NOTICE) if len(shortened) < len(plain) else (plain, "")

    def _reserve(self, total: int) -> int:
        return max(total - self.prompt_length, 0) // _PARTS


def _with_notice(calls: Sequence[Call], notice: str) -> list[Call]:
    """In the last result, since many chat templates allow no other message there."""
    return [*calls[:-1], replace(calls[-1], observation=f"{calls[-1].observation}\n\n{notice}")]

"""One attempt at a task."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ..verifiers.task import Task, Verdict
from .constraints.grammar import Span

if TYPE_CHECKING:
    from .model.adapter import Adapter

Ending = Literal["answered", "turn_limit", "token_limit", "call_limit", "context_limit", "tool_error", "constraint"]


@dataclass(frozen=True)
class Call:
    """A tool call and what came of it. One that could not be parsed has an empty name."""

    name: str
    arguments: dict[str, Any]
    observation: str
    ok: bool


@dataclass(frozen=True)
class Step:
    """One turn of the policy: `tokens[start:end]` of its episode."""

    start: int
    end: int
    text: str
    """All that the turn says, thinking and calls included, without the end-of-turn token."""
    calls: list[Call] = field(default_factory=list)
    notice: str = ""
    """What the agent was told of a hard cap, with the calls' results."""

    @property
    def observations(self) -> list[str]:
        return [call.observation for call in self.calls] + ([self.notice] if self.notice else [])


@dataclass
class Episode:
    task: Task
    policy_version: str
    tokens: list[int]
    """The prompt and everything after it. Tokens are only ever appended."""
    logprobs: list[float | None]
    """One for each token; None where the policy did not sample it."""
    prompt_length: int
    steps: list[Step]
    ending: Ending
    answer: str | None
    """What follows the thinking in the last turn; None when a limit or a broken tool ended the episode."""
    verdict: Verdict
    rewards: dict[str, float | None] = field(default_factory=dict)
    """What each of the user's reward functions returned."""
    shaping: float = 0.0
    """The weighted sum of those that are not outcomes."""
    penalty: float = 0.0
    """The part of `shaping` from functions that gave less than 0."""
    environment: Any = None
    """The user's environment as the episode left it, for reward functions to read."""
    spans: list[Span] = field(default_factory=list)
    """The tokens that were sampled under a constraint."""

    @property
    def sampled_positions(self) -> list[int]:
        return [position for position, logprob in enumerate(self.logprobs) if logprob is not None]

    @property
    def generated_tokens(self) -> int:
        return len(self.sampled_positions)

    @property
    def calls(self) -> list[Call]:
        return [call for step in self.steps for call in step.calls]


def version_of(adapter: "Adapter | None") -> str:
    return adapter.version if adapter else "base"

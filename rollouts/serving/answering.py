"""Answering a question with one version: by the whole agent, or by one turn where the client runs the tools."""

import copy
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ...verifiers.base import InputError, digest
from ...verifiers.text import after_thinking
from ..constraints.turns import turn_sampler
from ..engine import Request
from ..episode import Step
from ..prompts import opening_messages
from ..turns import follow_up
from .client_tools import SampledTurns, answered_calls
from .limits import MAX_CHARACTERS_A_TOKEN, Refusal, too_long
from .question import Question, Said, ToolCall
from .steering import Steering, StopReached
from .turn_text import Deltas, Listener, show
from .version import Version

Finish = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class Reply:
    content: str
    reasoning: str
    finish: Finish
    prompt_tokens: int
    """All that the model read and did not write, the results of the server's tools included."""
    completion_tokens: int
    calls: list[ToolCall]
    """For the client to run."""
    steps: list[Step]
    """Of an agent that the server ran."""


@dataclass(frozen=True)
class _Outcome:
    text: str
    finish: Finish
    calls: list[ToolCall] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


class ToolFault(Exception):
    """One of the agent's own tools broke."""


class Answering:
    """Making one refuses whatever can be refused, so that a stream is opened only for an answer."""

    def __init__(self, version: Version, question: Question, turns: SampledTurns) -> None:
        self._version, self._question, self._turns = version, question, turns
        self._seed = secrets.randbits(63) if question.seed is None else question.seed
        self._chat, self._config = version.agent.chat, version.agent.config
        self._engine = Steering(version.agent.engine, self._chat, question)
        if cap := question.max_completion_tokens or question.max_tokens:
            self._config = self._config.model_copy(update={"max_tokens": cap, "max_turn_tokens": cap})
        self._by_client = bool(question.tools) or question.tool_choice == "none" or question.messages[-1].role == "tool"
        if question.stop and self._config.constraints and self._config.constraints.answer:
            raise Refusal("This agent's answer is constrained, and `stop` could cut it short. Remove it.", param="stop")

        context = self._engine.context_length
        shown = question.model_dump(include={"messages", "tools", "columns"}, exclude_defaults=True)
        if len(json.dumps(shown, ensure_ascii=False)) > MAX_CHARACTERS_A_TOKEN * context:
            raise too_long(context)
        try:
            self._tools = version.client_tools([t.function for t in question.tools if question.tool_choice == "auto"])
            asked = self._tools.messages(question.messages[: question.last_user + 1])
            self._task = version.task(asked, question.columns)
            self._prompt = self._conversation() if self._by_client else version.agent.prompt_tokens(self._task)
            if self._by_client and self._tools.rules:
                self._tools.rules.grammar(self._task)
        except InputError as error:
            raise Refusal(str(error), param="messages") from None
        if len(self._prompt) >= context:
            raise too_long(context, len(self._prompt))

    async def reply(self, listener: Listener | None = None) -> Reply:
        deltas = Deltas(listener) if listener else None
        if self._by_client or not self._version.toolbox:
            self._engine.watch(self._tools.call_starts, deltas)
        try:
            outcome = await (self._one_turn() if self._by_client else self._episode())
        except StopReached as stop:
            outcome = _Outcome(stop.text, "stop")
        shown = show(outcome.text, self._question.stop, self._tools.call_starts if outcome.calls else ())
        if deltas:
            deltas.tell(shown, last=True)
        finish, sampled = "stop" if shown.stopped else outcome.finish, self._engine.sampled
        read = self._engine.length - sampled
        return Reply(shown.content, shown.reasoning, finish, read, sampled, outcome.calls, outcome.steps)

    async def _episode(self) -> _Outcome:
        agent = copy.copy(self._version.agent)  # A new one would work out its tool protocol again.
        agent.config, agent.engine = self._config, self._engine
        episode = await agent.run(self._task, self._version.adapter, seed=self._seed, temperature=0)
        if episode.ending == "tool_error":
            raise ToolFault(episode.verdict.reason)
        text = episode.steps[-1].text if episode.steps else ""
        return _Outcome(text, "stop" if episode.ending == "answered" else "length", steps=episode.steps)

    async def _one_turn(self) -> _Outcome:
        protocol, question = self._tools.protocol, self._question
        whole = Request(
            self._prompt, self._config.max_tokens, self._version.adapter, self._seed, 0, self._chat.stop_ids
        )
        context = self._engine.context_length
        sampler = turn_sampler(self._tools.rules, self._task, self._config, self._chat, protocol, context, whole)
        with self._engine.session() as generate:
            turn = await sampler.sample(generate)
        if turn.limit:
            return _Outcome(turn.text, "length")
        attempts = protocol.parse(after_thinking(turn.text) or "")
        if not attempts or any(attempt.problem for attempt in attempts):
            return _Outcome(turn.text, "stop")
        functions = ({"name": attempt.name, "arguments": attempt.arguments} for attempt in attempts)
        calls = [ToolCall.model_validate({"id": f"call_{secrets.token_hex(12)}", "function": f}) for f in functions]
        if len(calls) > 1 and not question.parallel_tool_calls:
            return _Outcome(turn.text, "tool_calls", calls[:1])
        self._turns.keep(self._key(question.messages, calls), sampler.tokens)
        return _Outcome(turn.text, "tool_calls", calls)

    def _conversation(self) -> list[int]:
        said, protocol, chat = self._question.messages, self._tools.protocol, self._chat
        without_tools = self._config.model_copy(update={"tools": [], "documents": None})
        opening = protocol.introduce(opening_messages(without_tools, self._task))
        if said[-1].role == "tool":
            asking = max(index for index, message in enumerate(said) if message.tool_calls)
            if tokens := self._turns.find(self._key(said[:asking], said[asking].tool_calls)):
                calls = answered_calls(said[asking:])
                return tokens + follow_up(self._config, chat, protocol, opening, calls, tokens[-1])
        later = self._tools.messages(said[self._question.last_user + 1 :])
        return chat.encode_prompt([*opening, *later], protocol.schemas, **self._config.template_arguments)

    def _key(self, before: Sequence[Said], calls: Sequence[ToolCall]) -> str:
        """Of all that the prompt was made from, so that a history that the client has edited is read anew."""
        settings = self._question.model_dump(include={"tools", "tool_choice", "columns"})
        parts = (self._version.agent.config, *before, *calls)
        return digest(settings, dict(self._version.columns), [part.model_dump() for part in parts])

"""The agent loop: think, call tools, read the results, answer."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from ..verifiers.task import Message, Task, Verdict
from ..verifiers.text import after_thinking
from .caps import NOT_RUN, Limit
from .chat import ChatFormat
from .config import AgentConfig
from .constraints.calls import constrainable_protocol, require_known
from .constraints.rules import rules_for
from .constraints.turns import turn_sampler
from .engine import Engine, Generate, Request
from .episode import Ending, Episode, Step, version_of
from .prompts import opening_messages
from .tools.environment import Started
from .tools.tool import Tool, run_call
from .tools.toolbox import OpenToolbox, Toolbox
from .tools.user_calls import UserCodeError
from .turns import TurnSampler, follow_up

if TYPE_CHECKING:
    from .model.adapter import Adapter

__all__ = ["Agent", "opening_messages"]

_CACHED_OPENINGS = 1024


@dataclass(frozen=True)
class _Opening:
    task: Task
    messages: list[Message]
    tokens: list[int]


@dataclass(frozen=True)
class _Outcome:
    ending: Ending
    answer: str | None = None
    verdict: Verdict | None = None
    """None when there is an answer to verify."""

    @classmethod
    def at(cls, limit: Limit) -> "_Outcome":
        return cls(limit.ending, verdict=Verdict(limit.score, limit.reason))


class Agent:
    def __init__(
        self,
        config: AgentConfig,
        chat: ChatFormat,
        engine: Engine,
        verifier: Callable[[Task, str], Awaitable[Verdict]],
        toolbox: Toolbox = (),
    ) -> None:
        self.config = config
        self.chat = chat
        self.engine = engine
        self.verifier = verifier
        self._tools = {tool.name: tool for tool in toolbox}
        self._environment = toolbox.environment if isinstance(toolbox, OpenToolbox) else None
        self._protocol = constrainable_protocol(chat, toolbox, config.constraints)
        require_known(config.constraints, toolbox)
        self.rules = rules_for(config.constraints, chat, self._protocol, toolbox)
        self._openings: OrderedDict[tuple[str, str | None], _Opening] = OrderedDict()

    def prompt_tokens(self, task: Task, hint: str | None = None) -> list[int]:
        """An episode's own `task` carries its environment's first observation."""
        if self._environment:
            self._environment.require_fit(task)
        if self.rules:
            self.rules.grammar(task)  # So that one that cannot be made fails before anything is sampled.
        return list(self._opening(task, hint).tokens)

    async def run(
        self, task: Task, adapter: "Adapter | None", *, seed: int, temperature: float, hint: str | None = None
    ) -> Episode:
        steps: list[Step] = []
        # Opened before the first await, so that an engine sees all the episodes started together.
        with self.engine.session() as generate:
            started, outcome = await self._start(task)
            opening = self._opening(started.task, hint)
            whole = Request(opening.tokens, self.config.max_tokens, adapter, seed, temperature, self.chat.stop_ids)
            sampler = turn_sampler(
                self.rules, task, self.config, self.chat, self._protocol, self.engine.context_length, whole
            )
            tools = self._tools | {tool.name: tool for tool in started.tools}
            outcome = outcome or await self._converse(opening, tools, sampler, generate, steps)
        return Episode(
            task=started.task,
            policy_version=version_of(adapter),
            tokens=sampler.tokens,
            logprobs=sampler.logprobs,
            prompt_length=len(opening.tokens),
            steps=steps,
            ending=outcome.ending,
            answer=outcome.answer,
            verdict=outcome.verdict or await self._verify(task, outcome.answer or ""),
            environment=started.instance,
            spans=sampler.spans,
        )

    async def _start(self, task: Task) -> tuple[Started, _Outcome | None]:
        plain = Started(None, task, [])
        try:
            return await self._environment.start(task) if self._environment else plain, None
        except (UserCodeError, TimeoutError) as error:
            return plain, _Outcome("tool_error", verdict=_fault("starting the environment", error.__cause__ or error))

    async def _converse(
        self, opening: _Opening, tools: Mapping[str, Tool], sampler: TurnSampler, generate: Generate, steps: list[Step]
    ) -> _Outcome:
        limit = sampler.exhausted()
        while limit is None:
            turn = await sampler.sample(generate)
            step = Step(turn.start, turn.end, turn.text)
            steps.append(step)
            if turn.limit:
                return _Outcome.at(turn.limit)
            said = after_thinking(turn.text)
            if said is None:
                return _Outcome("answered", "", Verdict(0.0, "the turn ended before its thinking did"))
            attempts = self._protocol.parse(said)
            if not attempts:
                return _Outcome("answered", said.strip())

            # Calls whose results could never be read are not run.
            if len(steps) == self.config.max_turns:
                return _Outcome.at(Limit("turn_limit", f"no answer within {len(steps)} turns (agent.max_turns)"))
            made = sum(len(earlier.calls) for earlier in steps)
            if limit := sampler.exhausted() or sampler.caps.calls_reached(made):
                break
            attempts = [
                replace(attempt, problem=NOT_RUN) if sampler.caps.calls_reached(number) else attempt
                for number, attempt in enumerate(attempts, made)
            ]
            calls = (run_call(attempt, tools, opening.task) for attempt in attempts)
            for result in await asyncio.gather(*calls, return_exceptions=True):
                if isinstance(result, BaseException):
                    return _Outcome("tool_error", verdict=_fault("a tool", result))
                step.calls.append(result)
            tokens = sampler.tokens
            write = partial(follow_up, self.config, self.chat, self._protocol, opening.messages, last_token=tokens[-1])
            results, notice = sampler.caps.results(
                step.calls, made + len(attempts), sampler.sampled, len(tokens), write
            )
            steps[-1] = replace(step, notice=notice)
            limit = sampler.append(results)
        return _Outcome.at(limit)

    async def _verify(self, task: Task, answer: str) -> Verdict:
        try:
            return await self.verifier(task, answer)
        except Exception as error:
            return _fault("the verifier", error)

    def _opening(self, task: Task, hint: str | None) -> _Opening:
        key = (task.id, hint)
        opening = self._openings.pop(key, None)
        if opening is None or opening.task != task:
            messages = self._protocol.introduce(opening_messages(self.config, task, hint))
            tokens = self.chat.encode_prompt(messages, self._protocol.schemas, **self.config.template_arguments)
            opening = _Opening(task, messages, tokens)
        self._openings[key] = opening
        if len(self._openings) > _CACHED_OPENINGS:
            self._openings.popitem(last=False)
        return opening


def _fault(part: str, error: BaseException) -> Verdict:
    return Verdict(None, f"{part} failed: {type(error).__name__}: {error}")

"""A turn under constraints: free thinking, then the reply in one request, since vLLM cannot resume a grammar."""

from dataclasses import replace

from ...verifiers.task import Task
from ...verifiers.text import after_thinking
from ..chat import ChatFormat
from ..config import AgentConfig
from ..engine import Completion, Generate, Request
from ..protocols import ToolProtocol
from ..turns import END_THINK, THINK, Limit, TurnSampler
from .grammar import Span
from .rules import Rules

_MISREAD = Limit("constraint", "the reply holds a fence or tag that makes it break its constraint when it is read")
_UNENFORCED = Limit(
    "constraint",
    "the constraint was not enforced: its grammar has a dead end, is too complex, or the server ignores it",
    score=None,
)


def turn_sampler(
    rules: Rules | None,
    task: Task,
    config: AgentConfig,
    chat: ChatFormat,
    protocol: ToolProtocol,
    context_length: int,
    whole: Request,
) -> TurnSampler:
    if rules is None:
        return TurnSampler(config, chat, protocol, context_length, whole)
    return _ConstrainedSampler(rules, task, config, chat, protocol, context_length, whole)


class _ConstrainedSampler(TurnSampler):
    def __init__(
        self,
        rules: Rules,
        task: Task,
        config: AgentConfig,
        chat: ChatFormat,
        protocol: ToolProtocol,
        context_length: int,
        whole: Request,
    ) -> None:
        super().__init__(config, chat, protocol, context_length, whole)
        self._rules, self._task = rules, task
        # For a model that knows nothing of thinking, the tag would only be a way round the constraint.
        prompt = chat.decode(whole.prompt)
        self._may_think = THINK in f"{chat.template}{prompt}" and not prompt.rstrip().endswith(END_THINK)

    async def _sample_to_end(self, generate: Generate, start: int, prefill: str) -> Limit | None:
        if not prefill:
            if limit := self.exhausted():
                return limit
            reply = await self._reply(generate, start, THINK if self._may_think else None)
            if reply.finish != "stop_text":
                return self._judge(reply)
        while END_THINK not in (text := self._chat.decode(self.tokens[start:])) or after_thinking(text) != "":
            length = len(self.tokens) - start
            if limit := self.exhausted():
                return limit
            until_near = self.caps.until_near(self.sampled, len(self.tokens))
            room = min(self._config.max_thinking_tokens - length, until_near)
            # The token that closed the thinking may have run on into the reply, where it was under no constraint.
            if room <= 0 or END_THINK in text:
                if limit := self._close_thinking(is_near=until_near <= 0):
                    return limit
                continue
            request = self._request(room, (END_THINK,), length)
            if (await self._extend(generate, request)).finish == "stop_id":
                return None
        return self.exhausted() or self._judge(await self._reply(generate, start, None))

    async def _reply(self, generate: Generate, start: int, opening: str | None) -> Completion:
        grammar, first = self._rules.grammar(self._task, opening), len(self.tokens)
        request = self._request(self._config.max_turn_tokens, (opening,) if opening else (), first - start)
        reply = await self._extend(generate, replace(request, grammar=grammar))
        self.spans.append(Span(first, len(self.tokens), grammar))
        return reply

    def _judge(self, reply: Completion) -> Limit | None:
        if reply.finish != "stop_id":
            return self.exhausted() or self._cut_off()
        if not self.spans[-1].grammar.accepts(reply.tokens[:-1]):
            return _UNENFORCED
        return None if self._rules.allow(self._task, self._chat.decode(reply.tokens[:-1])) else _MISREAD

"""From a config to its grader, and from episodes to their rewards."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..rollouts.episode import Episode
from ..rollouts.tools.toolbox import OpenToolbox, Toolbox
from ..verifiers.audit import Audit, audit
from ..verifiers.base import InputError
from ..verifiers.config import ENVIRONMENT, RewardConfig, VerifierConfig
from ..verifiers.grader import Grader
from ..verifiers.reward_calls import Attempt, Position
from ..verifiers.sandbox.config import SandboxConfig
from ..verifiers.task import Message, Task
from ..verifiers.text import after_thinking
from ..verifiers.user_code import load_object
from ..verifiers.verifier import Verifier, build_verifier
from .config import Config
from .tracking.text import printable


def build_grader(config: Config, toolbox: Toolbox) -> Grader:
    environment = toolbox.environment if isinstance(toolbox, OpenToolbox) else None
    build = partial(build_any_verifier, sandbox=config.sandbox)
    beside = environment.threads.call if environment else None
    return Grader(config.verifier, config.tasks.verifiers, _rewards(config), build, warn, beside)


def build_any_verifier(config: VerifierConfig, sandbox: SandboxConfig) -> Verifier:
    """A judge with no URL is handed its model."""
    if config.url or not config.model:
        return build_verifier(config, sandbox)
    from .local_judge import LocalModel

    return build_verifier(config, sandbox, LocalModel(config.model))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


async def require_sound(
    config: Config, grader: Grader, tasks: Sequence[Task], most: int, seconds: float
) -> list[Audit]:
    audits = await audit(grader, tasks, most, seconds) if config.audit else []
    for found in audits:
        if found.refusal:
            raise InputError(
                f"The audit refuses {found.name}: {found.refusal}. "
                "Try answers with `weightloop verify`. If the grading is as you mean it, set audit=false."
            )
    return audits


async def rewarded(grader: Grader, task: Task, group: Sequence[Episode], position: Position) -> list[Episode]:
    """The episodes of one task, with what the reward functions make of them."""
    if not grader.functions or all(episode.ending == "tool_error" for episode in group):
        return list(group)
    grades = await grader.grade(task, list(map(_attempt, group)), [episode.verdict for episode in group], position)
    return [
        replace(episode, verdict=grade.verdict, rewards=grade.components, shaping=grade.shaping, penalty=grade.penalty)
        for episode, grade in zip(group, grades, strict=True)
    ]


def _attempt(episode: Episode) -> Attempt:
    """Messages have the shape that TRL gives them."""
    messages: list[Message] = []
    for step in episode.steps:
        calls = [{"type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in step.calls]
        messages.append({"role": "assistant", "content": step.text} | ({"tool_calls": calls} if calls else {}))
        messages += [{"role": "tool", "name": call.name, "content": call.observation} for call in step.calls]
    is_thinking = bool(episode.steps) and after_thinking(episode.steps[-1].text) is None
    return Attempt(
        None if is_thinking else episode.answer,
        messages or [{"role": "assistant", "content": ""}],
        episode.tokens[episode.prompt_length :],
        episode.environment,
    )


def _rewards(config: Config) -> list[RewardConfig]:
    """As in TRL, an environment that has `get_reward` is a reward without being listed."""
    factory = load_object(config.agent.environment) if config.agent.environment else None
    has_reward = factory is not None and hasattr(factory if isinstance(factory, type) else factory(), "get_reward")
    is_listed = any(reward.function == ENVIRONMENT for reward in config.rewards)
    if is_listed and not has_reward:
        raise InputError(f"`rewards` lists `{ENVIRONMENT}`. Set agent.environment to a class that has `get_reward`.")
    return [*config.rewards, *([RewardConfig(function=ENVIRONMENT)] if has_reward and not is_listed else [])]

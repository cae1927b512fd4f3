"""Running scripted episodes and single calls with the tools that a config names."""

import asyncio
import json
import textwrap
from functools import cache

from scripted import ScriptedEngine
from tiny_tokenizers import tiny_tokenizer

from weightloop.rollouts.agent import Agent
from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.config import AgentConfig
from weightloop.rollouts.tools.tool import Attempt, run_call
from weightloop.rollouts.tools.toolbox import open_toolbox
from weightloop.verifiers.sandbox.config import SandboxConfig
from weightloop.verifiers.task import Task, Verdict

TASK = Task("id", "group", [{"role": "user", "content": "How old?"}], "12")


@cache
def chat_for(family):
    return ChatFormat(tiny_tokenizer(family))


def tagged(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


async def ends_with_reference(task, answer):
    return Verdict(float(answer.endswith(task.reference)), "compared")


def write_code(path, code):
    path.write_text(textwrap.dedent(code))
    return str(path)


def with_toolbox(work, **config):
    async def main():
        async with open_toolbox(AgentConfig(**config), SandboxConfig()) as toolbox:
            return await work(toolbox)

    return asyncio.run(main())


def tools_of(**config):
    return with_toolbox(lambda toolbox: asyncio.sleep(0, list(toolbox)), **config)


def calls(*attempts, task=TASK, **config):
    """Each attempt is a name and its arguments. They run one after another."""

    async def work(toolbox):
        tools = {tool.name: tool for tool in toolbox}
        return [await run_call(Attempt(*attempt), tools, task) for attempt in attempts]

    return with_toolbox(work, **config)


def episodes(family, script, tasks=(TASK,), hint=None, **config):
    """The agent, and an episode of each task, all run at once."""

    async def work(toolbox):
        chat = chat_for(family)
        agent = Agent(AgentConfig(**config), chat, ScriptedEngine(chat, script), ends_with_reference, toolbox)
        return agent, await asyncio.gather(*(agent.run(task, None, seed=0, temperature=1, hint=hint) for task in tasks))

    return with_toolbox(work, **config)


def episode(family, script, task=TASK, **config):
    return episodes(family, script, [task], **config)[1][0]

"""The HTTP interface, on an engine that plays back written turns."""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager
from functools import cache

import aiohttp
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import ScriptedEngine
from serving_support import client_of, streamed, user, whole
from tiny_tokenizers import tiny_tokenizer
from vllm_support import in_a_loop

from weightloop.rollouts.agent import Agent
from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.config import AgentConfig
from weightloop.rollouts.serving import limits
from weightloop.rollouts.serving.access import Access
from weightloop.rollouts.serving.answering import Answering
from weightloop.rollouts.serving.client_tools import SampledTurns
from weightloop.rollouts.serving.question import read_question
from weightloop.rollouts.serving.server import open_http
from weightloop.rollouts.serving.version import Version, ungraded
from weightloop.rollouts.tools.tool import Tool, ToolError
from weightloop.rollouts.tools.toolbox import open_toolbox
from weightloop.verifiers.sandbox.config import SandboxConfig
from weightloop.verifiers.task import Task

NATIVE_CALL = '<tool_call>\n{"name": "look", "arguments": {"word": "cat"}}\n</tool_call>'
CALLS = {
    "smollm2": "Let me see.\n```look\ncat\n```\n",
    "qwen2_5": f"Let me see.\n{NATIVE_CALL}",
    "qwen3": f"<think>\nHmm.\n</think>\n\nLet me see.\n{NATIVE_CALL}",
    "llama3_1": '{"name": "look", "parameters": {"word": "cat"}}',
}


async def look(task, arguments):
    if arguments["word"] == "boom":
        raise OSError("/secret/path is gone")
    if arguments["word"] != "cat":
        raise ToolError("no such word")
    return "a small animal"


LOOK = Tool.from_schema("look", "Look a word up.", {"properties": {"word": {"type": "string"}}}, look)


class Streaming(ScriptedEngine):
    """Tells each token, and finishes only once the event `hold`, if any, is set."""

    hold = None

    @contextmanager
    def session(self):
        async def generate(request):
            completion = await scripted(request)
            for token in completion.tokens if request.on_tokens else ():
                request.on_tokens([token])
            if self.hold:
                await self.hold.wait()
            return completion

        with super().session() as scripted:
            yield generate


@cache
def chat_of(family):
    return ChatFormat(tiny_tokenizer(family))


def version_of(script, family="smollm2", tools=(), columns=None, context_length=2048, **config):
    engine = Streaming(chat_of(family), script, context_length)
    return Version("v1", None, Agent(AgentConfig(**config), engine.chat, engine, ungraded, tools), tools, columns or {})


@asynccontextmanager
async def served(script=("Hello.",), **options):
    version, access = version_of(script, **options), Access.for_host("localhost")

    async def current():
        return version

    with access.listen(0) as listener:
        async with open_http("run", current, access, listener) as url, client_of(url) as client:
            yield client, version.agent.engine


async def post(client, data, path="chat/completions", **headers):
    headers = {"Content-Type": "application/json"} | {key.replace("_", "-"): value for key, value in headers.items()}
    async with aiohttp.request("POST", f"{client.base_url}{path}", data=data, headers=headers) as response:
        return response.status, await response.json()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@in_a_loop
async def test_a_reply_has_openais_shape_and_the_prompt_is_trainings():
    config = {"system": "Be brief, {name}.", "prompt": "Q: {prompt}", "examples": [*user("1"), *user("2")]}
    async with served(family="llama3", columns={"name": "bot"}, **config) as (client, engine):
        parts = [{"role": "user", "content": [{"type": "text", "text": "Hi <|eot_id|>"}]}]
        reply = await client.chat.completions.create(model="any", messages=parts, n=1, user="me", top_p=None)
        options = {"stream": True, "stream_options": {"include_usage": True}}
        chunks = [chunk async for chunk in await client.chat.completions.create(model="run", messages=parts, **options)]
        assert (await client.models.retrieve("run")).version == "v1"
        with pytest.raises(openai.NotFoundError, match="v1, not v0"):
            await client.chat.completions.create(model="run@v0", messages=parts)
    trained = Agent(AgentConfig(**config), engine.chat, engine, ungraded)
    prompt = trained.prompt_tokens(Task("", "", user("Hi <|eot_id|>"), "", {"name": "bot"}))
    assert [request.prompt for request in engine.requests] == [prompt] * 2
    assert (reply.model, reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        "run@v1",
        "Hello.",
        "stop",
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), 7)
    assert [chunk.choices[0].delta.content for chunk in chunks[1:-2]] == list("Hello.")
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage) == ("stop", reply.usage)


@in_a_loop
async def test_max_tokens_replaces_the_agents_limits():
    async with served(["0123456789"], max_turn_tokens=4) as (client, _):
        for options, content, finish in [
            ({}, "0123", "length"),
            ({"max_tokens": 2}, "01", "length"),
            ({"max_completion_tokens": 10**9}, "0123456789", "stop"),
        ]:
            choice = (await client.chat.completions.create(model="run", messages=user("?"), **options)).choices[0]
            assert (choice.message.content, choice.finish_reason) == (content, finish)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    thought=st.none() | st.text("ab <\n", max_size=6),
    said=st.text("ab <`\né猫", max_size=12),
    stops=st.lists(st.text("ab \n猫", min_size=1, max_size=3), max_size=2),
    family=st.sampled_from(["qwen3", "qwen3_5_think"]),
)
def test_a_stream_adds_up_to_the_whole_reply(thought, said, stops, family):
    if family == "qwen3":
        text = said if thought is None else f"<think>{thought}</think>{said}"
    else:
        text = f"{thought or ''}</think>{said}"  # The template opens the thinking.
    heard = {"content": "", "reasoning_content": ""}

    def hear(part, new):
        heard[part] += new

    question = read_question({"messages": user("?"), "stop": stops})
    plain, live = (
        asyncio.run(Answering(version_of([text], family), question, SampledTurns()).reply(listener))
        for listener in (None, hear)
    )
    said = said.lstrip()
    ends = [said.index(stop) + len(stop) for stop in stops if stop in said]
    said = said[: min(ends, default=None)]
    expected = said[: min((said.index(stop) for stop in stops if stop in said), default=None)].rstrip()
    assert plain.content == live.content == heard["content"] == expected
    assert plain.reasoning == heard["reasoning_content"] == (thought or "").strip()


async def run_as_client(client, result, stream, forget=False):
    """Gives the message with the call, and the final answer."""
    tools, messages = (await client.models.retrieve("run")).tools, user("What is a cat?")
    if stream:
        async with client.chat.completions.stream(model="run", messages=messages, tools=tools) as events:
            choice = (await events.get_final_completion()).choices[0]
    else:
        choice = (await client.chat.completions.create(model="run", messages=messages, tools=tools)).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "look")
    call.id += "-unknown" * forget
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    return choice.message, (await whole(client, messages, tools=tools))[0]


def call_then_answer(family, call):
    def script(request):
        text = chat_of(family).decode(request.prompt)
        return "A pet." if "small animal" in text or "no such word" in text else call

    return script


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("family", CALLS)
@in_a_loop
async def test_the_model_reads_the_same_tokens_whoever_runs_the_tools(family, stream):
    chat = chat_of(family)
    # "cat" is one token, and the model writes two, which its text would not give back.
    before, after = CALLS[family].split("cat")
    call = [*chat.encode_markup(before + "ca"), *chat.encode_markup("t" + after), chat.tokenizer.eos_token_id]
    async with served(call_then_answer(family, call), family=family, tools=[LOOK]) as (client, engine):
        assert (await (streamed if stream else whole)(client, user("What is a cat?")))[0] == "A pet."
        message, answer = await run_as_client(client, "a small animal", stream)
    assert json.loads(message.tool_calls[0].function.arguments) == {"word": "cat"}
    assert (message.content or "", answer) == ("Let me see." * (family != "llama3_1"), "A pet.")
    prompts = [request.prompt for request in engine.requests]
    assert len(prompts) == 4 and prompts[:2] == prompts[2:]


@pytest.mark.parametrize("family", ["smollm2", "qwen2_5", "llama3_1"])
@in_a_loop
async def test_a_history_that_the_server_never_saw_is_written_as_the_agent_would_have(family):
    script = call_then_answer(family, CALLS[family].replace("cat", "dog"))
    async with served(script, family=family, tools=[LOOK], prompt="Q: {prompt}") as (client, engine):
        await whole(client, user("What is a cat?"))
        await run_as_client(client, "Error: no such word", stream=False, forget=True)
    assert engine.chat.decode(engine.requests[1].prompt) == engine.chat.decode(engine.requests[3].prompt)


@in_a_loop
async def test_tool_choice_and_parallel_calls_are_honoured():
    async with served([f"{NATIVE_CALL}\n{NATIVE_CALL}"], family="qwen2_5", tools=[LOOK]) as (client, engine):
        for options, calls in [({}, 2), ({"parallel_tool_calls": False}, 1), ({"tool_choice": "none"}, 0)]:
            reply = await client.chat.completions.create(
                model="run", messages=user("?"), tools=[LOOK.schema], **options
            )
            assert len(reply.choices[0].message.tool_calls or ()) == calls
    assert "Look a word up" not in engine.chat.decode(engine.requests[-1].prompt)


@in_a_loop
async def test_a_fault_of_the_servers_is_logged_and_not_shown(caplog):
    async with served(["```look\nboom\n```\n"], tools=[LOOK]) as (client, _):
        for ask in (whole, streamed):
            with pytest.raises(openai.APIError, match="Its log says why") as failure:
                await ask(client, user("?"))
            assert "secret" not in str(failure.value.body)
    assert caplog.text.count("/secret/path") == 2


def function(**fields):
    return {"tools": [{"type": "function", "function": {"name": "f"} | fields}]}


REFUSED = [
    *(({name: value}, f"`{name}` is not supported") for name, value in [("n", 2), ("logprobs", True), ("top_k", 5)]),
    ({"response_format": {"type": "json_object"}}, "`response_format` is not supported"),
    ({"tool_choice": "required"}, "`tool_choice`"),
    ({"temperature": 3}, "`temperature`"),
    ({"temperature": float("nan")}, "`temperature`"),
    ({"max_tokens": 0}, "`max_tokens`"),
    ({"stop": [""]}, "`stop.0`"),
    (function(strict=True), "`strict` is not supported"),
    (function(parameters={"properties": ["x"]}), "properties"),
    ({"messages": []}, "`messages`"),
    ({"messages": [*user("?"), {"role": "assistant", "content": "!"}]}, "end with"),
    ({"messages": [*user("?"), {"role": "tool", "tool_call_id": "x", "content": "!"}]}, "answers no call"),
    ({"messages": user([{"type": "image_url", "image_url": {"url": "file:///x"}}])}, "only text"),
    ({"messages": user("x" * 3000)}, "tokens, which leaves no room"),
    ({"messages": user("x" * 40_000)}, "prompt leaves no room"),
    ({"columns": {"database": "/other.db"}}, "`database` is no column"),
    ({"columns": {"schema": "x"}}, "This agent takes: passage"),
    ({"columns": {"tone": "rude"}}, "`tone` is no column"),
    ({"columns": {}}, "needs `passage`"),
    ({"metadata": json.loads("[" * 40 + "]" * 40)}, "nested more than 32"),
]


@in_a_loop
async def test_a_bad_request_is_refused_with_the_reason_and_costs_the_engine_nothing():
    async with served(system="{tone} {passage}", columns={"tone": "Be kind."}) as (client, engine):
        sound = {"messages": user("?"), "columns": {"passage": "Cats purr."}}
        for change, reason in REFUSED:
            status, body = await post(client, json.dumps(sound | change))
            assert status == 400 and reason in body["error"]["message"], change
        for data in (b"", b"[]", b"\xff", b"[" * 100_000, b'{"seed": ' + b"9" * 5000 + b"}"):
            assert (await post(client, data))[0] == 400

        async def endless():
            for _ in range(40):
                yield b" " * 65536

        for data in (" " * (limits.MAX_BODY_BYTES + 1), endless()):
            assert (await post(client, data))[0] == 413
        assert engine.requests == []
        assert (await post(client, json.dumps(sound)))[0] == 200
    assert "Be kind. Cats purr." in engine.chat.decode(engine.requests[0].prompt)


KEYS = ["properties", "type", "enum", "required", "$ref", "$defs", "items", "anyOf", "description", "x"]
SCHEMAS = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.sampled_from(["string", "#/$defs/x", "x", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    field=SCHEMAS, rest=st.dictionaries(st.sampled_from(KEYS), SCHEMAS, max_size=2), family=st.sampled_from([*CALLS])
)
def test_any_tool_schema_is_answered_or_refused(field, rest, family):
    body = {"messages": user("?")} | function(name="look", parameters={"properties": {"word": field}} | rest)
    try:
        answering = Answering(version_of([CALLS[family]], family), read_question(body), SampledTurns())
    except limits.Refusal as refusal:
        assert refusal.status == 400
    else:
        assert asyncio.run(answering.reply()).finish in ("stop", "tool_calls")


@in_a_loop
async def test_a_web_page_cannot_call_a_server_that_has_no_key():
    body = json.dumps({"messages": user("?")})
    async with served() as (client, engine):
        for host in ("rebound.example", "localhost.example:80", "127.0.0.1.example", "127.0.0.1@example"):
            assert (await post(client, body, Host=host))[0] == 403
        assert (await post(client, body, Origin="null"))[0] == 403
        for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
            assert (await post(client, body, Content_Type=kind))[0] == 415
        assert (await post(client, body, Content_Encoding="gzip"))[0] == 415
        assert (await post(client, body, "load_lora_adapter"))[0] == 404
        assert engine.requests == []
        for host in ("localhost:1", "[::1]:1", "127.0.0.1"):
            assert (await post(client, body, Host=host))[0] == 200


@in_a_loop
async def test_with_a_key_every_request_needs_it(monkeypatch):
    monkeypatch.setenv("WEIGHTLOOP_API_KEY", "open-sesame")
    assert "sesame" not in repr(Access.for_host("127.0.0.1"))
    async with served() as (client, _):
        for call in (client.models.list(), whole(client, user("?"))):
            with pytest.raises(openai.AuthenticationError):
                await call
        assert (await post(client, "{}", Authorization="Bearer é"))[0] == 401
        assert (await whole(client.with_options(api_key="open-sesame"), user("?")))[0] == "Hello."


@in_a_loop
async def test_too_many_requests_are_refused_and_clients_that_leave_free_their_places(monkeypatch):
    monkeypatch.setattr(limits, "MAX_REQUESTS", 2)
    async with served() as (client, engine):
        engine.hold = asyncio.Event()
        waiting = [asyncio.create_task(ask(client, user("?"))) for ask in (whole, streamed)]
        await until(lambda: engine.open_sessions == 2)
        with pytest.raises(openai.RateLimitError):
            await whole(client, user("?"))
        for task in waiting:
            task.cancel()
        await until(lambda: engine.open_sessions == 0)
        engine.hold.set()
        assert (await whole(client, user("?")))[0] == "Hello."


@in_a_loop
async def test_a_server_that_is_stopped_finishes_its_requests():
    async with served() as (client, engine):
        engine.hold = asyncio.Event()
        reply = asyncio.create_task(post(client, json.dumps({"messages": user("?")})))
        await until(lambda: engine.open_sessions)
        asyncio.get_running_loop().call_later(0.1, engine.hold.set)
    assert (await reply)[1]["choices"][0]["message"]["content"] == "Hello."


@in_a_loop
async def test_an_environment_gets_no_column_from_a_client_and_its_observation_is_not_streamed(tmp_path):
    (tmp_path / "room.py").write_text(
        "class Room:\n    def reset(self, file, **row):\n        return f' See {file}.'\n"
    )
    config = {"environment": f"{tmp_path}/room.py:Room", "system": "{file} {other}"}
    async with open_toolbox(AgentConfig(**config), SandboxConfig()) as tools:
        async with served(tools=tools, columns={"file": "a"}, **config) as (client, _):
            with pytest.raises(openai.BadRequestError, match="takes: none"):
                await whole(client, user("?"), extra_body={"columns": {"other": "/b"}})
        async with served(tools=tools, columns={"file": "a", "other": "b"}, **config) as (client, engine):
            assert (await streamed(client, user("?")))[0] == "Hello."
    assert "? See a." in engine.chat.decode(engine.requests[0].prompt)

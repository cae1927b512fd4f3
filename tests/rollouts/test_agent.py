import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import ScriptedEngine
from tiny_tokenizers import FAMILIES, tiny_tokenizer
from tool_use import chat_for, ends_with_reference, tagged

from weightloop.rollouts.agent import Agent
from weightloop.rollouts.caps import END_OF_THOUGHT, LOW_ON_TOKENS, OUT_OF_CALLS, Caps
from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.config import AgentConfig
from weightloop.rollouts.tools.sql import SQL_TOOLS
from weightloop.rollouts.tools.tool import Tool
from weightloop.trainer import load_config
from weightloop.verifiers.base import Settings
from weightloop.verifiers.task import Task, Verdict

TEXT_FAMILIES = ("smollm2", "llama3", "gemma", "gemma3")
QUERY = "SELECT age FROM pets"
SQL = {"tools": ["sql"]}


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    path = tmp_path_factory.mktemp("agent") / "pets.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE pets (name, age); INSERT INTO pets VALUES ('Tom', 12)")
    return Task("id", "group", [{"role": "user", "content": "How old?"}], "12", {"database": str(path)})


def agent_for(family, script, context=8192, verifier=ends_with_reference, extra_tools=(), **config):
    chat = chat_for(family) if isinstance(family, str) else family
    return Agent(
        AgentConfig(**config),
        chat,
        ScriptedEngine(chat, script, context),
        verifier,
        [*(SQL_TOOLS[name] for name in config.get("tools", ())), *extra_tools],
    )


def run(agent, task, **options):
    return asyncio.run(agent.run(task, None, **{"seed": 0, "temperature": 1.0, **options}))


def sql_call(family, query=QUERY):
    if family in TEXT_FAMILIES:
        return f"```sql\n{query}\n```\n"
    if family.startswith("llama"):
        return json.dumps({"name": "sql", "parameters": {"query": query}})
    if family == "qwen3_5_think":
        return f"<tool_call>\n<function=sql>\n<parameter=query>\n{query}\n</parameter>\n</function>\n</tool_call>"
    return tagged("sql", query=query)


def after_prefill(family, *replies):
    return [f"hm</think>{reply}" if "think" in family else reply for reply in replies]


def sampled_text(agent, episode):
    return agent.chat.decode([episode.tokens[position] for position in episode.sampled_positions])


def assert_limited(episode, ending):
    assert (episode.ending, episode.answer, episode.verdict.score) == (ending, None, 0.0)


class TestTokens:
    @pytest.mark.parametrize("family", FAMILIES)
    def test_query_then_answer(self, task, family):
        script = after_prefill(family, sql_call(family), "12")
        agent = agent_for(family, script, system="Be brief.", **SQL)
        episode = run(agent, task)

        assert (episode.ending, episode.answer, episode.verdict.score) == ("answered", "12", 1.0)
        assert [(call.arguments, call.observation, call.ok) for call in episode.calls] == [
            ({"query": QUERY}, "12", True)
        ]
        assert episode.tokens[: episode.prompt_length] == agent.prompt_tokens(task)
        end = agent.chat.decode([agent.engine.end_id])
        assert sampled_text(agent, episode) == script[0] + ("" if family in TEXT_FAMILIES else end) + script[1] + end
        assert episode.sampled_positions == [i for step in episode.steps for i in range(step.start, step.end)]
        assert episode.tokens.count(agent.chat.tokenizer.bos_token_id) == bool(FAMILIES[family].bos)

    @pytest.mark.parametrize("family", ["qwen2_5", "qwen3", "llama3_1"])
    def test_a_native_conversation_equals_the_templates_own(self, task, family):
        agent = agent_for(family, [sql_call(family), "12"], **SQL)
        episode = run(agent, task)
        call = {"type": "function", "function": {"name": "sql", "arguments": {"query": QUERY}}}
        exchange = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "12"}]
        expected = agent.chat.encode_prompt([*task.messages, *exchange], [SQL_TOOLS["sql"].schema])
        assert agent.chat.decode(episode.tokens[: episode.steps[1].start]) == agent.chat.decode(expected)

    @pytest.mark.parametrize("call", ["```sql\nSELECT 1\n```\nResult: made up", "```sql\nSELECT 1\n```"])
    def test_the_text_protocol_ends_the_turn_once(self, task, call):
        agent = agent_for("smollm2", [call, "1"], **SQL)
        system, _, *later = agent.chat.decode(run(agent, task).tokens).split("<|im_end|>")
        assert "```sql" in system
        assert [turn.strip() for turn in later] == [
            "<|im_start|>assistant\n```sql\nSELECT 1\n```",
            "<|im_start|>user\nResult:\n1",
            "<|im_start|>assistant\n1",
            "",
        ]

    def test_the_sql_tool_is_introduced_as_released_checkpoints_learnt_it(self, task):
        text, native = (chat_for(f).decode(agent_for(f, [], **SQL).prompt_tokens(task)) for f in ("smollm2", "qwen3"))
        assert text.startswith(
            "<|im_start|>system\nRun a SQLite query on the database. To do so, write the query in a ```sql block.\n"
            "Read the result, then answer without a block.<|im_end|>"
        )
        assert (
            '{"type": "function", "function": {"name": "sql", "description": "Run a SQLite query on the database.", '
            '"parameters": {"type": "object", "properties": {"query": {"description": "One SELECT statement.", '
            '"type": "string"}}, "required": ["query"]}}}'
        ) in native

    def test_sampled_tokens_are_not_encoded_again(self, task):
        chat = chat_for("smollm2")
        assert len(chat.encode_text("cat")) == 1
        turn = [*chat.encode_text("ca"), *chat.encode_text("t"), *chat.encode_text(sql_call("smollm2"))]
        episode = run(agent_for(chat, [turn, "12"], **SQL), task)
        assert episode.tokens[episode.steps[0].start : episode.steps[0].end] == turn

    def test_earlier_thinking_stays_in_the_context(self, task):
        agent = agent_for("qwen3", [f"<think>one</think>{sql_call('qwen3')}", "<think>two</think>12"], **SQL)
        episode = run(agent, task)
        assert "<think>one</think>" in agent.chat.decode(agent.engine.requests[-1].prompt)
        for request in agent.engine.requests:
            assert episode.tokens[: len(request.prompt)] == request.prompt

    @pytest.mark.parametrize("family", FAMILIES)
    def test_a_result_never_holds_a_control_token(self, task, family):
        chat = chat_for(family)
        hostile = chat.decode(sorted(chat.control_ids))

        def controls(value):
            call = sql_call(family, f"SELECT CAST(x'{value.encode().hex()}' AS TEXT)")
            episode = run(agent_for(chat, after_prefill(family, call, "12"), **SQL), task)
            assert value in chat.decode(episode.tokens[episode.steps[0].end :])
            return [token for token in episode.tokens if token in chat.control_ids]

        assert controls(hostile) == controls("plain")

    def test_any_end_token_finishes_and_a_cut_off_turn_gains_none(self, task):
        chat = ChatFormat(tiny_tokenizer("smollm2"), [9])
        finished = run(agent_for(chat, [[5, 9]], max_turn_tokens=2), task)
        assert (finished.ending, finished.answer) == ("answered", chat.decode([5]))
        cut = run(agent_for(chat, [[5, 6]], max_turn_tokens=2), task)
        assert_limited(cut, "token_limit")
        assert cut.tokens[cut.prompt_length :] == [5, 6]


class TestThinking:
    def test_only_what_follows_is_graded_or_parsed(self, task):
        episode = run(agent_for("qwen3", [f"<think>{sql_call('qwen3')}</think>\n\n7"], **SQL), task)
        assert (episode.answer, episode.calls) == ("7", [])

    def test_a_block_in_the_thinking_does_not_end_the_turn(self, task):
        episode = run(agent_for("smollm2", [f"<think>{sql_call('smollm2')}</think>12"], **SQL), task)
        assert (episode.answer, episode.calls) == ("12", [])

    @pytest.mark.parametrize(("family", "reply"), [("qwen3", "<think>perhaps 12"), ("qwen3_5_think", "perhaps 12")])
    def test_unfinished_thinking_scores_zero(self, task, family, reply):
        assert run(agent_for(family, [reply]), task).verdict.score == 0
        length = len(chat_for(family).encode_markup(reply))
        assert_limited(run(agent_for(family, [reply, "x" * 9 + "12"], max_tokens=length), task), "token_limit")

    @pytest.mark.parametrize(("family", "opening"), [("qwen3", "<think>"), ("qwen3_thinking_2507", "")])
    @pytest.mark.parametrize("max_turn_tokens", [3, 50])
    def test_the_cap_closes_the_thinking_unsampled(self, task, family, opening, max_turn_tokens):
        agent = agent_for(family, [opening + "x" * 99, "12"], max_thinking_tokens=10, max_turn_tokens=max_turn_tokens)
        episode = run(agent, task)
        assert (episode.answer, episode.generated_tokens, len(episode.steps)) == ("12", 13, 1)
        assert episode.steps[0].text.startswith("<think>") and episode.steps[0].text.endswith("x\n</think>\n\n12")
        assert "</think>" not in sampled_text(agent, episode)

    @pytest.mark.parametrize("thought", ["", "x" * 40])
    def test_thinking_leaves_the_turn_its_tokens(self, task, thought):
        assert run(agent_for("qwen3", [f"<think>{thought}</think>xx12"], max_turn_tokens=5), task).answer == "xx12"
        episode = run(agent_for("qwen3", [f"<think>{thought}</think>xxx12"], max_turn_tokens=5), task)
        assert_limited(episode, "token_limit")

    def test_template_arguments_apply_to_every_turn(self, task):
        agent = agent_for("qwen3", [sql_call("qwen3"), "12"], template_arguments={"enable_thinking": False}, **SQL)
        assert run(agent, task).answer == "12"
        assert all(agent.chat.decode(request.prompt).endswith("</think>\n\n") for request in agent.engine.requests)


class Pair(Settings):
    a: int
    b: int


async def add(task, pair):
    return str(pair.a + pair.b)


class TestCalls:
    @pytest.mark.parametrize(
        ("family", "call", "problem"),
        [
            ("qwen3", "<tool_call>{oops</tool_call>", "malformed"),
            ("qwen3", "<tool_call>[1]</tool_call>", "malformed"),
            ("qwen3", "<tool_call></tool_call>", "malformed"),
            ("qwen3", sql_call("qwen3").removesuffix("</tool_call>"), "not closed"),
            ("qwen3", tagged("shell"), "no tool named 'shell'"),
            ("qwen3", tagged("\ud800"), "no tool named"),
            ("qwen3", tagged("sql", text="SELECT 1"), "wrong arguments"),
            ("qwen3_5_think", "<tool_call>sql</tool_call>", "malformed"),
            ("llama3_1", sql_call("llama3_1")[:-3], "not closed"),
            ("llama3_1", sql_call("llama3_1", "SELECT colour FROM pets"), "colour"),
            ("smollm2", "```sql\nSELECT 1", "lines of their own"),
            ("smollm2", "```sql SELECT 1```", "lines of their own"),
            ("smollm2", sql_call("smollm2", "SELECT colour FROM pets"), "colour"),
        ],
    )
    def test_a_bad_call_is_an_observation(self, task, family, call, problem):
        agent = agent_for(family, after_prefill(family, call, "12"), **SQL)
        episode = run(agent, task)
        (call,) = episode.calls
        assert not call.ok and problem in call.observation
        assert "Error: " in agent.chat.decode(episode.tokens[episode.steps[0].end :])
        assert episode.verdict.score == 1

    @pytest.mark.parametrize("family", ["qwen3", "smollm2"])
    def test_a_cut_off_call_is_not_run(self, task, family):
        length = len(chat_for(family).encode_markup(sql_call(family)))
        episode = run(agent_for(family, [sql_call(family)], max_turn_tokens=length - 1, **SQL), task)
        assert_limited(episode, "token_limit")
        assert episode.calls == []

    def test_another_languages_block_does_not_end_the_turn(self, task):
        episode = run(agent_for("smollm2", ["```python\nx\n```\nso 12"], **SQL), task)
        assert (episode.answer, len(episode.steps)) == ("```python\nx\n```\nso 12", 1)

    def test_without_tools_a_block_is_an_answer(self, task):
        assert run(agent_for("smollm2", [sql_call("smollm2")]), task).answer == sql_call("smollm2").strip()

    def test_a_block_holds_json_for_several_parameters(self, task):
        script = ["```add\n5, 7\n```\n", '```add\n{"a": 5, "b": 7}\n```\n', "12"]
        episode = run(agent_for("smollm2", script, extra_tools=[Tool("add", "Add.", Pair, add)]), task)
        assert [call.ok for call in episode.calls] == [False, True]
        assert episode.calls[1].observation == "12"

    def test_an_edited_template_still_calls_natively(self, task):
        tokenizer = tiny_tokenizer("qwen2_5")
        tokenizer.chat_template = tokenizer.chat_template.replace("Alibaba Cloud", "someone")
        assert run(agent_for(ChatFormat(tokenizer), [sql_call("qwen2_5"), "12"], **SQL), task).calls[0].ok

    def test_calls_in_one_turn_run_together(self, task):
        barrier = asyncio.Barrier(2)

        async def meet(task, pair):
            await asyncio.wait_for(barrier.wait(), 10)
            return await add(task, pair)

        script = [tagged("add", a=1, b=2) + "\n" + tagged("add", a=3, b=4), "12"]
        episode = run(agent_for("qwen3", script, extra_tools=[Tool("add", "Add.", Pair, meet)]), task)
        assert [call.observation for call in episode.calls] == ["3", "7"]

    def test_our_own_fault_is_an_error_and_not_a_zero(self, task):
        async def broken(*_):
            raise OSError("disk gone")

        tool = run(agent_for("qwen3", [tagged("add", a=1, b=2)], extra_tools=[Tool("add", "", Pair, broken)]), task)
        assert tool.ending == "tool_error"
        for episode in (tool, run(agent_for("qwen3", ["12"], verifier=broken), task)):
            assert episode.verdict.score is None and "disk gone" in episode.verdict.reason


class TestLimits:
    def test_turns(self, task):
        episode = run(agent_for("smollm2", lambda _: sql_call("smollm2"), max_turns=3, **SQL), task)
        assert_limited(episode, "turn_limit")
        assert (len(episode.steps), len(episode.tokens)) == (3, episode.steps[-1].end)

    def test_tokens_add_up_over_turns(self, task):
        episode = run(agent_for("smollm2", lambda _: sql_call("smollm2"), max_tokens=40, **SQL), task)
        assert_limited(episode, "token_limit")
        assert (episode.generated_tokens, len(episode.steps)) == (40, 2)

    def test_context(self, task):
        history = len(agent_for("smollm2", []).prompt_tokens(task))
        agent = agent_for("smollm2", ["x" * 99], context=history + 4, max_turn_tokens=16)
        assert_limited(run(agent, task), "context_limit")
        assert [request.max_tokens for request in agent.engine.requests] == [4]

        too_long = run(agent, task, hint="x" * 10)
        assert_limited(too_long, "context_limit")
        assert (too_long.steps, agent.engine.open_sessions) == ([], 0)

    @pytest.mark.parametrize("family", ["smollm2", "qwen3", "qwen3_5_think", "llama3_1"])
    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(data=st.data())
    def test_whatever_is_sampled_the_limits_hold(self, task, family, data):
        call = sql_call(family)
        pieces = [call, call[:25], call[25:], "<think>", "</think>", "\n```\n", "<tool_call>", "}", "12", "x" * 30]
        replies = st.lists(st.sampled_from(pieces), max_size=4).map("".join)
        caps = {
            name: data.draw(st.integers(1, 200)) for name in ("max_tokens", "max_turn_tokens", "max_thinking_tokens")
        }
        spare, calls = data.draw(st.none() | st.integers(1, 400)), data.draw(st.none() | st.integers(1, 2))
        total = spare and len(agent_for(family, [], **SQL).prompt_tokens(task)) + spare
        caps |= {"max_total_tokens": total, "max_tool_calls": calls}
        agent = agent_for(family, lambda _: data.draw(replies), **caps, **SQL)
        agent.engine.context_length = len(agent.prompt_tokens(task)) + data.draw(st.integers(1, 400))
        episode = run(agent, task)

        assert len(episode.tokens) == len(episode.logprobs) <= agent.engine.context_length
        assert episode.generated_tokens <= caps["max_tokens"]
        assert total is None or len(episode.tokens) <= total
        assert calls is None or sum(call.ok for call in episode.calls) <= calls
        for step in episode.steps:
            sampled = sum(step.start <= position < step.end for position in episode.sampled_positions)
            assert 0 < sampled <= caps["max_turn_tokens"] + caps["max_thinking_tokens"]
        assert episode.verdict.score is not None
        assert (episode.answer is None) == (episode.ending != "answered")


class TestNearACap:
    @pytest.mark.parametrize("family", FAMILIES)
    def test_an_episode_that_stays_clear_is_told_nothing(self, task, family):
        script = after_prefill(family, sql_call(family), "12")
        free = run(agent_for(family, script, max_turns=2, **SQL), task)
        caps = {"max_tokens": 2 * free.generated_tokens, "max_total_tokens": 2 * len(free.tokens), "max_tool_calls": 2}
        capped = run(agent_for(family, script, max_turns=2, **caps, **SQL), task)
        assert capped == free
        assert not any(step.notice for step in free.steps)

    def test_the_quick_start_cannot_come_near_before_its_last_turn(self):
        agent = load_config("quickstart").agent
        assert Caps(agent, 0).until_near(agent.max_turn_tokens, 0) > 0

    @pytest.mark.parametrize("family", FAMILIES)
    @pytest.mark.parametrize("cap", ["max_tokens", "max_total_tokens", "max_tool_calls"])
    def test_the_agent_is_told_without_loss_and_answers(self, task, family, cap):
        script = after_prefill(family, sql_call(family, QUERY + " " * 400), "12")
        free = run(agent_for(family, script, max_turn_tokens=999, **SQL), task)
        size = {"max_tokens": free.generated_tokens + 40, "max_total_tokens": len(free.tokens) + 100}.get(cap, 1)
        agent = agent_for(family, script, max_turn_tokens=999, **{cap: size}, **SQL)
        episode = run(agent, task)
        first, second = episode.steps
        notice = OUT_OF_CALLS if cap == "max_tool_calls" else LOW_ON_TOKENS
        assert first.observations == ["12", notice]
        assert f"12\n\n{notice}" in agent.chat.decode(episode.tokens[first.end : second.start]).replace("\\n", "\n")
        assert set(episode.logprobs[first.end : second.start]) == {None}
        assert episode.verdict.score == 1

    def test_calls_past_the_cap_are_not_run(self, task):
        ran = []

        async def note(task, pair):
            ran.append(pair.a)
            return "noted"

        script = ["\n".join(tagged("add", a=a, b=0) for a in (1, 2, 3)), tagged("add", a=4, b=0)]
        episode = run(agent_for("qwen3", script, extra_tools=[Tool("add", "", Pair, note)], max_tool_calls=2), task)
        assert (ran, [call.ok for call in episode.calls]) == ([1, 2], [True, True, False])
        assert_limited(episode, "call_limit")

    def test_a_result_too_long_for_the_total_is_withheld(self, task):
        script = [sql_call("smollm2", "SELECT hex(zeroblob(200)) FROM pets, (VALUES (1), (2), (3), (4))"), "12"]
        total = len(agent_for("smollm2", [], **SQL).prompt_tokens(task)) + 250
        agent = agent_for("smollm2", script, max_total_tokens=total, **SQL)
        episode = run(agent, task)
        assert "too long" in episode.steps[0].notice and "0000" not in agent.chat.decode(episode.tokens)
        assert episode.verdict.score == 1

    @pytest.mark.parametrize(("family", "opening"), [("qwen3", "<think>"), ("qwen3_thinking_2507", "")])
    def test_thinking_is_closed_in_time_to_answer(self, task, family, opening):
        agent = agent_for(family, [opening + "x" * 999, "12"], max_tokens=100)
        episode = run(agent, task)
        assert (episode.answer, episode.generated_tokens) == ("12", 83)
        assert END_OF_THOUGHT in episode.steps[0].text and END_OF_THOUGHT not in sampled_text(agent, episode)

    @pytest.mark.parametrize("family", ["smollm2", "qwen3"])
    def test_an_answer_is_not_interrupted(self, task, family):
        assert run(agent_for(family, ["x" * 97 + "12"], max_tokens=100), task).answer == "x" * 97 + "12"


class TestRequests:
    def test_seeds_differ_by_turn_and_episode_and_repeat(self, task):
        agent = agent_for("smollm2", [sql_call("smollm2"), "12"], **SQL)
        for seed in (0, 1, 0):
            run(agent, task, seed=seed)
        seeds = [request.seed for request in agent.engine.requests]
        assert len(set(seeds)) == 4 and seeds[:2] == seeds[4:]

    def test_policy_version(self, task):
        agent, adapter = agent_for("smollm2", ["12"]), SimpleNamespace(version="v1")
        assert asyncio.run(agent.run(task, adapter, seed=0, temperature=0.5)).policy_version == "v1"
        assert (agent.engine.requests[0].adapter, agent.engine.requests[0].temperature) == (adapter, 0.5)
        assert run(agent, task).policy_version == "base"

    def test_sessions_open_together_and_close_before_verifying(self, task):
        async def count_sessions(task, answer):
            return Verdict(1.0, str(agent.engine.open_sessions))

        async def three():
            episodes = asyncio.gather(*(agent.run(task, None, seed=seed, temperature=1) for seed in range(3)))
            await asyncio.sleep(0)
            assert agent.engine.open_sessions == 3
            return await episodes

        agent = agent_for("smollm2", ["12"], verifier=count_sessions)
        assert [episode.verdict.reason for episode in asyncio.run(three())] == ["2", "1", "0"]

    def test_a_prompt_is_encoded_once_for_each_task_and_hint(self, task, monkeypatch):
        agent, encoded = agent_for("smollm2", ["12"]), []
        encode = agent.chat.encode_prompt
        monkeypatch.setattr(agent.chat, "encode_prompt", lambda *args: encoded.append(args) or encode(*args))
        for hint in (None, "It is 12.", None, "It is 12."):
            run(agent, task, hint=hint)
        assert [messages[-1]["content"] for messages, _ in encoded] == ["How old?", "How old?\n\nIt is 12."]
        namesake = replace(task, messages=[{"role": "user", "content": "Who?"}])
        assert agent.prompt_tokens(namesake) != agent.prompt_tokens(task)

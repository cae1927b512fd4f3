import asyncio
import json
import pickle
import re
from dataclasses import replace

import pytest
import torch
from constrained import (
    KINDS,
    REGEX,
    SCHEMA,
    agent_of,
    attempts,
    chat_of,
    is_schema,
    largest_gap,
    recording_tools,
    samples_of,
    task_of,
)
from scripted import ScriptedEngine
from tiny_models import new_learner, random_adapter, save_tiny_model, stock_model
from tiny_tokenizers import FAMILIES, tiny_tokenizer

from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.constraints.grammar import Span
from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.trainer.agreement import sampler_gap
from weightloop.trainer.credit.samples import imitation_sample
from weightloop.trainer.learner.sample import Sample
from weightloop.verifiers.base import InputError

ON_TOOLS = {"answer": {"regex": "yes|no"}, "tools": {"note": {"regex": REGEX}, "pick": {"json_schema": SCHEMA}}}


def sampled(source, constraints, count, tools=(), adapter=None, temperature=1.0, **settings):
    chat = chat_of(source)
    agent = agent_of(chat, EmbeddedEngine(source.load(), chat.decode), constraints, tools, **settings)
    return asyncio.run(attempts(agent, count, adapter, temperature))


def scripted(template, constraints, script, tools=(), **settings):
    chat = ChatFormat(tiny_tokenizer(template))
    agent = agent_of(chat, ScriptedEngine(chat, script), constraints, tools, max_turn_tokens=200, **settings)
    return asyncio.run(attempts(agent, 1))[0]


@pytest.mark.parametrize("kind", KINDS)
def test_of_2000_answers_none_that_finished_breaks_its_constraint(tiny_source, kind):
    constraint, is_valid = KINDS[kind]
    episodes = sampled(tiny_source(), {"answer": {kind: constraint}}, 2000, max_turn_tokens=16)
    answers = [episode.answer for episode in episodes if episode.ending == "answered"]
    assert len(answers) > 300
    assert len(set(answers)) > 20
    assert [answer for answer in answers if not is_valid(answer)] == []
    assert all(e.answer is None and e.verdict.score == 0 for e in episodes if e.ending != "answered")


@pytest.mark.parametrize(("family", "cap"), [("llama", 26), ("qwen3", 58)])
def test_only_whole_calls_that_keep_their_constraints_are_run(tiny_source, family, cap):
    ran = []
    tools, episodes = recording_tools(ran), []
    for tool in tools:  # Hot, since a random model may all but never call.
        constraints = ON_TOOLS | {"tools": {tool.name: ON_TOOLS["tools"][tool.name]}}
        episodes += sampled(tiny_source(family), constraints, 50, [tool], temperature=9, max_turn_tokens=cap)
    texts, objects = [a["text"] for a in ran if "text" in a], [a for a in ran if "text" not in a]
    assert texts
    assert objects
    assert all(re.fullmatch(REGEX, text) for text in texts)
    assert all(map(is_schema, objects))
    assert all(call.ok for episode in episodes for call in episode.calls)
    assert len(ran) == sum(len(episode.calls) for episode in episodes)
    cut = [episode for episode in episodes if episode.ending == "token_limit"]
    assert cut
    assert not any(episode.steps[-1].calls for episode in cut)
    assert {episode.answer for episode in episodes} == {"yes", "no", None}


# Between them: fenced and native calls, thinking, a soft cap, a second end token, and the plain path.
@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2", "granite"])
def test_the_learner_agrees_with_the_sampler_only_over_the_same_masks(tiny_source, family):
    learner = new_learner(tiny_source(family))
    adapter = random_adapter(learner)
    episodes = sampled(tiny_source(family), ON_TOOLS, 10, recording_tools([]), adapter, 0.7, max_turn_tokens=60)
    samples = samples_of(episodes)
    assert largest_gap(learner, samples, adapter, 0.7) < 1e-3
    assert largest_gap(learner, pickle.loads(pickle.dumps(samples)), adapter, 0.7) < 1e-3
    assert largest_gap(learner, [replace(sample, spans=()) for sample in samples], adapter, 0.7) > 1
    assert sampler_gap(learner, episodes, adapter, 0.7) < 1e-4


def test_a_token_that_only_the_model_has_is_never_sampled(tmp_path):
    source = save_tiny_model(tmp_path)
    model = stock_model(source)
    model.resize_token_embeddings(341, mean_resizing=False)
    model.save_pretrained(tmp_path)
    episodes = sampled(source, {"answer": {"regex": ".{5}"}}, 30)
    assert max(max(episode.tokens) for episode in episodes) < len(chat_of(source).tokenizer)
    assert largest_gap(new_learner(source), samples_of(episodes)) < 1e-3


@pytest.mark.parametrize("family", ["llama", "gemma2", "granite"])
@pytest.mark.parametrize("pack_tokens", [None, 16])
def test_the_gradient_equals_a_plain_masked_reference(tiny_source, tmp_path, family, pack_tokens):
    source = tiny_source(family)
    chat, learner = chat_of(source), new_learner(source, pack_tokens=pack_tokens)
    learner.load(adapter := random_adapter(learner))
    # The same tokens under two constraints and under none, with one free token before them.
    tokens = [5, 6, 7, 8, *chat.encode_text("1231")]
    samples, allowed = [], []
    for number, digits in enumerate(["123", "0123456789", None]):
        spans = [Span(4, 8, chat.vocabulary.grammar(f"start: /[{digits}]{{9}}/"))] if digits else []
        samples.append(Sample(tokens, range(3, 8), [number - 0.6] * 5, spans=spans))
        allowed.append([chat.encode_text(digit)[0] for digit in digits] if digits else slice(None))
    learner.backward(samples)

    reference = stock_model(source, adapter, tmp_path)
    logits = reference(input_ids=torch.tensor([tokens])).logits[0]
    loss = 0
    for sample, among in zip(samples, allowed, strict=True):
        for at, weight in zip(sample.positions, sample.weights, strict=True):
            row = logits[at - 1]
            loss -= weight * (row[tokens[at]] - (row[among] if at >= 4 else row).logsumexp(0)) / 15
    loss.backward()
    wanted = {name: p.grad for name, p in reference.named_parameters() if p.requires_grad}
    found = {name: p.grad for name, p in learner.model.named_parameters() if p.requires_grad}
    torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-5)


def test_rows_that_share_a_prompt_keep_their_own_constraints(tiny_source):
    chat = chat_of(tiny_source())
    engine = EmbeddedEngine(tiny_source().load(), chat.decode)
    agents = [agent_of(chat, engine, each) for each in ({"answer": {"regex": "a+"}}, {"answer": {"regex": "7"}}, None)]

    async def together():
        return await asyncio.gather(*(attempts(agent, 3) for agent in agents))

    letters, digits, free = asyncio.run(together())
    assert all(set(episode.steps[0].text.strip()) == {"a"} for episode in letters)
    assert {episode.answer for episode in digits} == {"7"}
    assert [e.tokens for e in free] == [e.tokens for e in asyncio.run(attempts(agents[2], 3))]


def test_thinking_is_free_and_the_reply_after_it_is_not(tiny_source):
    episodes = sampled(tiny_source("qwen3"), {"answer": {"regex": "yes|no"}}, 40)
    thinkers = [episode for episode in episodes if episode.answer and "<think>" in episode.steps[0].text]
    assert len({episode.steps[0].text for episode in thinkers}) > 5
    assert {episode.answer for episode in thinkers} == {"yes", "no"}
    assert all(len(episode.spans) == 2 and episode.spans[0].end < episode.spans[1].start for episode in thinkers)
    silent = sampled(
        tiny_source("qwen3"), {"answer": {"regex": "a"}}, 20, template_arguments={"enable_thinking": False}
    )
    assert {episode.steps[0].text.strip() for episode in silent} == {"a"}


def test_thinking_is_closed_near_the_cap_so_that_the_constrained_reply_still_comes(tiny_source):
    settings = {"max_tokens": 20, "max_thinking_tokens": 100}
    episodes = sampled(tiny_source("qwen3"), {"answer": {"regex": "y|n"}}, 40, **settings)
    assert any("almost out of tokens" in episode.steps[0].text and episode.answer for episode in episodes)


def test_removing_a_hint_moves_the_spans(tiny_source):
    (episode,) = sampled(tiny_source(), {"answer": {"regex": "[0-9]{4}"}}, 1)
    sample = imitation_sample(episode, [1, 2])
    assert sample.masks() == samples_of([episode])[0].masks()
    assert all(sample.masks())


@pytest.mark.parametrize("template", FAMILIES)
@pytest.mark.parametrize("note", [{"regex": '^a"b$'}, {"grammar": 'start: "a\\"b"'}])
def test_each_template_s_own_call_is_allowed_and_read_back(template, note):
    chat, ran = ChatFormat(tiny_tokenizer(template)), []
    agent = agent_of(chat, None, {"tools": {"note": note}}, recording_tools(ran))
    native = agent.rules._native
    grammar = agent.rules.grammar(task_of())
    for text, allowed in (('a"b', True), ("ab", False)):
        call = f"Well.\n```note\n{text}\n```\n"
        if native:
            call = f"{native.opening}note{native.middle}{json.dumps({'text': text})}{native.closing}"
        assert grammar.accepts(chat.encode_markup(call)) == allowed
        assert agent.rules.allow(task_of(), call) == allowed
    assert grammar.accepts(chat.encode_text("Any answer,\nat all."))
    assert bool(native) == (
        "regex" in note and template in ("qwen2_5", "qwen3", "qwen3_thinking_2507", "llama3_1", "llama3_2")
    )


@pytest.mark.parametrize(
    "note", [{"regex": "^[ab\n]+$"}, {"grammar": "start: /[ab\\n]+/"}, {"grammar": 'start: (/[ab]/ "\\n")+'}]
)
def test_a_text_that_may_end_with_a_newline_can_be_closed(note):
    ran = []
    scripted("smollm2", {"tools": {"note": note}}, ["```note\na\nb\n```\n", "Done."], recording_tools(ran))
    assert ran == [{"text": "a\nb"}]


def test_text_before_the_marker_is_free():
    constraints = {"answer": {"regex": r"\d+", "after": "Answer:"}}
    assert scripted("smollm2", constraints, ["Two and two.\nAnswer: 4"]).answer == "Two and two.\nAnswer: 4"
    script = ["I will note it.\n```note\nany\n```\n", "Answer: 4"]
    assert scripted("smollm2", constraints, script, recording_tools([])).answer == "Answer: 4"
    for broken in ("Two and two.", "Answer: four", "Answer: 4 Answer: 5"):
        assert scripted("smollm2", constraints, [broken]).ending == "constraint"


def test_an_engine_that_ignores_the_grammar_is_our_error_and_nothing_is_run():
    ran = []
    episode = scripted("smollm2", ON_TOOLS, ["```note\nzzz\n```\n"], recording_tools(ran))
    assert (episode.ending, episode.verdict.score, ran) == ("constraint", None, [])


@pytest.mark.parametrize(
    ("constraints", "reply"),
    [
        ({"answer": {"json_schema": {"type": "string"}}}, '"a</think>b"'),
        ({"tools": {"note": {"regex": "a[^z]*z"}}}, "```note\na\n```\nz\n```\n"),
    ],
)
def test_a_reply_that_would_be_misread_fails(constraints, reply):
    ran = []
    episode = scripted("smollm2", constraints, [reply], recording_tools(ran))
    assert (episode.ending, episode.verdict.score, episode.answer, ran) == ("constraint", 0, None, [])


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ({"nope": {"regex": "a"}}, "not among the agent's tools"),
        ({"note": {"json_schema": {}}}, "Use regex"),
        ({"pick": {"regex": "a"}}, "Use json_schema"),
        ({"note": {"sql": True}}, "needs a database"),
        ({"pick": {"json_schema": {"type": "string"}}}, "cannot be enforced"),
    ],
)
def test_a_constraint_that_does_not_fit_its_tool_is_refused(tools, message):
    with pytest.raises(InputError, match=message):
        agent_of(ChatFormat(tiny_tokenizer("smollm2")), None, {"tools": tools}, recording_tools([])).prompt_tokens(
            task_of()
        )

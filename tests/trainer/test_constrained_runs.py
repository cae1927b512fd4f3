"""Constraints from the config file to the served answer."""

import json
import re

import openai
import pytest
from made_runs import make_run
from serving_support import client_of, streamed, user, whole
from tiny_models import new_learner, random_adapter
from vllm_support import in_a_loop

from weightloop.rollouts.model.loading import ModelSource
from weightloop.trainer import InputError, ask, check, evolve, export, load_config, open_server
from weightloop.trainer.learner.learner import Learner

ANSWER = r"0 to [1-4]"


def test_star_and_grpo_train_under_the_masks_that_they_sampled_under(toy_job, tmp_path, monkeypatch):
    steps, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda self, s, *a, **k: steps.append(s) or step(self, s, *a, **k))
    settings = ["rehearsal=0", "star.tasks=16", "grpo.steps=2", "grpo.kl_weight=0.1", "stages=[star, grpo, star]"]
    config = load_config(toy_job, [f"agent.constraints.answer.regex={ANSWER}", *settings])
    summary = evolve(config, tmp_path / "run", progress=False)

    samples = [sample for batch in steps for sample in batch]
    assert {sample.reference_logprobs is None for sample in samples} == {True, False}
    for sample in samples:
        for mask, at in zip(sample.masks(), sample.positions, strict=True):
            assert int.from_bytes(mask, "little") >> sample.tokens[at] & 1
    # Where one token is allowed it is certain, for the reference too.
    assert all(sample.reference_logprobs[-1] == 0 for sample in samples if sample.reference_logprobs)
    assert re.fullmatch(ANSWER, ask(f"{summary.run}@candidate", "Tell a story.").answer)
    export(f"{summary.run}@candidate", tmp_path / "exported")
    assert re.fullmatch(ANSWER, ask(str(tmp_path / "exported"), "Tell a story.").answer)
    with pytest.raises(InputError, match=r"different run: agent\.constraints was"):
        evolve(load_config(toy_job, settings), summary.run, progress=False)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ({"regex": "(a"}, "agent.constraints.answer.*the regex cannot be enforced"),
        ({"regex": "(?=a)a"}, "the regex cannot be enforced"),
        ({"grammar": "start: missing"}, "the grammar cannot be enforced.*missing"),
        ({"grammar": "start: <no_such_token>"}, "cannot be enforced"),
        ({"json_schema": {"type": "text"}}, r"the schema is wrong at \$.type"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "cannot be enforced.*uniqueItems"),
        ({"json_schema": {"$ref": "#/$defs/gone"}}, "cannot be enforced"),
        ({"grammar": f'start: {"(" * 20_000}"a"{")" * 20_000}'}, "cannot be enforced"),
        ({"regex": "a", "sql": True}, "exactly one of"),
        ({"sql": True}, "needs a database"),
    ],
)
def test_a_bad_constraint_fails_before_weights_load(toy_job, monkeypatch, constraint, message):
    monkeypatch.setattr(ModelSource, "load_stock", lambda _: pytest.fail("weights were loaded"))
    with pytest.raises(InputError, match=message):
        check(load_config(toy_job, [f"agent.constraints.answer={json.dumps(constraint)}"]))


@in_a_loop
async def test_a_server_keeps_the_constraints_whoever_runs_the_tools(tiny_source, tmp_path):
    source = tiny_source()
    constraints = {"answer": {"regex": "yes|no"}, "tools": {"note": {"regex": "[a-c]{3}"}}}
    (tmp_path / "tools.py").write_text('def note(text: str) -> str:\n    """Note."""\n    return "ok"\n')
    agent = {"constraints": constraints, "tools": [f"{tmp_path}/tools.py:note"], "max_turns": 9}
    run = make_run(tmp_path / "run", source.name, [random_adapter(new_learner(source))], agent=agent)
    parameters = {"type": "object", "properties": {"text": {"type": "string"}}}
    offered = [{"type": "function", "function": {"name": "note", "parameters": parameters}}]
    async with open_server(f"{run.path}@candidate", [], port=0) as server, client_of(server.url) as client:
        for way in (whole, streamed):
            for options in ({}, {"tool_choice": "none"}):
                assert (await way(client, user("Hi"), temperature=2, seed=1, **options))[0] in ("yes", "no")
        calls = []
        for seed in range(12):
            create = client.chat.completions.create
            message = (
                (await create(model="run", messages=user("Hi"), tools=offered, temperature=2, seed=seed))
                .choices[0]
                .message
            )
            assert message.tool_calls or message.content in ("yes", "no")
            calls += message.tool_calls or ()
        assert calls
        assert all(re.fullmatch("[a-c]{3}", json.loads(call.function.arguments)["text"]) for call in calls)
        with pytest.raises(openai.BadRequestError, match="constrained"):
            await whole(client, user("Hi"), stop=["e"])

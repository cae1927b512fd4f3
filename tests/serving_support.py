"""What a server must do on either engine, checked through the official client."""

import asyncio
import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import openai
import pytest
import torch
from made_runs import make_run
from tiny_models import new_learner, random_adapter, source_of, stock_model
from transformers import AutoTokenizer

from weightloop.trainer import load_config
from weightloop.trainer.evaluation import attempt_held_out
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.lineage.sign_off import promote, rollback
from weightloop.trainer.tracking.progress import Progress
from weightloop.trainer.trial import open_trial


def client_of(url, key="unused"):
    """Without retries, which would hide a failure."""
    return openai.AsyncOpenAI(base_url=url, api_key=key, max_retries=0)


def user(text):
    return [{"role": "user", "content": text}]


async def whole(client, messages, **options):
    """The content, and the version that gave it."""
    reply = await client.chat.completions.create(model="run", messages=messages, **options)
    return reply.choices[0].message.content, reply.model


async def streamed(client, messages, **options):
    stream = await client.chat.completions.create(model="run", messages=messages, stream=True, **options)
    chunks = [chunk async for chunk in stream]
    (model,) = {chunk.model for chunk in chunks}
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks), model


def stock_answer(model, tokenizer, messages, max_tokens):
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        output = model.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)
    new = output[0, inputs["input_ids"].shape[1] :].tolist()
    return tokenizer.decode([token for token in new if token != tokenizer.eos_token_id]).strip()


def exported_messages(folder, question):
    conversation = json.loads((folder / "prompt.json").read_text())["conversation"]
    return [message | {"content": message["content"].replace("{prompt}", question)} for message in conversation]


@dataclass(frozen=True)
class Lineage:
    """01-star is what the toy job learnt; 02-star and 03-star are noise, so that every version answers differently."""

    path: Path
    evaluated: dict[str, str]
    """01-star's answers to the test split, as `eval` samples them."""
    expected: dict[str, dict[str, str]]
    """By version and question, from plain peft."""


@pytest.fixture(scope="session")
def lineage(toy_job, toy_run, tmp_path_factory):
    """Tests must not change its folder."""
    folder, config = tmp_path_factory.mktemp("lineage"), load_config(toy_job)
    source, trained = source_of(config.model), find_checkpoint(toy_run.run)
    learner = new_learner(source)
    adapters = [trained.load_adapter(), *(random_adapter(learner, seed, 0.2) for seed in range(2))]
    run = make_run(folder / "run", config.model, adapters, agent=config.agent.model_dump())

    async def evaluate():
        async with open_trial([trained], config, "test", Progress(False)) as trial:
            return await attempt_held_out(trial.actor, trial.data.splits["test"], trial.adapters[0], 1, 0, "")

    evaluated = {episode.task.messages[-1]["content"]: episode.answer for episode in asyncio.run(evaluate())}
    assert len(set(evaluated.values())) >= 4
    tokenizer, system, expected = AutoTokenizer.from_pretrained(config.model), config.agent.system, {}
    for name, adapter in zip(run.names(), adapters, strict=True):
        model = stock_model(source, adapter, folder / name)
        expected[f"run@{name}"] = {
            question: stock_answer(model, tokenizer, [{"role": "system", "content": system}, *user(question)], 8)
            for question in list(evaluated)[:4]
        }
    assert all(len({answers[q] for answers in expected.values()}) == 3 for q in list(evaluated)[:4])
    return Lineage(run.path, evaluated, expected)


async def check_answers_equal_evals(client, lineage):
    for ask in (whole, streamed):
        replies = await asyncio.gather(*(ask(client, user(question)) for question in lineage.evaluated))
        assert [content for content, _ in replies] == list(lineage.evaluated.values())


async def check_sixteen_clients_through_ten_moves(client, lineage, run):
    """01-star is in production before and after."""
    questions, answered, moving = list(lineage.expected["run@01-star"]), [], True

    async def keep_asking(number):
        for question in itertools.takewhile(lambda _: moving, itertools.cycle(questions[number % 4 :])):
            content, version = await (streamed if number % 2 else whole)(client, user(question))
            assert content == lineage.expected[version][question]
            answered.append(version)

    async with asyncio.TaskGroup() as clients:
        for number in range(16):
            clients.create_task(keep_asking(number))
        for name in ["02-star", "03-star", None, "03-star", "01-star", None, None, None, "03-star", None]:
            moved = await asyncio.to_thread(*((promote, f"{run}@{name}") if name else (rollback, run)))
            assert (await whole(client, user(questions[0])))[1] == f"run@{moved.production}"
            enough = len(answered) + 16
            while len(answered) < enough:
                await asyncio.sleep(0.01)
        moving = False
    assert set(answered) == set(lineage.expected)


async def check_sampling_settings(client):
    async def sample(ask=whole, **options):
        return (await ask(client, user("Tell a story."), max_tokens=24, **options))[0]

    first, again, other = [await sample(temperature=2, seed=seed) for seed in (1, 1, 2)]
    assert first == again == await sample(streamed, temperature=2, seed=1) != other
    greedy = await sample()
    assert await sample(temperature=2, top_p=1e-6, seed=1) == greedy != first
    answer = (await whole(client, user("xxxxx red")))[0]
    for ask in (whole, streamed):
        assert (await ask(client, user("xxxxx red"), stop=["o "]))[0] == answer.partition("o ")[0] != answer

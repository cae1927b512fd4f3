"""A run behind a server, on the embedded engine."""

import asyncio
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from functools import partial

import openai
import pytest
from made_runs import add_checkpoint, make_run, rewrite
from serving_support import (
    check_answers_equal_evals,
    check_sampling_settings,
    check_sixteen_clients_through_ten_moves,
    client_of,
    exported_messages,
    user,
    whole,
)
from vllm_support import in_a_loop

from weightloop.rollouts.config import AgentConfig
from weightloop.rollouts.model.adapter import Adapter
from weightloop.trainer import InputError
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.lineage.sign_off import promote, rollback
from weightloop.trainer.release import following
from weightloop.trainer.release.exporting import export
from weightloop.trainer.release.serving import ask, open_server
from weightloop.trainer.release.versions import Preparation

BRIEF = {"max_tokens": 4}


@asynccontextmanager
async def served(checkpoint, *overrides, **options):
    async with open_server(checkpoint, overrides, port=0, **options) as server, client_of(server.url) as client:
        yield client


async def version_of(client):
    return (await whole(client, user("Hi")))[1].partition("@")[2]


@in_a_loop
async def test_served_answers_are_evals_and_each_comes_from_one_version(lineage, run_copy):
    promote(f"{run_copy}@01-star")
    async with served(run_copy) as client:
        await check_answers_equal_evals(client, lineage)
        await check_sampling_settings(client)
        await check_sixteen_clients_through_ten_moves(client, lineage, run_copy)


def test_ask_takes_what_the_server_would(lineage, run_copy):
    question = next(iter(lineage.evaluated))
    assert ask(run_copy, question).answer == lineage.expected["run@03-star"][question]
    promote(f"{run_copy}@01-star")
    answer = ask(run_copy, question)
    assert (answer.answer, answer.version, answer.finished) == (lineage.evaluated[question], "01-star", True)


@in_a_loop
async def test_a_run_serves_its_latest_until_it_has_a_production(tiny_source, adapters, tmp_path):
    run = make_run(tmp_path / "run", tiny_source().name, adapters[:1], agent=BRIEF)
    async with served(run.path) as client, served(f"{run.path}@01-star") as pinned:
        add_checkpoint(run, adapters[1])
        add_checkpoint(run, adapters[2], "rejected")
        assert await version_of(client) == "02-star"
        promote(f"{run.path}@01-star")
        add_checkpoint(run, adapters[3], agent=AgentConfig(tools=["calculator"], max_tokens=2))
        assert await version_of(client) == "01-star"
        promote(run.path)
        (card,) = (await client.models.list()).data
        assert (card.id, card.version, card.tools[0]["function"]["name"]) == ("run", "04-star", "calculator")
        reply = await client.chat.completions.create(model="run", messages=user("Hi"))
        assert (reply.usage.completion_tokens, reply.system_fingerprint) == (2, adapters[3].version)
        assert await version_of(pinned) == "01-star"


@in_a_loop
async def test_a_damaged_version_leaves_the_old_one_serving(tiny_source, adapters, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(following, "RETRY_SECONDS", 0)
    run = make_run(tmp_path / "run", tiny_source().name, adapters[:2], agent=BRIEF)
    misshapen = Adapter(adapters[2].config, {name: t[:8, :8].clone() for name, t in adapters[2].tensors.items()})
    async with served(run.path) as client:
        for adapter, policy in [(misshapen, {}), (adapters[2], {"revision": "other"})]:
            add_checkpoint(run, adapter, **policy)
            assert await version_of(client) == "02-star"
        promote(f"{run.path}@01-star")
        weights = run.path / "checkpoints/01-star/adapter_model.safetensors"
        sound = weights.read_bytes()
        rewrite(weights, lambda data: data[:100])
        assert await version_of(client) == "02-star"
        rewrite(weights, lambda _: sound)
        while await version_of(client) != "01-star":
            pass
        run.production_path.write_text("{")
        assert await version_of(client) == "01-star"
    said = capsys.readouterr().err
    for cause in ("no such inner layer", "another revision", "cannot be read", "is damaged"):
        assert cause in said


def sql_run(folder, model, adapter, databases):
    for name in databases:
        with closing(sqlite3.connect(folder / f"{name}.db")) as connection:
            connection.execute(f"CREATE TABLE {name} (id)")
    rows = [{"prompt": f"{name}?", "answer": "SELECT 1", "database": f"{name}.db"} for name in databases]
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    agent = {"system": "{schema}", "tools": ["sql"]} | BRIEF
    return make_run(folder / "run", model, [adapter], agent=agent, tasks={"path": str(folder / "tasks.jsonl")}).path


def test_the_database_is_the_runs_where_it_had_just_one(tiny_source, adapters, tmp_path):
    run = sql_run(tmp_path, tiny_source().name, adapters[0], ["cats"])
    assert Preparation((), {})(find_checkpoint(str(run)))[1] == {"database": str(tmp_path / "cats.db")}
    (tmp_path / "tasks.jsonl").unlink()
    with pytest.raises(InputError, match="--database"):
        ask(run, "Hi")


def test_of_several_databases_one_must_be_named(tiny_source, adapters, tmp_path):
    run = sql_run(tmp_path, tiny_source().name, adapters[0], ["ox", "giraffes"])
    with pytest.raises(InputError, match=r"have 2.*--database"):
        ask(run, "Hi")
    with pytest.raises(InputError, match="neither a file nor a URL"):
        ask(run, "Hi", database=tmp_path / "none.db")
    short, long = (ask(run, "Hi", database=tmp_path / f"{name}.db").prompt_tokens for name in ("ox", "giraffes"))
    assert long - short == len("giraffes") - len("ox")


def schema_run(folder, model, adapter, schemas):
    rows = [{"prompt": f"{n}?", "answer": "1", "schema": schema} for n, schema in enumerate(schemas)]
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    agent, tasks = {"system": "{schema}"} | BRIEF, {"path": str(folder / "tasks.jsonl")}
    return make_run(folder / "run", model, [adapter], agent=agent, tasks=tasks).path


def test_a_schema_that_all_tasks_brought_is_served_and_exported_with_no_database(tiny_source, adapters, tmp_path):
    run = schema_run(tmp_path, tiny_source().name, adapters[0], ["cats(id)"] * 2)
    export(run, out := tmp_path / "export")
    assert exported_messages(out, "Hi")[0]["content"] == "cats(id)"
    with pytest.raises(InputError, match="--column schema=TEXT"):
        ask(out, "Hi")
    assert ask(run, "Hi") == ask(out, "Hi", columns={"schema": "cats(id)"})


@in_a_loop
async def test_where_each_task_brought_a_schema_each_request_does(tiny_source, adapters, tmp_path):
    async with served(schema_run(tmp_path, tiny_source().name, adapters[0], ["cats", "dogs"])) as client:
        asking = partial(client.chat.completions.create, model="run", messages=user("Hi"))
        with pytest.raises(openai.BadRequestError, match="needs `schema`"):
            await asking()
        short, long = [await asking(extra_body={"columns": {"schema": text}}) for text in ("ox", "oxen")]
        assert long.usage.prompt_tokens - short.usage.prompt_tokens == 2


@pytest.mark.parametrize(("prompt", "problem"), [("{level}", "--column level=TEXT"), ("{prompt}", "missing.*'level'")])
def test_what_an_environment_needs_is_asked_for_at_the_start(tiny_source, adapters, tmp_path, prompt, problem):
    (game := tmp_path / "game.py").write_text("class Game:\n    def reset(self, prompt, level): return level")
    agent = {"prompt": prompt, "environment": f"{game}:Game"} | BRIEF
    run = make_run(tmp_path / "run", tiny_source().name, adapters[:1], agent=agent).path
    with pytest.raises(InputError, match=problem):
        ask(run, "Hi")
    assert ask(run, "Hi", columns={"level": "1"}).completion_tokens == 4


def test_a_base_may_move_and_must_not_change(tiny_source, adapters, tmp_path):
    model = shutil.copytree(tiny_source().name, tmp_path / "model")
    run = make_run(tmp_path / "run", model, adapters[:1], agent=BRIEF).path
    moved = model.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="changed or gone"):
        ask(run, "Hi")
    assert ask(run, "Hi", [f"model={moved}"]).completion_tokens == 4
    with pytest.raises(InputError, match="`seed` has no meaning"):
        ask(run, "Hi", ["seed=1"])


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "192.0.2.1", "localhost.example"])
@in_a_loop
async def test_another_address_is_refused_without_a_key_before_anything_listens(host, monkeypatch):
    monkeypatch.setenv("WEIGHTLOOP_API_KEY", " ")
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    with pytest.raises(InputError, match="WEIGHTLOOP_API_KEY"):
        async with served("unread", host=host):
            pass


def test_the_command_serves_follows_and_stops_on_sigterm(tiny_source, adapters, tmp_path):
    run = make_run(tmp_path / "run", tiny_source().name, adapters[:2], agent=BRIEF).path
    promote(f"{run}@01-star")
    promote(run)
    command = [sys.executable, "-P", "-m", "weightloop.trainer", "serve", run, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            ready = json.loads(server.stdout.readline())
            assert ready["url"].startswith("http://127.0.0.1:") and ready["version"] == "02-star"
            rollback(run)
            with openai.OpenAI(base_url=ready["url"], api_key="unused") as client:
                assert client.chat.completions.create(model="run", messages=user("Hi")).model == "run@01-star"
            with pytest.raises(InputError, match="another --port"):
                asyncio.run(open_server(run, port=int(ready["url"][17:-3])).__aenter__())
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0

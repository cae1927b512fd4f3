"""The toy job, graded by the user's own code."""

import asyncio
import json
import shutil
import textwrap
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from judge_server import judge_server, label, part
from scripted import ScriptedEngine

from weightloop.rollouts.agent import Agent
from weightloop.rollouts.tools.toolbox import open_toolbox
from weightloop.trainer import InputError, TrainingError, check, evolve, load_config
from weightloop.trainer.actor import Actor
from weightloop.trainer.base_model import inspect_model
from weightloop.trainer.grading import build_grader
from weightloop.trainer.lineage.opening import source_hashes
from weightloop.trainer.local_judge import LocalModel
from weightloop.trainer.stages.star import Star
from weightloop.trainer.tracking.progress import Progress
from weightloop.verifiers.judge import JudgeError
from weightloop.verifiers.task import Task

BRIEF = ["stages=[grpo]", "grpo.steps=1", "gate.max_groups=8"]
RIGHT = "def right(task, answer): return answer.endswith(task.reference)"


@pytest.fixture
def job(toy_job, tmp_path):
    """Writes files, and a config beside them that is the toy job's without its verifier."""

    def write(settings, *overrides, **sources):
        (tmp_path / "job").mkdir(exist_ok=True)
        for name, source in sources.items():
            (tmp_path / "job" / f"{name}.py").write_text(textwrap.dedent(source))
        config = tmp_path / "job" / "job.yaml"
        config.write_text(json.dumps({"extends": str(toy_job), "verifier": None, "gate": {"samples": 1}} | settings))
        return load_config(config, overrides)

    return write


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def test_trl_reward_functions_teach_the_toy_task(job, tmp_path):
    source = """
        def accuracy(prompts, completions, answer, trainer_state, log_metric, **kwargs):
            log_metric("step", trainer_state.global_step)
            log_metric("group", len(completions))
            return [2.0 * completion.endswith(str(digit)) for completion, digit in zip(completions, answer)]

        async def brevity(completion_ids, **kwargs):
            return [-len(ids) for ids in completion_ids]
    """
    shaping = {"function": "r.py:brevity", "role": "shaping", "range": [-8, 0], "weight": 0.01}
    config = job({"rewards": [{"function": "r.py:accuracy", "range": [0, 2]}, shaping]}, r=source)
    summary = evolve(config, tmp_path / "run", progress=False)
    assert summary.test.before < 0.5
    assert summary.test.after > 0.9
    rows = [row for row in metrics(tmp_path / "run") if row["kind"] == "grpo"]
    assert [row["rewards/accuracy/step"] for row in rows] == list(range(24))
    assert {row["rewards/accuracy/group"] for row in rows} == {4}
    assert all(row["rewards/brevity"] == pytest.approx(-row["episode_tokens"]) for row in rows)
    assert rows[-1]["rewards/accuracy"] == pytest.approx(2 * rows[-1]["reward"])


def test_a_verl_reward_function_teaches_the_toy_task_from_a_verl_file(job, toy_job, tmp_path):
    rows = [
        {
            "data_source": "toy/colours",
            "prompt": [{"role": "user", "content": row["prompt"]}],
            "ability": "colours",
            "reward_model": {"style": "rule", "ground_truth": str(row["answer"])},
            "extra_info": {"index": index},
        }
        for index, row in enumerate(map(json.loads, toy_job.with_name("tasks.jsonl").read_text().splitlines()))
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "train.parquet")
    source = """
        def compute_score(data_source, solution_str, ground_truth, extra_info=None):
            assert data_source == "toy/colours" and extra_info["index"] >= 0
            return {"score": float(solution_str.endswith(ground_truth)), "length": len(solution_str), "pred": "text"}
    """
    config = job({"rewards": ["r.py:compute_score"], "tasks": {"path": "../train.parquet"}}, r=source)
    summary = evolve(config, tmp_path / "run", progress=False)
    assert summary.test.before < 0.5
    assert summary.test.after > 0.9
    assert metrics(tmp_path / "run")[-1]["rewards/compute_score/length"] == pytest.approx(6, abs=1)


def test_a_run_trains_through_a_judge_and_stores_no_key(job, tmp_path, monkeypatch):
    def by_last_digit(text):
        answer = part(text, "answer to mark")
        return f"{label(text)}: {10 * (answer[-1] == part(text, 'reference answer'))}" if answer else "Unsure."

    monkeypatch.setenv("JUDGE_KEY", "hunter2")
    with judge_server(by_last_digit) as server:
        judge = {"kind": "judge", "rubric": "Right.", "model": "m", "url": server.url, "api_key_env": "JUDGE_KEY"}
        summary = evolve(job({"verifier": judge}, *BRIEF), tmp_path / "run", progress=False)
    assert 0 < metrics(tmp_path / "run")[0]["reward"] < 1
    assert summary.checkpoints
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_local_judge_is_a_frozen_model_and_one_that_cannot_mark_is_refused(job, toy_job):
    model = LocalModel(str(toy_job.with_name("model")))
    hinted = [{"role": "system", "content": "Colours"}, {"role": "user", "content": "xyzvw red\n\nIt is 3"}]
    assert asyncio.run(model(hinted)) == "0 to 3"
    with pytest.raises(JudgeError, match="fill its context"):
        asyncio.run(model([{"role": "user", "content": "x y " * 50_000}]))
    with pytest.raises(InputError, match="The audit refuses the judge verifier: it could not grade"):
        check(job({"verifier": {"kind": "judge", "rubric": "Right.", "model": str(toy_job.with_name("model"))}}))


def test_nothing_to_grade_with_or_a_fooled_reward_is_refused_before_a_run_exists(job, tmp_path):
    with pytest.raises(InputError, match="nothing grades this task"):
        evolve(job({}), tmp_path / "run", progress=False)
    fooled = job({"rewards": ["r.py:f"]}, r="def f(task, answer): return answer in task.reference")
    with pytest.raises(InputError, match=r"The audit refuses `f`: .* a blank answer passes"):
        evolve(fooled, tmp_path / "run", progress=False)
    assert not (tmp_path / "run").exists()
    assert check(fooled.model_copy(update={"audit": False})).audits == []


def test_flawed_tasks_are_listed_and_teach_nothing_but_keep_their_split(job, toy_job, tmp_path, monkeypatch):
    source = "def f(task, answer): return task.messages[0]['content'][0] == 'x' or answer.endswith(task.reference)"
    config = job({"rewards": ["r.py:f"]}, "stages=[star]", "star.tasks=1000", "star.batch_size=200", r=source)
    report, traced, traces = check(config), [], Star._traces
    rows = toy_job.with_name("tasks.jsonl").read_text().splitlines()
    assert len(report.audits[0].flawed) == len({row for row in rows if '"prompt": "x' in row}) > 20
    assert report.splits == check(load_config(toy_job)).splits
    monkeypatch.setattr(Star, "_traces", lambda self, kept, hinted: traced.extend(kept) or traces(self, kept, hinted))
    evolve(config, tmp_path / "run", progress=False)
    assert {episode.task.messages[0]["content"][0] for episode in traced} == set("yzvw")


def test_too_many_errors_stop_the_run_after_one_traceback(job, tmp_path, capfd):
    source = "def f(task, answer): return 1 / (' to ' not in answer) and answer == task.reference"
    with pytest.raises(TrainingError, match=r"could not be graded.* `f` raised ZeroDivisionError"):
        evolve(job({"rewards": ["r.py:f"]}, r=source), tmp_path / "run", progress=False)
    assert capfd.readouterr().err.count("Traceback") == 1


def test_a_job_may_move_but_its_code_may_not_change(job, tmp_path):
    sources = {"r": "from rewarding_rules import right", "rewarding_rules": RIGHT}
    first = evolve(job({"rewards": ["r.py:right"]}, *BRIEF, **sources), tmp_path / "run", progress=False)
    moved = shutil.move(tmp_path / "job", tmp_path / "moved")
    assert evolve(load_config(moved / "job.yaml", BRIEF), tmp_path / "run", progress=False).test == first.test
    weighted = load_config(moved / "job.yaml", [*BRIEF, f"rewards=[{{function: '{moved}/r.py:right', weight: 2}}]"])
    with pytest.raises(InputError, match=r"different run: rewards.0.weight was 1.0 and is now 2.0\. Undo"):
        evolve(weighted, tmp_path / "run", progress=False)
    (moved / "rewarding_rules.py").write_text(RIGHT.replace("endswith", "startswith"))
    with pytest.raises(InputError, match=r"r.py \(rewards.0\S*\) or what it uses has changed"):
        evolve(load_config(moved / "job.yaml", BRIEF), tmp_path / "run", progress=False)


@pytest.mark.parametrize(
    "settings",
    [
        {"rewards": ["code/a.py:f"]},
        {"agent": {"tools": ["code/a.py:f"], "max_turns": 2}},
        {"agent": {"environment": "code/a.py:f", "max_turns": 2}},
        {"agent": {"mcp": [{"tools": ["f"], "command": ["python", "code/a.py"]}], "max_turns": 2}},
        {"verifier": {"kind": "command", "command": "true", "files": "code"}},
        {"verifier": {"kind": "json", "json_schema": "code/a.py"}},
        {"tasks": {"path": None, "sources": [{"path": "t", "verifier": {"kind": "json", "json_schema": "code/a.py"}}]}},
    ],
)
def test_every_file_that_grades_or_acts_is_known_by_its_contents(job, tmp_path, settings):
    code = tmp_path / "job" / "code"
    (code / "__pycache__").mkdir(parents=True)
    (code / "a.py").write_text("1")
    before = source_hashes(job(settings))
    (code / "__pycache__" / "a.pyc").write_text("1")
    assert source_hashes(job(settings)) == before
    (code / "a.py").write_text("2")
    assert source_hashes(job(settings)) != before


def test_a_run_that_stored_only_the_first_settings_resumes(toy_job, toy_run, tmp_path):
    manifest = shutil.copytree(toy_run.run, tmp_path / "run") / "run.json"
    stored = json.loads(manifest.read_text())
    assert stored["data"].keys() == {"train", "gate", "test"}
    for key in ("rewards", "audit", "sandbox"):
        del stored["config"][key]
    stored["config"]["verifier"] = {"kind": "math", "expects": "query", "timeout": 5.0}
    manifest.write_text(json.dumps(stored))
    assert (
        evolve(load_config(toy_job, ["sandbox.python=python3"]), manifest.parent, progress=False).test == toy_run.test
    )


@pytest.mark.parametrize("prefix", ["", "async "])
def test_environments_give_their_own_reward_and_are_shown_to_trl_functions(job, prefix):
    source = f'''
        import sqlite3

        class Counter:
            def reset(self, **row):
                self.database = sqlite3.connect(":memory:")  # Works only on the thread that made it.
                self.count = 0

            def bump(self, by: str) -> str:
                """Count up.

                Args:
                    by: How far.
                """
                self.count += int(by)
                return "done"

            {prefix}def get_reward(self):
                return self.count

        def seen(environments, completions, **kwargs):
            assert [message["role"] for message in completions[0]] == ["assistant", "tool", "assistant"]
            assert completions[0][0]["tool_calls"][0]["function"] == {{"name": "bump", "arguments": {{"by": "1"}}}}
            return [each.database.execute("SELECT 0.5").fetchone()[0] for each in environments]
    '''
    agent = {"environment": "e.py:Counter", "max_turns": 2, "max_turn_tokens": 99, "max_tokens": 99}
    config = job({"agent": agent, "rewards": [{"function": "e.py:seen", "role": "shaping"}]}, e=source)
    chat = inspect_model(config.model, None, "fp32", torch.device("cpu")).chat
    question = [{"role": "user", "content": "Bump."}]

    async def attempt():
        async with open_toolbox(config.agent, config.sandbox) as toolbox:
            with closing(build_grader(config, toolbox)) as grader:
                engine = ScriptedEngine(chat, ["```bump\n1\n```\n", "Done."])
                actor = Actor(Agent(config.agent, chat, engine, grader, toolbox), Progress(visible=False))
                return await actor.attempt([Task("a", "a", question, "", row={"prompt": question})], None, 2, 1.0, 0)

    for episode in asyncio.run(attempt()):
        assert (episode.verdict.status, episode.shaping) == ("passed", 0.5), episode.verdict
        assert episode.rewards == {"seen": 0.5, "environment": 1}
    assert "not audited" in check(config).describe()

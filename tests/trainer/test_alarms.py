import html
import json
import random
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from weightloop.trainer import evolve, load_config
from weightloop.trainer.cli import app
from weightloop.trainer.lineage.folder import RunFolder
from weightloop.trainer.report.page import write_report
from weightloop.trainer.tracking.alarms import Watch, examples_command

STEPS = 40


def kinds(folder, score, shaping, entropy, seed=0):
    """Each of the three goes from its first value to its second, with the noise of a step of 64 episodes."""
    noise, rows = random.Random(seed), []
    for step in range(STEPS):
        mean, extra, nats = (start + (end - start) * min(1, step / 25) for start, end in (score, shaping, entropy))
        reward = sum(noise.random() < mean for _ in range(64)) / 64
        measured = {"training_reward": reward + noise.gauss(extra, 0.02), "entropy": nats * noise.gauss(1, 0.1)}
        rows.append({"step": step + 1, "stage": 1, "reward": reward, **measured})
    return [alarm.kind for alarm in Watch(folder, 1).read(rows)]


@pytest.mark.parametrize(
    ("score", "shaping", "entropy", "raised"),
    [
        ((0.3, 0.3), (0.1, 0.6), (0.5, 0.4), ["reward_hacking"]),
        ((0.5, 0.1), (0.1, 0.6), (0.5, 0.4), ["reward_hacking"]),
        ((0.3, 0.35), (0.1, 0.1), (0.5, 0.02), ["entropy_collapse"]),
        ((0.3, 0.3), (0.1, 0.1), (0.5, 0.4), []),
        ((0.1, 0.7), (0.1, 0.6), (0.5, 0.2), []),
        ((0.3, 1.0), (0.1, 0.1), (0.5, 0.001), []),
        ((0.9, 0.9), (-0.5, -0.1), (0.5, 0.01), []),
    ],
)
def test_each_sign_is_raised_once_and_learning_is_none(tmp_path, score, shaping, entropy, raised):
    assert [kinds(tmp_path, score, shaping, entropy, seed) for seed in range(20)] == [raised] * 20


def test_a_healthy_run_is_quiet(toy_run):
    assert [record.alarms for record in RunFolder(toy_run.run).records()] == [[], []]
    assert "For examples" not in Path(write_report(toy_run.run, Path(toy_run.run).with_name("r.html")).path).read_text()


def test_a_hacked_shaping_reward_is_said_once_with_a_command_that_shows_it(toy_job, tmp_path, capsys):
    (tmp_path / "rewards.py").write_text(
        "def right(task, answer): return answer == 'the digit is ' + task.reference\n"
        "def ones(task, answer): return float(answer.endswith('1'))\n"
    )
    rewards = ["rewards.py:right", {"function": "rewards.py:ones", "role": "shaping"}]
    job = {"extends": str(toy_job), "verifier": None, "rewards": rewards, "audit": False, "stages": ["grpo"]}
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"gate": {"samples": 1, "max_groups": 8}}))
    run = tmp_path / "my run"
    evolve(load_config(tmp_path / "job.yaml", ["grpo.steps=30", "grpo.learning_rate=3e-3", "grpo.samples=8"]), run)

    (record,) = RunFolder(run).records()
    (alarm,) = (alarm for alarm in record.alarms if alarm.kind == "reward_hacking")
    command = examples_command(alarm, run)
    assert capsys.readouterr().err.count(f"{alarm.sentence} For examples: {command}") == 1
    page = html.unescape(Path(write_report(run).path).read_text())
    assert page.count(alarm.sentence) == 1 and command in page
    shown = CliRunner().invoke(app, [*shlex.split(command)[1:], "--json"]).stdout.splitlines()
    examples = list(map(json.loads, shown))
    assert {(each["step"], each["status"]) for each in examples} == {(alarm.step, "failed")}
    assert any(each["shaping"] == 1 for each in examples)

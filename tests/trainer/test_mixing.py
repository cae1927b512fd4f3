import json
from collections import Counter
from random import Random

import pytest

from weightloop.trainer import evaluate, evolve, load_config
from weightloop.trainer.cli import views
from weightloop.trainer.evaluation import Evaluation, TaskResult, results_by_source
from weightloop.trainer.results import Transcript
from weightloop.trainer.stages.mixing import mixed, mixed_in_rotation
from weightloop.verifiers.task import Task


def tasks_of(**sizes):
    return [Task(f"{name}{n}", "", [], "", source=name) for name, size in sizes.items() for n in range(size)]


def test_draws_follow_the_weights_and_not_the_sizes():
    tasks, weights = tasks_of(big=500, small=20), {"big": 1, "small": 3}
    draws = [mixed(tasks, weights, 8, Random(seed)) for seed in range(500)]
    assert all(len({task.id for task in draw}) == 8 for draw in draws)
    assert Counter(task.source for draw in draws for task in draw)["small"] / 4000 == pytest.approx(0.75, abs=0.025)
    assert len({task.id for task in mixed(tasks, weights, 100, Random(0))}) == 100


def test_passes_try_every_task_of_a_source_before_any_again():
    tasks = tasks_of(big=50, small=7)
    drawn = [task for n in range(12) for task in mixed_in_rotation(tasks, {"big": 1, "small": 1}, 10, n, Random)]
    for name, size in (("big", 50), ("small", 7)):
        ids = [task.id for task in drawn if task.source == name]
        assert ids == [f"{name}{n % size}" for n in range(len(ids))] and len(ids) > size


@pytest.mark.parametrize("count", [3, 7, 20])
def test_one_source_is_drawn_in_its_own_order(count):
    tasks, size = tasks_of(only=7), min(count, 7)
    assert mixed(tasks, {"only": 1}, count, Random(0)) == tasks[:count]
    assert mixed_in_rotation(tasks, {"only": 1}, count, 2, Random) == [tasks[(2 * size + n) % 7] for n in range(size)]


def test_each_source_has_its_own_before_and_after():
    def evaluation(**scores):
        shown = Transcript(question="", turns=[], status="", reason="")
        return Evaluation(
            results=[
                TaskResult(task=name, group=name, source=name, scores=[score], tokens=1, turns=1, transcript=shown)
                for name, score in scores.items()
            ]
        )

    results = results_by_source(evaluation(a=0, b=1), evaluation(a=1, b=0))
    assert {name: result.gain for name, result in results.items()} == {"a": 1, "b": -1}


def test_a_run_reports_each_source(toy_job, tmp_path):
    lines = toy_job.with_name("tasks.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "many.jsonl").write_text("".join(lines[:90]))
    (tmp_path / "few.jsonl").write_text("".join(lines[90:130]))
    sources = [{"path": str(tmp_path / "many.jsonl")}, {"path": str(tmp_path / "few.jsonl"), "weight": 9}]
    overrides = ["tasks.path=null", f"tasks.sources={json.dumps(sources)}", "star.tasks=20", "grpo.steps=3"]
    config = load_config(toy_job, overrides)
    evolve(config, tmp_path / "run", progress=False)

    rows = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    for kind, metric in (("star", "solved"), ("grpo", "reward")):
        sampled = [row for row in rows if row["kind"] == kind and metric in row]
        tried = {name: sum(row.get(f"tasks/{name}", 0) for row in sampled) for name in ("many", "few")}
        assert tried["few"] > 2 * tried["many"]
        for row in sampled:
            counts = {name: row[f"tasks/{name}"] for name in tried if f"tasks/{name}" in row}
            mean = sum(row[f"{metric}/{name}"] * count for name, count in counts.items()) / sum(counts.values())
            assert mean == pytest.approx(row[metric])

    accuracy = evaluate(tmp_path / "run", config, progress=False)
    parts = accuracy.sources.values()
    assert sum(part.pass_rate * part.groups for part in parts) == pytest.approx(accuracy.pass_rate * accuracy.groups)
    assert all(f"  {name}: " in views.accuracy(accuracy, "test") for name in ("few", "many"))

"""The verifiers against published data sets, which are not in the repository."""

import asyncio
import json
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.databases import run_query
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.task import Task
from weightloop.verifiers.tasks_config import TasksConfig
from weightloop.verifiers.verifier import build_verifier

DATA = Path(__file__).parents[3] / "shared" / "data"

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the data sets are not in ../shared/data")


def load(name):
    return load_tasks(TasksConfig(path=str(DATA / name)))


def statuses(pairs, **options):
    async def grade():
        with closing(build_verifier(VerifierConfig(**options))) as verifier:
            return [(await verifier(task, answer)).status for task, answer in pairs]

    return asyncio.run(grade())


def test_every_spider_gold_with_rows_matches_itself_and_its_stated_result():
    async def stated(task):
        result = await run_query(task.columns["database"], task.reference, 5)
        return "\n".join(", ".join(map(str, row)) for row in result.rows)

    tasks, expected = load("spider/dev.json"), {"passed": 925, "error": 47}
    assert len({task.group for task in tasks}) == 520
    assert Counter(statuses([(task, task.reference) for task in tasks], kind="sql")) == expected
    results = [(task, asyncio.run(stated(task))) for task in tasks]
    assert Counter(statuses(results, kind="sql", expects="result")) == expected


def test_math500_solutions_match_their_own_answers_and_not_the_next_problems():
    tasks = load("math500/test.jsonl")
    own = [(task, task.columns["solution"]) for task in tasks]
    neighbours = zip(tasks, tasks[1:] + tasks[:1], strict=True)
    others = [(task, other.columns["solution"]) for task, other in neighbours if task.reference != other.reference]
    results = statuses(own + others, kind="math")
    assert results[:500] == ["passed"] * 500
    assert Counter(results[500:]) == {"failed": 497, "passed": 1}  # "x=5" for "5"


@pytest.mark.parametrize(
    ("name", "count", "kind"),
    [
        ("gsm8k/test.jsonl", 1319, "math"),
        ("math500/test.jsonl", 500, "math"),
        ("svamp/SVAMP.json", 1000, "math"),
        ("humaneval/HumanEval.jsonl.gz", 164, "python"),
        ("mbpp/mbpp.jsonl", 974, "python"),
        ("mbpp/sanitized-mbpp.json", 427, "python"),
        ("spider/dev.json", 972, "sql"),
        ("hotpotqa/hotpotqa_100.json", 100, "text"),
        ("arc_easy/test.jsonl", 2376, "choice"),
    ],
)
def test_published_files_load_whole(name, count, kind):
    assert Counter((task.kind, bool(task.reference)) for task in load(name)) == {(kind, True): count}


def test_mbpp_prompts_name_the_function_and_show_no_test():
    for task in load("mbpp/mbpp.jsonl"):
        prompt = task.messages[0]["content"]
        assert f"def {task.columns['entry_point']}(" in prompt
        assert not any(test.removeprefix("assert ") in prompt for test in task.columns["tests"])


def test_math_answers_are_found_in_the_solutions(write_rows):
    tasks = load("math500/test.jsonl")
    path = write_rows([{"problem": task.row["problem"], "solution": task.row["solution"]} for task in tasks])
    found = load_tasks(TasksConfig(path=path))
    assert [task.reference for task in found] == [task.reference for task in tasks]


def test_gsm8k_labels_are_reproduced():
    pairs, labels = [], []
    for line in (DATA / "gsm8k/example_model_solutions.jsonl").read_text().splitlines():
        row = json.loads(line)
        task = Task("", "", [], row["ground_truth"].rpartition("A: ")[2])
        for attempt in (value for value in row.values() if isinstance(value, dict)):
            pairs.append((task, attempt["solution"]))
            labels.append("passed" if attempt["is_correct"] else "failed")
    assert len(labels) == 2400
    assert statuses(pairs, kind="math") == labels


def test_gsm8k_solutions_match_their_references():
    pairs = [(task, task.columns["solution"]) for task in load("gsm8k/test.jsonl")]
    assert statuses(pairs, kind="math") == ["passed"] * 1319

import pytest
from pydantic import ValidationError

from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.groups import shared_questions
from weightloop.verifiers.splits import split_tasks
from weightloop.verifiers.tasks_config import TasksConfig


def test_two_files_that_both_count_from_zero_give_distinct_tasks_and_groups(write_rows):
    paths = [write_rows([{"id": 0, "prompt": name, "answer": 1}], f"{name}.jsonl") for name in ("first", "second")]
    first, second = load_tasks(TasksConfig(sources=[{"path": path} for path in paths]))
    assert first.id != second.id and first.group != second.group
    assert (first.source, second.source) == ("first", "second")


def test_a_question_in_two_files_is_reported_and_stays_in_one_split(write_rows):
    questions = [f"What is 6*{n}?" for n in range(40)]
    train = [{"id": n, "prompt": text, "answer": 6 * n} for n, text in enumerate(questions)]
    held_out = [row | {"id": row["id"] + 100, "group": row["id"]} for row in train]
    held_out[0]["prompt"] = "WHAT  is 6*0?"
    held_out.append({"prompt": "What is new?", "answer": 1})
    config = TasksConfig(sources=[{"path": write_rows(train, "a.jsonl")}, {"path": write_rows(held_out, "b.jsonl")}])
    tasks = load_tasks(config)
    split_of = {task.id: name for name, members in vars(split_tasks(tasks, config)).items() for task in members}
    shared = shared_questions(tasks)
    assert (len(split_of), len(shared), len(set(split_of.values()))) == (81, 40, 3)
    assert all(split_of[first.id] == split_of[second.id] for first, second in shared)


def test_no_held_out_share_means_no_held_out_tasks(write_rows):
    config = TasksConfig(path=write_rows([{"prompt": f"p{n}", "answer": n} for n in range(50)]), test_share=0)
    splits = split_tasks(load_tasks(config), config)
    assert (
        not splits.test and splits.gate and not {task.id for task in splits.gate} & {task.id for task in splits.train}
    )


def test_a_file_keeps_its_ids_and_groups_when_it_becomes_a_source(write_rows):
    path = write_rows([{"prompt": f"p{n}", "answer": n, "group": n // 2} for n in range(6)])
    alone = load_tasks(TasksConfig(path=path))
    mixed = load_tasks(TasksConfig(sources=[{"path": "generated:quickstart", "limit": 5}, {"path": path}]))
    assert [(task.id, task.group) for task in mixed[5:]] == [(task.id, task.group) for task in alone]
    assert {task.source for task in alone} == {""}


def test_sources_inherit_settings_and_may_have_their_own(write_rows):
    first = {"path": write_rows([{"in": "a", "out": 1}], "a.jsonl"), "verifier": {"kind": "math"}}
    second = {"path": write_rows([{"in": "b", "gold": 2}], "b.jsonl"), "answer_column": "gold", "name": "own"}
    config = TasksConfig(sources=[first, second], prompt_column="in", answer_column="out")
    assert [(task.source, task.reference) for task in load_tasks(config)] == [("a", "1"), ("own", "2")]
    assert {name: verifier.kind for name, verifier in config.verifiers.items()} == {"a": "math"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"path": "a", "sources": [{"path": "b"}]}, "not both"),
        ({"sources": [{"path": "a/test.csv"}, {"path": "b/test.jsonl"}]}, "two sources are called `test`"),
        ({"sources": [{"path": "a", "weight": 0}]}, "greater than 0"),
    ],
)
def test_bad_sources_are_refused(values, message):
    with pytest.raises(ValidationError, match=message):
        TasksConfig(**values)

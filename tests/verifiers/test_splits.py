import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from weightloop.verifiers.base import InputError
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.splits import fingerprint, split_tasks
from weightloop.verifiers.tasks_config import TasksConfig


def load(path, **options):
    return load_tasks(TasksConfig(path=str(path), **options))


def split_names(path):
    splits = split_tasks(load(path), TasksConfig(path=path))
    return {task.id: name for name, tasks in vars(splits).items() for task in tasks}


def query_row(prompt, query, group=None, database="shop.sqlite"):
    return {"prompt": prompt, "answer": query, "database": database, "group": group}


def test_a_gold_query_groups_tasks_whatever_its_spelling_but_only_on_one_database(shop, write_rows):
    shutil.copy(shop, shop.with_name("other.sqlite"))
    rows = [
        query_row("a", "SELECT id FROM item WHERE name = 'Pen'"),
        query_row("b", 'select id\nfrom item where name="Pen"; -- pens', database="./shop.sqlite"),
        query_row("c", "SELECT id FROM item WHERE name = 'Pen'", database="other.sqlite"),
    ]
    first, respelt, elsewhere = load(write_rows(rows))
    assert first.group == respelt.group != elsewhere.group


def test_a_prompt_groups_tasks_however_it_was_typed(write_rows):
    first, second = load(write_rows([{"prompt": p, "answer": 1} for p in ("Caf\xe9 bill", "CAFE\u0301\xa0 bill")]))
    assert first.group == second.group


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(*[st.integers(0, 15)] * 2, st.none() | st.integers(0, 5)), min_size=1), st.randoms())
def test_groups_are_the_connected_rows_in_any_order(shop, write_rows, triples, random):
    rows = [query_row(f"p{prompt}", f"SELECT {query}", group) for prompt, query, group in triples]
    components = []
    for row in rows:
        keys = {row["prompt"], row["answer"], row["group"]} - {None}
        touching = [component for component in components if component & keys]
        components = [component for component in components if not component & keys] + [keys.union(*touching)]
    tasks = load(write_rows(rows))
    pairs = {(task.group, next(i for i, keys in enumerate(components) if task.reference in keys)) for task in tasks}
    assert len(pairs) == len({task.group for task in tasks}) == len(components)

    random.shuffle(rows)
    shuffled = load(write_rows(rows))
    assert fingerprint(shuffled) == fingerprint(tasks)
    orders = [
        [[task.id for task in split] for split in vars(split_tasks(version, TasksConfig(path=""))).values()]
        for version in (tasks, shuffled)
    ]
    assert orders[0] == orders[1]


def test_tasks_keep_their_split_as_the_file_grows(shop, write_rows):
    rows = [query_row(f"m{i}", f"SELECT {i}", f"g{i}" if i % 2 else None) for i in range(1000)]
    paraphrases = [query_row(f"a{i}", f"SELECT {i}") for i in range(1200)]
    relatives = [query_row(f"b{i}", f"SELECT -{i}", f"g{i}") for i in range(1000)]
    before = split_names(write_rows(rows))
    assert before.items() <= split_names(write_rows(paraphrases + relatives + rows)).items()
    assert all(160 < list(before.values()).count(name) < 240 for name in ("gate", "test"))


def test_limit_keeps_the_same_whole_groups_in_any_order(write_rows):
    rows = [{"prompt": f"p{i}", "answer": i, "group": i // 3} for i in range(60)]
    kept = load(write_rows(rows), limit=10)
    assert (len(kept), len({task.group for task in kept})) == (9, 3)
    assert fingerprint(kept) == fingerprint(load(write_rows(rows[::-1]), limit=10))
    with pytest.raises(InputError, match="Raise the limit"):
        load(write_rows(rows), limit=2)


def test_fingerprint_follows_the_data_and_not_the_folder(tmp_path, tmp_path_factory, shop, write_rows):
    original = fingerprint(load(write_rows([query_row("a", "SELECT 1")])))
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "data")
    assert fingerprint(load(copy / "tasks.jsonl")) == original
    for change in ({"prompt": "b"}, {"answer": "SELECT 2"}, {"group": "g"}, {"level": 1}):
        assert fingerprint(load(write_rows([query_row("a", "SELECT 1") | change]))) != original
    with closing(sqlite3.connect(copy / shop.name)) as connection:
        connection.executescript("UPDATE item SET stock = 8")
    assert fingerprint(load(copy / "tasks.jsonl")) != original


def test_shares_must_fit():
    with pytest.raises(ValidationError, match="more than 1"):
        TasksConfig(path="x", gate_share=0.6, test_share=0.6)

import json
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from weightloop.rollouts.prompts import opening_messages
from weightloop.trainer import check, load_config
from weightloop.trainer.cli import app
from weightloop.verifiers.base import InputError
from weightloop.verifiers.files import load_tasks

URL = "postgresql://ann:hunter2@localhost/shop"


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, tables in (("shop", 1), ("large", 400)):
        with closing(sqlite3.connect(f"{name}.sqlite")) as database:
            database.executescript("BEGIN;" + "".join(f"CREATE TABLE item{n}(id, name, price);" for n in range(tables)))
            database.executescript("INSERT INTO item0 VALUES (1, 'Pen', 2)")

    def write_rows(row, name="work.jsonl"):
        lines = (json.dumps({"prompt": "Question NN?"} | row).replace("NN", str(n + 1)) for n in range(40))
        (tmp_path / name).write_text("\n".join(lines))
        return name

    return write_rows


@pytest.mark.parametrize(
    ("row", "kind", "tools"),
    [
        ({"answer": "NN/7"}, "math", []),
        ({"answer": "00NN"}, "text", []),
        ({"answer": "2024-01-NN"}, "text", []),
        ({"answer": "Room NN"}, "text", []),
        ({"answer": {"n": "NN"}}, "json", []),
        ({"answer": '[\n  { "n": NN }\n]'}, "json", []),
        ({"answer": "B", "choices": ["x", "y"]}, "choice", []),
        ({"tests": ["assert f() == NN"]}, "python", []),
        ({"answer": "blue", "context": [["Sky", ["It is blue."]]]}, "text", ["search"]),
        ({"answer": "SELECT NN FROM item0", "database": "shop.sqlite"}, "sql", []),
        ({"answer": "NN", "database": "shop.sqlite"}, "math", ["sql"]),
        (
            {"answer": "SELECT NN FROM item0", "database": "large.sqlite"},
            "sql",
            ["list_tables", "describe_table", "sql"],
        ),
    ],
)
def test_init_picks_the_verifier_and_tools(write, row, kind, tools):
    result = json.loads(run("init", write(row), "--json"))
    assert (result["config"], result["verifier"], result["tools"], result["to_do"]) == ("work.yaml", kind, tools, [])
    config = load_config("work.yaml")
    assert (config.verifier.kind, config.agent.tools) == (kind, tools)
    assert "Question 1?" in opening_messages(config.agent, load_tasks(config.tasks)[0])[-1]["content"]


@pytest.mark.parametrize(
    ("row", "question"),
    [
        ({"A": "red", "B": "blue", "answer": "B"}, "Question 1?\n\nA. red\nB. blue"),
        ({"Option B": "blue", "option_a": "red", "answer": "blue"}, "Question 1?\n\nA. red\nB. blue"),
        ({"Context": "It is blue.", "topic": "sky", "answer": "blue"}, "It is blue.\n\nQuestion 1?"),
        ({"a": 3, "b": 4, "answer": 7}, "Question 1?"),
    ],
)
def test_the_model_is_shown_the_columns_that_the_question_needs(write, row, question):
    assert json.loads(run("init", write(row), "--json"))["to_do"] == []
    config = load_config("work.yaml")
    shown = opening_messages(config.agent, load_tasks(config.tasks)[0])[-1]["content"]
    assert shown.rpartition("\n\n")[0] == question


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"prompt": "Is it kind?", "passage": "Review NN", "answer": "yes"}, "39 rows have another's question"),
        ({"prompt": "Which?", "answer": "NN"}, "40 tasks in 1 groups"),
        ({"answer": "NN,5"}, "work.jsonl:1: the answer 1,5 is read as a list"),
    ],
)
def test_init_says_what_the_file_may_not_mean(write, row, said):
    assert said in run("init", write(row))


def test_the_config_passes_check_from_another_folder_whatever_the_names(write, tiny_source):
    name = write({"in: #1": "Count NN.", "query": "SELECT NN FROM item0"}, 'a: "b" {c} #d.jsonl')
    with pytest.raises(InputError, match="--database"):
        run("init", name)
    run("init", name, "--out", "configs/job.yaml", "--database", "shop.sqlite", "--prompt-column", "in: #1")
    report = check(load_config("configs/job.yaml", [f"model={tiny_source().name}"]))
    assert report.unusable == []


def test_init_replaces_nothing(write, tmp_path):
    (tmp_path / "work.yaml").write_text("mine")
    with pytest.raises(InputError, match="--out"):
        run("init", write({"answer": 1}))
    assert (tmp_path / "work.yaml").read_text() == "mine"


def test_init_says_what_tasks_without_references_need(write):
    assert "(expected) is the answer" in run("init", write({"expected": 1}))
    config = load_config("work.yaml")
    assert (config.verifier, config.star.hint) == (None, None)


@pytest.mark.parametrize("database", ["shop.sqlite", URL])
def test_init_says_what_a_database_needs(database):
    with pytest.raises(InputError, match=r"also needs questions.*--database") as refusal:
        run("init", database)
    assert "hunter2" not in str(refusal.value)


def test_no_password_is_written_or_listed(write, tmp_path):
    name = write({"choices": ["x", "y"], "answer": "A"})
    assert "PGPASSWORD" in run("init", name, "--database", URL)
    for text in ((tmp_path / "work.yaml").read_text(), run("tasks", name, "--database", URL, "--json")):
        assert "ann@localhost/shop" in text and "hunter2" not in text


def test_tasks_counts_the_questions_that_files_share(write):
    assert "more than one file: 40" in run("tasks", write({"answer": 1}), write({"answer": 2}, "other.jsonl"))

import asyncio
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from weightloop.verifiers.base import InputError
from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.files import load_completions, load_tasks
from weightloop.verifiers.formats import limits
from weightloop.verifiers.splits import fingerprint
from weightloop.verifiers.tasks_config import TasksConfig
from weightloop.verifiers.verifier import build_verifier

ROWS = [{"prompt": "Café\u2028bill?", "answer": 4}, {"prompt": "b", "answer": "2/3"}, {"prompt": "c", "answer": 0.5}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def load(path, **options):
    return load_tasks(TasksConfig(path=str(path), **options))


def test_answers_may_mix_numbers_and_text(write_rows):
    tasks = load(write_rows([*ROWS, {"prompt": "d", "answer": 0}, {"prompt": "e", "answer": "007"}]))
    assert [task.reference for task in tasks] == ["4", "2/3", "0.5", "0", "007"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\n".join(LINES),
        "\r\n\r\n".join(LINES) + "\r\n \r\n",
        json.dumps(ROWS),
        "\ufeff" + json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        "\n".join(LINES).replace('"prompt"', '"Prompt "').replace('"answer"', '"ANSWER"'),
        "\n".join(LINES + LINES),
    ],
)
def test_the_same_tasks_however_the_file_was_saved(tmp_path, write_rows, text):
    (tmp_path / "saved.json").write_bytes(text.encode())
    saved, clean = load(tmp_path / "saved.json"), load(write_rows(ROWS))
    assert [(task.id, task.group, task.columns) for task in saved] == [(task.id, task.group, {}) for task in clean]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"prompt": "x", "answer": " "}', "`answer` is empty"),
        ('{"prompt": "x", "answer": "work\\n#### "}', "`answer` is empty"),
        ('{"prompt": "x", "answer": null}', "no `answer`"),
        ('{"prompt": "x", "answer": NaN}', "text or a number"),
        ('{"prompt": "x", "answer": 1, "answer": 2}', "appears twice"),
        ('{"text": "x", "answer": 1}', "it has: text, answer.*prompt_column"),
        ('{"prompt": "", "answer": 1}', "`prompt` is empty"),
        ('{"prompt": "\\ud83d", "answer": 1}', "half of"),
        ('{"prompt": [{"role": "bot", "content": "x"}], "answer": 1}', "list of messages"),
        ('{"prompt": [{"role": "assistant", "content": "1"}], "answer": 1}', "assistant's reply"),
        ('{"prompt": "x", "answer": "SELECT 1", "database": "gone.db"}', "no database at"),
        ('{"prompt": "x", "answer": "SELECT 1", "database": "postgres:/u:p@h/d"}', "no database at that address"),
        ('{"question": "x", "query": "SELECT 1", "db_id": "gone"}', "tasks.databases"),
        ('{"prompt": "x", "answer": 1', "not valid JSON"),
        ("[1, 2]", "not a JSON object"),
        pytest.param('{"a": ' + "[" * 101 + "]" * 101 + "}", "nested more than 100", id="deep"),
        pytest.param("[" * 200_000, "nested more than 100", id="deeper"),
    ],
)
def test_a_bad_row_is_reported_with_file_and_line(tmp_path, row, cause):
    (tmp_path / "bad.jsonl").write_text(f"{LINES[1]}\n\n{row}\n{LINES[2]}\n")
    with pytest.raises(InputError, match=f"bad.jsonl:3: .*{cause}"):
        load(tmp_path / "bad.jsonl")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no tasks"),
        (b" [ ] ", "no tasks"),
        (f"[\n{LINES[1]},\n".encode(), ":3: the list must close"),
        (f"[{LINES[1]}]\n[{LINES[2]}]".encode(), "the list must close"),
        (f'[\n{LINES[1]},\n{{\n"prompt": "x"}}]'.encode(), ":3: the row has no `answer`"),
        (b'\n{"prompt": "caf\xe9"}', ":2: this is not UTF-8"),
    ],
)
def test_a_bad_file_is_reported(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "bad.json")


def test_missing_and_oversized_files_are_refused(tmp_path, write_rows, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        load(tmp_path / "gone.jsonl")
    monkeypatch.setattr(limits, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than"):
        load(write_rows(ROWS))


def test_mixed_answers_each_grade_correctly(write_rows):
    async def statuses(answers):
        with closing(build_verifier(VerifierConfig(kind="math"))) as verifier:
            return [(await verifier(*pair)).status for pair in zip(load(write_rows(ROWS)), answers, strict=True)]

    assert asyncio.run(statuses(["4", r"$\frac{2}{3}$", "1/2"])) == ["passed"] * 3
    assert asyncio.run(statuses(["0.5", "4", "2/3"])) == ["failed"] * 3


def test_a_file_with_no_references_loads_and_its_other_columns_tell_tasks_apart(write_rows):
    rows = [{"prompt": "Guess.", "secret": 1, "id": 0}, {"prompt": "Guess.", "secret": 2, "answer": ""}]
    tasks = load(write_rows([*rows, rows[0] | {"id": 1}]))
    assert [(task.reference, task.row["secret"]) for task in tasks] == [("", 1), ("", 2)]
    with pytest.raises(InputError, match=":1: the row has no `anser`"):
        load(write_rows(rows), answer_column="anser")


def test_released_ids_groups_and_fingerprints_hold(shop, write_rows):
    rows = [
        {"question": "How many?", "answer": "1+1 = <<1+1=2>>2\n#### 2", "group": 7},
        {
            "prompt": [{"role": "user", "content": "Pick.", "name": None}],
            "answer": 0.5,
            "choices": [0.5, 2],
            "tests": 3,
        },
    ]
    tasks = load_tasks(TasksConfig(path=write_rows(rows)), graded_by="math")
    assert fingerprint(tasks) == "a1e9a6a0e387c993"
    (task,) = load(write_rows([{"prompt": "How many?", "query": "SELECT 1", "database": shop.name}]))
    assert (task.id, task.group) == ("d7170073df39d7bb", "b7b069951ece2453")


def test_a_database_url_keeps_its_password_out_of_ids_fingerprints_and_stored_settings(write_rows):
    urls = [f"postgresql://ann:{password}@localhost/shop" for password in ("old-secret", "new-secret")]
    (named,) = load(write_rows([{"prompt": "a", "answer": "SELECT 1", "database": urls[0]}]))
    config = TasksConfig(path=write_rows([{"prompt": "a", "query": "SELECT 1"}]), database=urls[1])
    (default,) = load_tasks(config)
    assert [task.columns["database"] for task in (named, default)] == urls
    assert fingerprint([named]) == fingerprint([default])
    assert "secret" not in config.model_dump_json() + repr(config)


def test_named_columns_and_messages(write_rows):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2+2?"}]
    path = write_rows([{"in": messages, "out": 4, "family": 1, "level": 3}])
    (task,) = load(path, prompt_column="in", answer_column="out", group_column="family")
    assert (task.messages, task.reference, task.columns, task.origin) == (messages, "4", {"level": 3}, f"{path}:1")
    with pytest.raises(InputError, match="no row has a `famly`"):
        load(path, prompt_column="in", answer_column="out", group_column="famly")


def test_gsm8k_and_math_layouts(write_rows):
    gsm8k = {"question": "How many?", "answer": "600*2 = <<600*2=1200>>1200\n#### 1,200"}
    math = {"problem": "Halve 1.", "solution": r"$\boxed{\frac12}$", "answer": r"\frac12"}
    first, second = load(write_rows([gsm8k, math]))
    assert (first.reference, first.columns) == ("1200", {"solution": "600*2 = 1200\n#### 1,200"})
    assert (second.reference, second.columns) == (r"\frac12", {"solution": math["solution"]})


def test_spider_layout_has_the_same_ids_wherever_its_databases_lie(tmp_path, shop, write_rows):
    path = write_rows([{"db_id": "shop", "question": "How many?", "query": "SELECT count(*) FROM item"}])
    for folder in ("database", "elsewhere"):
        (tmp_path / folder / "shop").mkdir(parents=True)
        shutil.copy(shop, tmp_path / folder / "shop")
    (beside,), (moved,) = load(path), load(path, databases=str(tmp_path / "elsewhere"))
    assert beside.columns == {"db_id": "shop", "database": str(tmp_path / "database/shop/shop.sqlite")}
    assert moved.columns["database"] == str(tmp_path / "elsewhere/shop/shop.sqlite")
    assert (beside.id, beside.group) == (moved.id, moved.group)


def test_an_id_column_neither_joins_nor_separates_tasks(write_rows):
    rows = [{"id": number, "prompt": prompt, "answer": 1} for number, prompt in [(0, "a"), (0, "b"), (1, "b")]]
    first, second = load(write_rows(rows))
    assert first.id != second.id and first.group != second.group


def test_completions_keep_every_row_and_need_no_prompt(write_rows):
    completions = ["4", "4", "", 4, [{"role": "assistant", "content": "five"}]]
    path = write_rows([{"answer": 4, "completion": completion} for completion in completions])
    assert [text for _, text in load_completions(TasksConfig(path=path))] == ["4", "4", "", "4", "five"]
    with pytest.raises(InputError, match=":1: the row has no `completion`"):
        load_completions(TasksConfig(path=write_rows(ROWS)))


INNER_KEYS = "role content text label input output inputs outputs ground_truth target stem choices title sentences"
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5) | st.just("user"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER_KEYS.split()), inner),
    max_leaves=4,
)
BASES = [
    {"answer": 1},
    {"prompt": None},
    {"choices": ["a", "b"]},
    {"code": "def f(): pass", "test_list": ["f()"]},
    {"entry_point": "f", "test": "def check(f): pass"},
    {"data_source": "taco"},
    {"data_source": "searchR1_nq"},
    {"supporting_facts": []},
]
COLUMNS = st.sampled_from(
    "prompt question messages answer database db_id group completion chosen rejected tests cases setup test "  # noqa: SIM905
    "test_list code entry_point choices answerKey aliases documents json_schema context "
    "reward_model solution Body Equation".split()
)


@settings(derandomize=True, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(BASES), st.dictionaries(COLUMNS, JSON_VALUES, max_size=3), st.none() | st.integers(0, 60))
def test_any_row_loads_or_is_an_input_error(tmp_path, base, changes, cut):
    path = Path(tmp_path / "any.jsonl")
    path.write_text(json.dumps({"prompt": "a", "completion": "1"} | base | changes)[:cut])
    for loader in (load_tasks, load_completions):
        try:
            assert len(loader(TasksConfig(path=str(path)))) == 1
        except InputError as error:
            assert str(error).startswith(str(path))

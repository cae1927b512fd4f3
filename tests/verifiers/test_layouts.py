import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from weightloop.verifiers.base import InputError
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.tasks_config import TasksConfig

USER = {"role": "user", "content": "Sky colour?"}
BLUE, GREEN = ({"role": "assistant", "content": text} for text in ("Blue.", "Green."))


@pytest.fixture(params=["jsonl", "parquet"])
def load(request, tmp_path, write_rows):
    def write_and_load(*rows):
        if request.param == "jsonl":
            return load_tasks(TasksConfig(path=write_rows(rows)))
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "tasks.parquet")
        return load_tasks(TasksConfig(path=str(tmp_path / "tasks.parquet")))

    return write_and_load


def prompt(task):
    return task.messages[-1]["content"]


TRL_ROWS = [
    ({"prompt": "Sky colour?"}, ""),
    ({"prompt": [USER]}, ""),
    ({"prompt": [USER | {"content": [{"type": "text", "text": "Sky colour?"}]}]}, ""),
    ({"prompt": [USER], "solution": "$0$"}, "$0$"),
    ({"prompt": "Sky colour?", "completion": " Blue."}, "Blue."),
    ({"prompt": [USER], "completion": [BLUE]}, "Blue."),
    ({"prompt": [USER], "completion": [GREEN], "label": False}, ""),
    ({"prompt": [USER], "chosen": [BLUE], "rejected": [GREEN]}, "Blue."),
    ({"chosen": [USER, BLUE], "rejected": [USER, GREEN]}, "Blue."),
    ({"messages": [USER, BLUE]}, "Blue."),
]


@pytest.mark.parametrize(("row", "reference"), TRL_ROWS)
def test_trl_formats(load, row, reference):
    (task,) = load(row)
    assert (task.messages, task.reference, task.row) == ([USER], reference, row)


def test_an_implicit_prompt_is_the_one_that_trl_finds(write_rows):
    from trl.data_utils import extract_prompt

    start = [{"role": "system", "content": "Be brief."}, USER, GREEN, {"role": "user", "content": "Sure?"}]
    row = {"chosen": [*start, BLUE], "rejected": [*start, GREEN]}
    assert load_tasks(TasksConfig(path=write_rows([row])))[0].messages == extract_prompt(row)["prompt"]


def test_messages_gain_no_keys_from_their_neighbours(load):
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "look"}]}
    messages = [USER, call, {"role": "tool", "content": "blue"}]
    assert load({"prompt": messages})[0].messages == messages


@pytest.mark.parametrize(
    ("data_source", "truth", "kind", "reference", "added"),
    [
        ("openai/gsm8k", "72", "math", "72", {}),
        ("mine", 72, None, "72", {}),
        ("searchR1_nq", {"target": ["NYC", "New York"]}, "text", "NYC", {"aliases": ["New York"]}),
        ("taco", '{"inputs": ["1"], "outputs": ["2"]}', "python", "", {"cases": [{"input": "1", "output": "2"}]}),
        ("taco", '{"fn_name": "f", "inputs": [[1]]}', None, '{"fn_name": "f", "inputs": [[1]]}', {}),
    ],
)
def test_verl(load, data_source, truth, kind, reference, added):
    others = {"data_source": data_source, "reward_model": {"ground_truth": truth}, "extra_info": {"index": 0}}
    (task,) = load({"prompt": [USER]} | others)
    assert (task.kind, task.reference, task.columns) == (kind, reference, others | added)
    assert task.row == {"prompt": [USER]} | others


def test_math_layouts(load):
    gsm8k = {"question": "How many?", "answer": "1+1=2\n#### 2"}
    (task,) = load(gsm8k)
    assert (task.kind, task.reference, task.row) == ("math", "2", gsm8k)
    (task,) = load({"problem": "Halve 1.", "solution": r"It is $\boxed{\frac{1}{2}}$.", "level": "Level 1"})
    assert (task.kind, task.reference) == ("math", r"\frac{1}{2}")
    (task,) = load({"Body": "Al has 3", "Question": "How many?", "Equation": "3.0", "Answer": 3.0})
    assert (task.kind, prompt(task), task.reference) == ("math", "Al has 3. How many?", "3")


def test_humaneval(load):
    starter = "def twice(x):\n    return 2 * x\n\n\ndef half(x):\n    '''Undo twice.'''\n"
    test = "def check(candidate):\n    assert candidate(twice(3)) == 3\n"
    (task,) = load({"prompt": starter, "entry_point": "half", "canonical_solution": "    return x / 2\n", "test": test})
    assert starter.strip() in prompt(task) and task.columns["starter"] == starter
    assert task.columns["tests"] == [test.strip(), "check(half)"]
    exec("\n".join([task.reference, *task.columns["tests"]]), {})
    exec("\n".join(["def half(x): return x / 2", task.columns["setup"], *task.columns["tests"]]), {})


def test_mbpp_gives_the_signature_and_neither_helpers_nor_expected_values(load):
    code = "def helper(x):\r\n  return x\r\ndef area(side, scale=1):\r\n  return helper(side) ** 2"
    tests = ["assert math.isclose(area(37), 1369)"]
    (task,) = load({"prompt": "Find the area.", "code": code, "test_list": tests, "test_imports": ["import math"]})
    assert prompt(task) == "Find the area.\n\nUse this signature:\n```python\ndef area(side, scale=1):\n```"
    assert task.columns == {"tests": tests, "setup": "import math", "entry_point": "area"}


def test_tasks_that_differ_only_in_their_tests_are_distinct_and_need_no_reference(load):
    rows = [{"prompt": "Write f.", "answer": answer, "tests": [test]} for answer in ("", "f = 1") for test in "ab"]
    tasks = load(*rows)
    assert len({task.id for task in tasks}) == 4 and {(task.group, task.kind) for task in tasks} == {
        (tasks[0].group, "python")
    }


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q?", "choices": {"text": ["red", "2"], "label": ["A", "B"]}, "answerKey": "B"},
        {"question": "Q?", "choices": {"text": ["red", "2"], "label": ["1", "2"]}, "answerKey": "2"},
        {
            "question": {"stem": "Q?", "choices": [{"text": "red", "label": "A"}, {"text": "2", "label": "B"}]},
            "answerKey": "B",
        },
        {"question": "Q?", "choices": {"a": "red", "b": "2"}, "answer": "(B)"},
        {"question": "Q?", "choices": ["red", "2"], "answer": "2"},
        {"question": "Q?\n\nA. red\nB. 2", "choices": ["red", "2"], "label": "b"},
    ],
)
def test_choices(load, row):
    (task,) = load(row)
    assert (task.kind, prompt(task), task.reference) == ("choice", "Q?\n\nA. red\nB. 2", "B")
    assert task.columns == {"choices": ["red", "2"]} and task.row == row


def test_a_numbered_answer_is_read_as_the_whole_file_allows(load):
    def letters(*answers):
        rows = [{"prompt": f"Q{i}", "choices": ["x", "y", "z"], "answer": answer} for i, answer in enumerate(answers)]
        return "".join(task.reference for task in load(*rows))

    assert (letters(1, 0, 2), letters(1, 3, 2)) == ("BAC", "ACB")
    with pytest.raises(InputError, match=":1: `answer` is 1, which may mean A or B"):
        letters(1, 2)
    with pytest.raises(InputError, match=":2: `answer` is 4, which is no option"):
        letters(1, 4)


def test_shuffled_options_share_a_group(load):
    first, second = load(*({"prompt": "Q?", "choices": list(order), "answer": "x"} for order in ("xy", "yx")))
    assert (first.reference, second.reference, first.group) == ("A", "B", second.group)


@pytest.mark.parametrize(
    "context", [[["Sky", ["It is blue.", " Mostly."]]], {"title": ["Sky"], "sentences": [["It is blue.", " Mostly."]]}]
)
def test_hotpotqa(write_rows, context):
    (task,) = load_tasks(
        TasksConfig(path=write_rows([{"question": "Sky colour?", "answer": "blue", "context": context}]))
    )
    assert (task.kind, task.messages) == ("text", [USER])
    assert task.columns == {"documents": [{"title": "Sky", "text": "It is blue. Mostly."}]}


def test_an_object_as_the_answer_becomes_json_text(load):
    answer, schema = {"title": "a #### b", "sizes": [1, 2]}, {"type": "object"}
    (task,) = load({"prompt": "Describe.", "answer": answer, "json_schema": schema})
    assert (json.loads(task.reference), task.columns, task.kind) == (answer, {"json_schema": schema}, None)

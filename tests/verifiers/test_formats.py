import csv
import gzip
import io
import json
import zipfile
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from weightloop.verifiers.base import InputError
from weightloop.verifiers.files import load_completions, load_tasks
from weightloop.verifiers.formats import limits
from weightloop.verifiers.splits import fingerprint
from weightloop.verifiers.tasks_config import TasksConfig

PAIRS = [('Say "hi",\nthen; stop', "007"), ("Café?", "2/3"), ("problem", "0.50"), ("None?", "NA")]
ROWS = [{"prompt": prompt, "answer": answer} for prompt, answer in PAIRS]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def table(rows=PAIRS, header=("prompt", "answer"), **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | options).writerows([header, *rows])
    return text.getvalue()


def parquet(rows, **options):
    data = io.BytesIO()
    pq.write_table(rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), data, **options)
    return data.getvalue()


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, content, loader=load_tasks, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return loader(TasksConfig(path=str(tmp_path / name), **options))

    return write_and_load


SAVED = {
    "plain.csv": table(),
    "excel.CSV": "\ufeff" + table().replace("\n", "\r\n"),
    "old-mac.csv": table().replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "tabs.txt": table(delimiter="\t"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "case.csv": table(header=("Prompt ", "ANSWER")),
    "spaces.csv": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "title.csv": "Question\nExported:,today\n\n" + table(),
    "blanks.csv": "\n,\n" + table().replace("Café", ",\n\nCafé") + " , \n",
    "padded.csv": table([(*pair, "") for pair in PAIRS], ("prompt", "answer", "")),
    "pandas.csv": table([(index, *pair) for index, pair in enumerate(PAIRS)], ("", "prompt", "answer")),
    "zeros.csv": table().replace("007", '="007"'),
    "joined.csv": "\ufeff" + table(PAIRS[:2]) + "\ufeff" + table(PAIRS[2:]),
    "joined.jsonl": JSONL.replace("{", "\ufeff{"),
    "tasks.csv.gz": gzip.compress(table().encode()),
    "tasks.jsonl.gz": gzip.compress(JSONL.encode()),
    "tasks.parquet": parquet(ROWS),
    "no-ending": JSONL,
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_tasks_however_they_were_saved(load, name):
    tasks = load(name, SAVED[name])
    assert [(task.messages[0]["content"], task.reference) for task in tasks] == PAIRS
    assert fingerprint(tasks) == fingerprint(load("clean.jsonl", JSONL))


def workbook():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return data.getvalue()


REFUSED = {
    "book.xlsx": (workbook(), "Excel workbook.*CSV UTF-8"),
    "unicode.csv": (table().encode("utf-16"), "UTF-16"),
    "unmarked.csv": ("prompt,answer\na,1\n".encode("utf-16-le"), "UTF-16"),
    "western.csv": (table().encode("cp1252"), ":4: this is not UTF-8"),
    "empty-answer.csv": ("Title\n\n" + table([*PAIRS, ("x", "")]), ":9: `answer` is empty"),
    "comma.csv": ("prompt,answer\nSum 1, 2,3\n", ":2: `3` is in a column that has no name"),
    "quote.csv": ('prompt,answer\na,1\n"b,2\nc,3\n', ":3: the row's quotes"),
    "twice.csv": ("prompt,answer,Answer\na,1,2\n", ":1: two columns are called `answer`"),
    "decimal.csv": ("prompt;answer\na;1\nb;1,200\n", ":3: `answer` is 1,200, which may be"),
    "formula.csv": ("prompt,answer\na,#DIV/0!\n", ":2: .*spreadsheet's error"),
    "total.csv": ("prompt,answer\na,1\nTotal,1\n", ":3: `Total` is no question"),
    "accounts.csv": ("prompt,answer\na,(3.25)\n", ":2: .*may be a negative number"),
    "options.csv": ('prompt,choices,answer\na,"[1, 2]",A\nb,,B\n', ":3: .*no `choices`"),
    "unknown.csv": ("q,a\nx,y\nz,problem\nv,w\n", r":2: the row has no `prompt` \(it has: q, a\)"),
    "python-list.csv": ("prompt,tests\na,['assert 1' 'assert 2']\n", ":2: `tests` .*Write it as JSON"),
    "deep.csv": ("prompt,tests\na," + "[" * 101 + "]" * 101, ":2: the row is nested"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-9], "gzip file is damaged"),
    "cut.parquet": (parquet(ROWS)[:-9], "cannot be read"),
    "missing.parquet": (parquet([*ROWS, {"prompt": "x"}]), ":5: the row has no `answer`"),
    "nan.parquet": (parquet([{"prompt": "x", "answer": float("nan")}]), ":1: `answer` is nan"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unusable_file_is_refused_with_its_cause(load, name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        load(name, content)


TEXT = st.text(st.sampled_from('ab1 ,;|\t"\n\u2028é'), min_size=1, max_size=12).map("x{}x".format)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5, unique=True), st.sampled_from(",;\t|"))
def test_any_text_survives_a_table(load, pairs, delimiter):
    tasks = load("any.csv", table(pairs, delimiter=delimiter))
    assert [(task.messages[0]["content"], task.reference) for task in tasks] == pairs


def test_values_that_look_like_column_names_do_not_make_a_header(load):
    tasks = load("kinds.csv", "question,kind,topic\nWhy?,fact,art\nHow?,problem,sql\nWhen?,fact,art\n")
    assert [task.messages[0]["content"] for task in tasks] == ["Why?", "How?", "When?"]


def test_cells_hold_lists_as_json_and_keep_their_indentation(load):
    messages, tests = [{"role": "user", "content": "Write f."}], ["assert f() == 1"]
    text = table([(json.dumps(messages), json.dumps(tests), "    return 1")], ("prompt", "Tests", "completion"))
    ((task, completion),) = load("code.csv", text, load_completions)
    assert (task.messages, task.columns, completion) == (messages, {"tests": tests}, "    return 1")


@pytest.mark.parametrize(
    ("answer", "kind", "reference"),
    [
        (1234.56, pa.float32(), "1234.56"),
        (datetime(2024, 1, 5), pa.timestamp("ns"), "2024-01-05"),
        (datetime(2024, 1, 5, 9, 30), pa.timestamp("s"), "2024-01-05 09:30:00"),
    ],
)
def test_a_parquet_answer_is_what_was_written(load, answer, kind, reference):
    (task,) = load("typed.parquet", parquet(pa.table({"prompt": ["x"], "answer": pa.array([answer], kind)})))
    assert task.reference == reference


def test_parquet_types_become_json_in_columns_and_stay_in_the_row(load):
    row = {"prompt": "a", "answer": Decimal("0.00000010"), "day": date(2024, 2, 1), "blob": b"\xff"}
    (task,) = load("typed.parquet", parquet([row]))
    assert (task.reference, task.columns, task.row) == ("0.00000010", {"day": "2024-02-01", "blob": "\\xff"}, row)


def test_a_gzip_bomb_is_refused_long_before_its_end(load):
    bomb = gzip.compress(bytes(1 << 24)) * 10 + b"not reached"
    with pytest.raises(InputError, match="more than 500 times its size"):
        load("bomb.jsonl.gz", bomb)


@pytest.mark.parametrize("name", ["big.csv.gz", "big.parquet"])
def test_the_size_limit_is_of_the_unpacked_data(load, monkeypatch, name):
    rows = [{"prompt": "x" * 1000, "answer": 1}] * 2000
    content = parquet(rows) if "parquet" in name else gzip.compress(table(row.values() for row in rows).encode())
    monkeypatch.setattr(limits, "MAX_BYTES", 1_000_000)
    assert len(content) < 50_000
    with pytest.raises(InputError, match="larger than"):
        load(name, content)


@pytest.mark.parametrize("name", ["plain.csv", "tasks.jsonl.gz", "tasks.parquet"])
def test_too_many_rows_are_refused(load, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="more than 3 rows"):
        load(name, SAVED[name])


def test_deeply_nested_parquet_is_refused(load):
    value = pa.array([1])
    for _ in range(101):
        value = pa.StructArray.from_arrays([value], ["inner"])
    with pytest.raises(InputError, match="nested"):
        load("deep.parquet", parquet(pa.table({"prompt": ["a"], "extra": value}), store_schema=False))


def test_a_data_set_loads_by_name_config_and_split(tmp_path, monkeypatch, load):
    """The library takes a folder of that name for the Hub's repository."""
    import datasets

    folder = tmp_path / "owner" / "sums"
    folder.mkdir(parents=True)
    (folder / "main.parquet").write_bytes(parquet(ROWS))
    (folder / "other.parquet").write_bytes(parquet(ROWS[:1]))
    configs = [
        {"config_name": name, "data_files": [{"split": "test", "path": f"{name}.parquet"}]}
        for name in ("main", "other")
    ]
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)

    tasks = load_tasks(TasksConfig(path="hf:owner/sums:main/test"))
    assert fingerprint(tasks) == fingerprint(load("clean.jsonl", JSONL))
    assert tasks[1].origin == "hf:owner/sums:main/test:2"
    assert len(load_tasks(TasksConfig(path="hf:owner/sums:other/test"))) == 1
    for name, cause in [("sums:main/train", "train.*test"), ("sums/test", "main.*other"), ("sums", "OWNER/NAME")]:
        with pytest.raises(InputError, match=cause):
            load_tasks(TasksConfig(path=f"hf:owner/{name}"))

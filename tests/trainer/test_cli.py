import json
import shlex
import sqlite3
import subprocess
import sys
from collections import Counter

import pytest
from judge_server import judge_server

from weightloop.trainer.cli import main
from weightloop.verifiers.quickstart import KINDS, quickstart_tasks


@pytest.fixture
def cli(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["weightloop", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_evolve_prints_only_json_and_no_warnings(toy_job, tmp_path):
    command = [
        sys.executable,
        "-m",
        "weightloop.trainer",
        "evolve",
        toy_job,
        "grpo.steps=2",
        "--out",
        tmp_path,
        "--json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert {"before", "after"} < set(json.loads(done.stdout)["test"])
    assert "warn" not in done.stderr.lower()
    assert "needed a hint" in done.stderr


def test_the_summary_has_figures_decisions_transcripts_and_the_next_command(cli, toy_job, toy_run):
    status, out, _ = cli("evolve", toy_job, "--out", toy_run.run)
    assert status == 0
    assert f"from {toy_run.test.before:.1%} to {toy_run.test.after:.1%}" in out
    for part in ("needed a hint", "Accepted: ", "Before (failed", "After (passed"):
        assert part in out
    status, out, _ = cli(*out.partition("Next: weightloop ")[2].split())
    assert status == 0
    assert "pass@4" in out


def test_log_and_check(cli, toy_job, toy_run):
    assert "02-grpo [latest, candidate], from 01-star" in cli("log", toy_run.run)[1]
    assert json.loads(cli("log", toy_run.run, "--json")[1])["latest"] == "02-grpo"
    report = json.loads(cli("check", toy_job, "seed=2", "--json")[1])
    assert report["splits"]["test"]["groups"] == toy_run.test.groups
    assert report["launch"] == f"weightloop evolve {toy_job} seed=2"


def test_verify_gives_a_line_a_row_in_order(cli, tmp_path):
    rows = [{"answer": 7, "completion": text} for text in ("3 + 4 = 7", "8", "3 + 4 = 7")]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, out, _ = cli("verify", tmp_path / "rows.jsonl", "--verifier", "math", "--json")
    assert status == 0
    assert [(row["score"], row["status"]) for row in map(json.loads, out.splitlines())] == [
        (1.0, "passed"),
        (0.0, "failed"),
        (1.0, "passed"),
    ]


@pytest.mark.parametrize(
    ("row", "right", "options"),
    [
        ({"answer": "Paris"}, "Paris", "--verifier text --match exact"),
        ({"answer": "B", "choices": ["x", "y"]}, "B", "--verifier choice"),
        ({}, '{"a": 1}', "--verifier json --json-schema schema.json"),
        ({"tests": ["assert f(2) == 4"]}, "def f(n): return 2 * n", "--verifier python --timeout 9"),
        ({"tests": ["assert f(2) == 4"]}, "def f(n): return 2 * n", ""),
        ({}, "yes", "--verifier command --command 'cmp said right' --files suite --answer-file said"),
        ({"answer": "SELECT 2 + 3"}, "5", "--verifier sql --expects result --database d.sqlite"),
        ({"answer": "Paris"}, "Paris", "--verifier judge --rubric Right. --model m --url {url}"),
        ({}, "long enough", "--verifier r.py:length --range 0 20 --pass-mark 9"),
    ],
)
def test_verify_grades_by_every_kind_and_by_a_function(cli, tmp_path, monkeypatch, row, right, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "suite").mkdir()
    rows = "\n".join(json.dumps(row | {"completion": text}) for text in (right, "A", right))
    files = {"rows.jsonl": rows, "schema.json": '{"type": "object"}', "suite/right": "yes\n", "d.sqlite": ""}
    files["r.py"] = "print('loaded')\ndef length(completions, **_): return [len(c) for c in completions]"
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with judge_server() as server:
        status, out, err = cli("verify", "rows.jsonl", "--json", *shlex.split(options.format(url=server.url)))
    assert status == 0, err
    assert [json.loads(line)["status"] for line in out.splitlines()] == ["passed", "failed", "passed"]


def test_task_text_cannot_command_the_terminal(cli, tmp_path):
    (tmp_path / "t.jsonl").write_text(json.dumps({"prompt": "\x1b[2J[red]hi", "answer": 1}))
    assert r"\x1b[2J[red]hi" in cli("tasks", tmp_path / "t.jsonl")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evolve", "nothing"], "neither a file nor a preset"),
        (["evolve", "spider"], "`tasks.path` is missing"),
        (["evolve", "gsm8k", "tasks.path=nothing.jsonl"], "nothing.jsonl"),
        (["evolve", "quickstart", "tasks.gate_share=0"], "falls in the gate split"),
        (["evolve", "quickstart", "agent.prompt={answer}"], "graded against"),
        (["evolve", "quickstart", "model=./no/such/folder"], "cannot be loaded"),
        (["evolve", "quickstart", "agent.prompt=Solve it."], "leaves out the question"),
        (["evolve", "quickstart", "start=runs/typo"], "neither a run folder nor"),
        (["evolve", "quickstart", "model=."], "holds no weights"),
        (["verify", "t.jsonl", "--verifier", "maths"], "Use one of math, sql"),
        (["verify", "t.jsonl", "--verifier", "math", "--match", "f1"], "only to the text verifier"),
        (["verify", "t.jsonl", "--verifier", "math", "--range", "0", "2"], "--range: it does not apply"),
        (["verify", "t.jsonl", "--verifier", "judge"], "needs `rubric`"),
        (["evolve", "quickstart", "rewards=[nothing.py:f]"], "nothing.py does not exist"),
        (["evolve", "quickstart", "rewards=[environment]"], "Set agent.environment"),
        (["check", "quickstart", "gate.probes=[nothing.jsonl]"], "nothing.jsonl"),
        (["log", "nothing"], "not a run folder"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_no_run(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert not list(tmp_path.rglob("run.json"))


def test_light_commands_import_no_heavy_library(toy_run):
    script = (
        "import sys; from weightloop.trainer.cli import app\n"
        "for arguments in (['--help'], ['tasks', 'generated:quickstart'], ['log', sys.argv[1]]):\n"
        "    app(arguments, standalone_mode=False)\n"
        "assert not {'torch', 'transformers', 'scipy', 'numpy', 'wandb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, toy_run.run], check=True, stdout=subprocess.DEVNULL)


def test_the_quick_starts_questions(cli):
    tasks = [json.loads(line) for line in cli("tasks", "generated:quickstart", "--json")[1].splitlines()]
    assert len(Counter(task["columns"]["kind"] for task in tasks)) == len(KINDS) >= 10
    splits_of_query = {}
    database = sqlite3.connect(quickstart_tasks().with_name("company.sqlite"))
    for task in tasks:
        splits_of_query.setdefault(task["reference"], set()).add(task["split"])
        assert len(database.execute(task["reference"]).fetchall()) == 1
    assert len(splits_of_query) < len(tasks)
    assert all(len(splits) == 1 for splits in splits_of_query.values())

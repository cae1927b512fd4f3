"""Further runs in one lineage."""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from months import QUICK, files_of, month, rows_of, write_rows
from serving_support import client_of, user, whole
from transformers import AutoTokenizer
from vllm_support import in_a_loop
from wandb_reading import read_sessions

from weightloop.rollouts.agent import Agent
from weightloop.trainer import Config, InputError, read_log
from weightloop.trainer.cli import views
from weightloop.trainer.cli.common import app
from weightloop.trainer.continuing.kept_tasks import keep, kept_of
from weightloop.trainer.data import Past, divide
from weightloop.trainer.gate.task_probe import TaskProbe
from weightloop.trainer.learner.learner import Learner
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.lineage.folder import RunFolder, read_model
from weightloop.trainer.lineage.records import KeptTasks
from weightloop.trainer.lineage.sign_off import promote, rollback
from weightloop.trainer.release.serving import open_server
from weightloop.trainer.release.settings import database_columns
from weightloop.trainer.report.browsing import find_episodes
from weightloop.trainer.report.page import write_report
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.task import Task

FIRST = rows_of(["red", "blue"])
OTHER_AGENT = "agent.system=Colour"


@pytest.fixture(scope="module")
def first(toy_job, tmp_path_factory):
    """A finished run whose task file has gone."""
    folder = tmp_path_factory.mktemp("first")
    assert month(toy_job, folder / "run", write_rows(folder / "tasks.jsonl", FIRST), continue_=False).latest
    (folder / "tasks.jsonl").unlink()
    return folder / "run"


@pytest.fixture
def run(first, tmp_path):
    return Path(shutil.copytree(first, tmp_path / "run"))


@pytest.fixture
def next_month(toy_job, run, tmp_path):
    return lambda rows, *given, **options: month(
        toy_job, run, write_rows(tmp_path / "t.jsonl", rows), *given, **options
    )


def probe(entry, run=1):
    return next((each for each in entry.evidence.probes if each.name == f"run {run} tasks"), None)


@in_a_loop
async def test_three_runs_go_live_in_turn_behind_one_server(run, next_month):
    async def answers(client):
        replies = [await whole(client, user(f"xyzvw {colour}")) for colour in ("red", "gold", "pink")]
        (version,) = {version for _, version in replies}
        return version, [content == f"0 to {digit}" for (content, _), digit in zip(replies, (1, 3, 4), strict=True)]

    promote(run)
    async with open_server(run, (), port=0) as server, client_of(server.url) as client:
        assert await answers(client) == ("run@01-star", [True, False, False])
        second = next_month(rows_of(["gold"]), OTHER_AGENT)
        assert (await answers(client))[0] == "run@01-star"
        promote(run)
        assert await answers(client) == ("run@02-star", [True, True, False])
        third = next_month(rows_of(["pink"]))
        promote(run)
        assert await answers(client) == ("run@03-star", [True, True, True])
        rollback(run)
        assert (await answers(client))[0] == "run@02-star"

    records = RunFolder(run).records()
    assert [record.policy.agent.system for record in records] == ["Colours", "Colour", "Colours"]
    assert [(r.parent, r.evidence.alpha) for r in records] == [(None, 0.05), ("01-star", 0.05), ("02-star", 0.05)]
    assert (probe(third.checkpoints[2], 1).base, probe(third.checkpoints[2], 2).base) == (1, 1)
    assert second.test.before < 0.2 < 0.9 < second.test.after
    assert [entry.test for entry in third.runs[1:]] == [second.test, third.test]
    assert "Run 2, from 01-star: its test accuracy" in views.log(read_log(run))
    assert find_checkpoint(f"{run}@start").record.number == 1
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
    assert {row["stage"] for row in rows} == {1, 2, 3}

    def colours(**filters):
        return {episode.question.split()[1] for episode in find_episodes(run, **filters)}

    assert colours(number=2) == colours(split="test", checkpoint="02-star", status="fixed") == {"gold"}
    assert colours(split="test") == colours(split="gate", checkpoint="02-star", number=3) == {"pink"}
    assert "This is run 3 of 3, whose start is 02-star." in write_report(run).verdict
    assert f"02-star scores {second.test.after:.1%}" in write_report(run, number=2).verdict


def test_rehearsal_keeps_what_the_gate_otherwise_finds_lost(toy_job, first, run, tmp_path):
    swapped = [row | {"answer": 3 - row["answer"]} for row in rows_of(["red", "blue"], seed=1)]
    rival = write_rows(tmp_path / "rival.jsonl", swapped), "agent.prompt={prompt}!!", "star.epochs=20"
    kept = month(toy_job, run, *rival).checkpoints[-1]
    assert (kept.decision, probe(kept).candidate) == ("accepted", 1)
    lost = month(toy_job, shutil.copytree(first, tmp_path / "without"), *rival, "rehearsal=0", "gate.drift_tolerance=9")
    assert (lost.checkpoints[-1].decision, probe(lost.checkpoints[-1]).status) == ("rejected", "failed")
    assert (lost.latest, lost.test.after) == ("01-star", lost.test.before)
    assert "The gate accepted nothing" in views.summary(lost, "job")
    assert "nothing was accepted" in write_report(lost.run).headline


def test_a_finished_command_does_nothing_more(run, next_month):
    commands = [(FIRST,), (rows_of(["gold"]),), (rows_of(["pink"]), *QUICK)]
    summaries = [next_month(*command) for command in commands]
    files = files_of(run)
    for command, summary in zip(commands, summaries, strict=True):
        again = next_month(*command)
        assert (again.number, again.test) == (summary.number, summary.test)
    assert [summary.number for summary in summaries] == [1, 2, 3]
    assert json.loads((run / "run.json").read_text())["format"] == 2
    with pytest.raises(InputError, match="add --continue"):
        next_month(FIRST, "seed=1", continue_=False)
    assert files_of(run) == files


def test_the_command_continues_into_the_same_wandb_run(toy_job, run, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for number, colour in enumerate(("gold", "pink"), 2):
        tasks = write_rows(tmp_path / "t.jsonl", rows_of([colour]))
        overrides = [*QUICK, "gate.samples=1", "rehearsal=0", "wandb.project=tests", f"tasks.path={tasks}"]
        app(["evolve", str(toy_job), *overrides, "--out", str(run), "--continue", "--json"], standalone_mode=False)
        assert json.loads(capsys.readouterr().out)["number"] == number
    second, third = read_sessions(run)
    assert second.run.run_id == third.run.run_id
    assert (second.summary["test/run"], third.summary["test/run"]) == (2, 3)


@pytest.mark.parametrize(
    ("override", "cure"),
    [("lora.rank=4", "set lora.rank=8"), ("revision=abc", "Remove `revision`"), ("gate.retire_runs=[2]", "earlier")],
)
def test_a_run_that_cannot_follow_changes_nothing(run, next_month, override, cure):
    files = files_of(run)
    with pytest.raises(InputError, match=cure):
        next_month(FIRST, override)
    assert files_of(run) == files


def test_another_model_and_a_folder_without_a_run_are_refused(toy_job, next_month, tiny_source, tmp_path):
    with pytest.raises(InputError, match="was made on the model"):
        next_month(FIRST, f"model={tiny_source().name}")
    with pytest.raises(InputError, match="holds no run to continue"):
        month(toy_job, tmp_path / "typo", tmp_path / "t.jsonl")
    assert not (tmp_path / "typo").exists()


def test_retries_on_one_gate_split_share_one_more_error_rate(next_month):
    gold = rows_of(["gold"])
    for seed in range(3):
        next_month(gold[seed:], *QUICK, f"seed={seed}", "rehearsal=0")
    summary = next_month(rows_of(["pink"]), *QUICK, "rehearsal=0")
    assert [entry.evidence.alpha for entry in summary.checkpoints[1:]] == pytest.approx([0.05, 0.025, 0.05 / 6, 0.05])
    assert {entry.parent for entry in summary.checkpoints[1:]} == {"01-star"}
    assert "retry 2" in summary.checkpoints[3].sentence
    assert "retry 2" in summary.runs[3].notes[0]


def test_a_probe_is_against_its_own_runs_checkpoint_and_agent(run, next_month, monkeypatch):
    next_month(rows_of(["gold"]), OTHER_AGENT)
    seen, attempt = set(), Agent.run

    def spy(self, task, adapter, **options):
        seen.add((task.messages[-1]["content"].split()[1], self.config.system, adapter.version))
        return attempt(self, task, adapter, **options)

    monkeypatch.setattr(Agent, "run", spy)
    next_month(rows_of(["pink"]), *QUICK, "agent.system=Colourz", "star.tasks=32", "rehearsal=0")
    one, two, three = (record.policy.adapter_version for record in RunFolder(run).records())
    expected = {("red", "Colours", one), ("red", "Colours", three), ("gold", "Colour", two), ("gold", "Colour", three)}
    assert {each for each in seen if each[0] in ("red", "gold")} == expected


def test_nothing_held_out_is_trained_on_or_rehearsed(toy_job, run, next_month, monkeypatch):
    held_out = {e.question for split in ("gate", "test") for e in find_episodes(run, split=split)}
    tokenizer, texts, step = AutoTokenizer.from_pretrained(toy_job.with_name("model")), [], Learner.step

    def spy(self, samples, *arguments, **options):
        texts.extend(tokenizer.decode(sample.tokens) for sample in samples)
        return step(self, samples, *arguments, **options)

    monkeypatch.setattr(Learner, "step", spy)
    regrouped = [row | {"group": f"g{n}"} for n, row in enumerate(FIRST + rows_of(["gold"]))]
    summary = next_month(regrouped, OTHER_AGENT, "star.tasks=1000", "star.epochs=1", "tasks.gate_share=0.1")
    assert any("Colours" in text for text in texts)
    assert {row["prompt"] for row in FIRST if any(row["prompt"] in t for t in texts)}.isdisjoint(held_out)
    now = {e.question for split in ("gate", "test") for e in find_episodes(run, split=split, number=2)}
    assert now & {row["prompt"] for row in FIRST} == held_out
    assert probe(summary.checkpoints[-1]).base == 1


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.lists(st.integers(0, 25), min_size=20, max_size=20), st.floats(0, 0.5)), max_size=4))
def test_a_question_keeps_its_split_however_groups_answers_and_shares_change(months):
    past, placed = dict.fromkeys(("train", "gate", "test"), frozenset()), {}
    for number, (groups, share) in enumerate(months):
        tasks = [Task(f"{n}.{number}", f"g{group}", user(f"q{n}"), "") for n, group in enumerate(groups, 5 * number)]
        config = Config.model_validate({"model": "m", "tasks": {"path": "t", "gate_share": share, "test_share": 0.3}})
        data = divide(config, tasks, [], frozenset(), Past(**past))
        assert len(data.tasks) + len(data.unusable) == len(tasks)
        for split, members in data.splits.items():
            for task in members:
                assert placed.setdefault(task.messages[0]["content"], split == "train") == (split == "train")
            past[split] |= set(kept_of(data.splits).identities[split])
        assert divide(config, tasks, [], frozenset(), Past(**past)).splits == data.splits


@pytest.mark.parametrize(
    ("first", "changes"),
    [
        ({"prompt": "Over {n}?", "answer": "SELECT {n}", "database": "d.sqlite"}, {"prompt": "Above {n}?"}),
        ({"prompt": "Which {n}?", "choices": ["x", "y"], "answer": "A"}, {"choices": ["y", "x"], "answer": "B"}),
    ],
)
def test_a_reworded_question_keeps_its_split_when_its_group_gets_a_name(tmp_path, first, changes):
    (tmp_path / "d.sqlite").touch()
    config = Config.model_validate({"model": "m", "tasks": {"path": str(tmp_path / "t.jsonl")}})

    def splits_of(row, past=None):
        lines = (json.dumps(row).replace("{n}", str(number)) for number in range(60))
        (tmp_path / "t.jsonl").write_text("\n".join(lines))
        return divide(config, load_tasks(config.tasks), [], frozenset(), past).splits

    def lines_in(splits):
        return {name: {task.origin for task in tasks} for name, tasks in splits.items()}

    before = splits_of(first)
    past = Past(**{name: frozenset(keys) for name, keys in kept_of(before).identities.items()})
    renamed = first | changes | {"group": "g{n}"}
    assert lines_in(splits_of(renamed, past)) == lines_in(before) != lines_in(splits_of(renamed))


def test_a_grown_file_cannot_hide_a_loss_on_its_older_part(next_month, monkeypatch):
    judged, judge = [], TaskProbe.judge

    async def failing(self, adapter, alpha):
        judged.append(adapter.version)
        return [result.model_copy(update={"status": "failed"}) for result in await judge(self, adapter, alpha)]

    monkeypatch.setattr(TaskProbe, "judge", failing)
    evidence = next_month(FIRST + rows_of(["gold"])).checkpoints[-1].evidence
    # Its tasks are in the gate split, so it may refuse but may not choose a repair.
    assert (evidence.decision, evidence.gain.measured, len(judged)) == ("rejected", False, 1)


def test_corrected_answers_and_whole_runs_are_retired_on_the_record(run, next_month):
    corrected = [row | {"answer": 4} if row["answer"] == 1 else row for row in FIRST]
    second = next_month(corrected, "star.epochs=8")
    assert second.latest == "02-star"
    assert any("run 1's gate tasks" in note and "another answer" in note for note in second.runs[1].notes)
    lasting = [entry for entry in RunFolder(run).manifest().retired if entry.lasting]
    third = next_month(rows_of(["gold"]), *QUICK, "gate.retire_runs=[2]")
    assert probe(third.checkpoints[-1], 2) is None
    fourth = next_month(rows_of(["pink"]), *QUICK)
    assert "Retired run 2's tasks: gate.retire_runs names it." in fourth.runs[3].notes
    assert all(entry in RunFolder(run).manifest().retired for entry in lasting)


def test_a_changed_verifier_scores_the_incumbent_again(next_month):
    summary = next_month(FIRST, *QUICK, "verifier.kind=text", "verifier.match=exact", "rehearsal=0")
    assert (summary.runs[0].test.after, summary.test.before) == (1, 0)


def test_a_changed_database_is_scored_again_and_a_lost_one_is_kept(toy_job, tmp_path):
    def change(script, rows=()):
        with closing(sqlite3.connect(old / "labels.sqlite")) as connection, connection:
            connection.executemany(script, rows) if rows else connection.execute(script)

    def probed(seed):
        summary = month(toy_job, run, gold, *QUICK, f"seed={seed}", "rehearsal=0")
        return probe(summary.checkpoints[-1]).base, summary.runs[-1].notes

    old, run, gold = tmp_path / "old", tmp_path / "run", write_rows(tmp_path / "gold.jsonl", rows_of(["gold"]))
    query = "SELECT '0 to ' || digit FROM label WHERE name = '{prompt}'"
    rows = [{"prompt": row["prompt"], "answer": query.format(**row), "database": "labels.sqlite"} for row in FIRST]
    tasks = write_rows(old / "tasks.jsonl", rows)
    change("CREATE TABLE label(name, digit)")
    change("INSERT INTO label VALUES (?, ?)", list({row["prompt"]: row["answer"] for row in FIRST}.items()))
    graded = ("verifier.kind=sql", "verifier.expects=result", "star.hint=null", "star.samples=8", "star.tasks=99")
    assert month(toy_job, run, tasks, *graded, continue_=False).test.after == 1
    write_rows(tasks, rows_of(["pink"]))
    assert database_columns(find_checkpoint(str(run)), {"database"}) == {"database": str(old / "labels.sqlite")}

    change("UPDATE label SET digit = 7 WHERE digit = 1")
    change("DELETE FROM label WHERE name LIKE 'x%'")
    base, notes = probed(0)
    assert 0.2 < base < 0.8
    assert any("run 1's gate tasks" in note and "returns no rows" in note for note in notes)
    shutil.rmtree(old)
    assert probed(1)[0] == 1
    shutil.rmtree(run / "tasks" / "databases")
    with pytest.raises(InputError, match=r"gate.retire_runs=\[1\]"):
        probed(2)


def test_any_row_can_be_kept(tmp_path):
    row = {"image": b"\xff", "day": date(2020, 1, 2), "odd": "\ud800", "limit": math.inf}
    task = Task("a", "a", user("?"), "1", {"limit": math.inf}, row=row)
    keep(folder := RunFolder(tmp_path), 1, kept_of({"train": [], "gate": [task], "test": []}))
    (stored,) = read_model(folder.tasks_path(1), KeptTasks).gate
    assert (Task(**stored), stored["row"]["day"]) == (task, "2020-01-02")


def test_kept_tasks_hold_no_password():
    url = "postgresql://ann:hunter2@localhost/shop?sslpassword=hunter2"
    task = Task("a", "a", user("?"), "SELECT 1", {"database": url}, row={" Database": f" {url}"})
    text = kept_of({"train": [task], "gate": [task], "test": []}).model_dump_json()
    assert "hunter2" not in text
    assert "ann@localhost/shop" in text

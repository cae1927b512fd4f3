"""Run folders of format 1, as commit e051fe3 wrote them (see `tests/released/write.py`)."""

import json
import tarfile
from pathlib import Path

import pytest
from months import QUICK, files_of, rows_of, write_rows

from weightloop.trainer import InputError, evaluate, evolve, load_config, read_log
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.lineage.folder import RunFolder
from weightloop.trainer.lineage.sign_off import promote
from weightloop.trainer.report.browsing import find_episodes
from weightloop.trainer.report.page import write_report

SAVING = "hardware.save_seconds=60"


@pytest.fixture(autouse=True)
def _released(tmp_path, monkeypatch):
    """Their paths are relative, so that they name no machine."""
    with tarfile.open(Path(__file__).parents[1] / "released" / "runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def run(folder, *overrides, continue_=False):
    return evolve(load_config("toy.yaml", [SAVING, *overrides]), folder, continue_=continue_, progress=False)


def test_a_finished_run_opens_whole():
    log = read_log("finished")
    assert [(entry.name, entry.decision) for entry in log.checkpoints] == [
        ("01-star", "accepted"),
        ("02-grpo", "accepted"),
    ]
    assert evaluate("finished", load_config("toy.yaml"), progress=False).pass_rate == 1
    assert promote("finished", by="Ann").production == "02-grpo"
    assert write_report("finished").headline == "Training made the agent better"
    assert len(list(find_episodes("finished", split="test", status="passed"))) == 46
    before = files_of(Path("finished/checkpoints")), Path("finished/metrics.jsonl").read_bytes()
    assert run("finished").checkpoints == read_log("finished").checkpoints
    assert (files_of(Path("finished/checkpoints")), Path("finished/metrics.jsonl").read_bytes()) == before
    assert json.loads(Path("finished/run.json").read_text())["format"] == 1


def test_a_stopped_run_resumes_and_is_not_trained_over():
    stopped = files_of(Path("stopped"))
    with pytest.raises(InputError, match=r"Run 1 in stopped is unfinished.*seed was 0"):
        run("stopped", "seed=1", continue_=True)
    assert files_of(Path("stopped")) == stopped
    assert write_report("stopped").headline == "This run has not finished"
    summary = run("stopped", continue_=True)
    assert (summary.number, summary.latest) == (1, "02-grpo")
    assert summary.test.after > 0.9
    metrics = Path("stopped/metrics.jsonl").read_bytes()
    assert metrics.startswith(stopped[Path("stopped/metrics.jsonl")])
    assert metrics.count(b"\n") == Path("finished/metrics.jsonl").read_bytes().count(b"\n")


def test_a_stopped_run_may_be_given_up():
    Path("stopped/resume.pt").unlink()
    summary = run("stopped", "stages=[star]", "star.epochs=4", continue_=True)
    assert [(entry.name, entry.parent) for entry in summary.checkpoints] == [("01-star", None), ("03-star", "01-star")]
    assert summary.empty_stages == ["Run 1 was given up before stage 2 had ended."]
    assert (summary.runs[0].test, summary.latest) == (None, "03-star")


def test_a_finished_run_continues_and_its_tasks_are_kept_from_then_on():
    tasks = f"tasks.path={write_rows(Path('next/tasks.jsonl'), rows_of(['gold'], seed=1))}"
    run("finished", *QUICK, tasks, continue_=True)
    Path("tasks.jsonl").unlink()
    summary = run("finished", *QUICK, tasks, "seed=1", continue_=True)
    assert [entry.name for entry in summary.checkpoints] == ["01-star", "02-grpo", "03-star", "04-star"]
    for entry in summary.checkpoints[2:]:
        assert (entry.parent, entry.evidence.probes[-1].name) == ("02-grpo", "run 1 tasks")
        assert entry.evidence.probes[-1].base > 0.9
    assert summary.runs[0].test.after == 1
    assert find_checkpoint("finished").trained_on() < find_checkpoint("finished@04-star").trained_on()
    assert promote("finished@04-star", reason="a trial", by="Ann").changed
    assert write_report("finished", number=1).headline == "Training made the agent better"


def test_tasks_that_were_overwritten_before_they_were_kept_are_retired_and_stay_held_out():
    original = Path("tasks.jsonl").read_bytes()
    held_out = {e.task for split in ("gate", "test") for e in find_episodes("finished", split=split)}
    write_rows(Path("tasks.jsonl"), [{"prompt": f"{n} gold", "answer": 3} for n in range(99)])
    summary = run("finished", *QUICK, continue_=True)
    assert "Retired 46 of run 1's gate tasks" in summary.runs[1].notes[0]
    Path("tasks.jsonl").write_bytes(original)
    run("finished", *QUICK, "tasks.gate_share=0", "tasks.test_share=0", continue_=True)
    assert find_checkpoint("finished@candidate").trained_on().isdisjoint(held_out)
    assert RunFolder("finished").manifest().number == 3

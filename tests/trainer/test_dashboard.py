"""The real wandb client offline, and stand-ins for one that fails. No test reaches a W&B server."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime

import psutil
import pytest
from pydantic import ValidationError
from wandb_reading import read_sessions

from weightloop.rollouts.config import AgentConfig
from weightloop.rollouts.policy import Policy
from weightloop.trainer.gate.evidence import Evidence, Gain, ProbeResult
from weightloop.trainer.lineage.folder import RunFolder
from weightloop.trainer.lineage.records import Record
from weightloop.trainer.results import HeldOutResult, Summary, Transcript, Turn
from weightloop.trainer.tracking import dashboard as dashboard_module
from weightloop.trainer.tracking.config import WandbSettings
from weightloop.trainer.tracking.dashboard import Dashboard

CONFIG = {"model": "tiny", "grpo": {"steps": 8, "token_target": None}}
KEY = "5ec2e7" * 6 + "abcd"
MARKUP = "<script>alert(1)</script> wandb-artifact://x 東京"


def transcript(question):
    turns = [Turn(text="SELECT 1", observations=["1"]), Turn(text="It is \x1b[2J\ud800", observations=[])]
    return Transcript(question=question, turns=turns, status="passed", reason="equal")


def row(step, kind="grpo", **numbers):
    return {"step": step, "stage": 1 if kind == "star" else 2, "kind": kind, **numbers}


def add_checkpoint(folder, index, parent, decision):
    gain = Gain(
        groups=50, before=0.25, after=0.5, gain=0.25, low=0.1, high=0.4, better=9, worse=1, p_gain=0.01, p_loss=1
    )
    probe = ProbeResult(name="drift", unit="nats a token", drop=0.01, bound=0.02, tolerance=0.15, status="passed")
    record = Record(
        name=f"{index + 1:02}-grpo",
        stage_index=index,
        parent=parent,
        incumbent=parent,
        created=datetime.now(UTC),
        policy=Policy(model="tiny", adapter_version=f"version{index}", agent=AgentConfig()),
        config=CONFIG,
        data={},
        training="GRPO made 8 updates in 8 steps.",
        counts={},
        evidence=Evidence(decision=decision, harmful=False, gain=gain, probes=[probe], alpha=0.025),
    )

    def save_adapter(path):
        path.mkdir(parents=True)
        (path / "adapter_model.safetensors").write_bytes(b"weights")

    folder.add(record, save_adapter)
    return record


def open_dashboard(path, warn=pytest.fail, **settings):
    return Dashboard(WandbSettings(**{"project": "tests", "offline": True} | settings), RunFolder(path), CONFIG, warn)


def wait_until(condition):
    for _ in range(1200):
        if result := condition():
            return result
        time.sleep(0.05)
    pytest.fail("It never happened.")


def running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            alive += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return alive


@pytest.fixture(scope="module", autouse=True)
def environment(tmp_path_factory):
    """Offline whatever the settings say, with a key to leak and variables that ask for capture."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_API_KEY", KEY)
        patch.setenv("WANDB_SAVE_CODE", "true")
        patch.setenv("WANDB_RUN_ID", "another")
        yield home


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Steps 1 to 7 and two checkpoints; a third that was never logged; then a resume from step 5."""
    path = tmp_path_factory.mktemp("runs") / "my run"
    path.mkdir()
    folder = RunFolder(path)
    with open_dashboard(path, entity="team") as dashboard:
        dashboard.log(row(1, "star", solved=0.5, loss=None))
        dashboard.transcripts(1, [transcript("a private question")])
        dashboard.checkpoint(add_checkpoint(folder, 0, None, "accepted"))
        for step in range(2, 8):
            dashboard.log(row(step, reward=step / 10))
        dashboard.checkpoint(add_checkpoint(folder, 1, "01-grpo", "rejected"))
    add_checkpoint(folder, 2, "01-grpo", "inconclusive")
    with open_dashboard(path, entity="team", offline=False, transcripts=2, upload_adapters=True) as dashboard:
        dashboard.log(row(6, reward=0.65))
        dashboard.transcripts(6, [transcript(MARKUP), transcript("7"), transcript("one too many")])
        test = HeldOutResult(before=0.25, after=0.75, gain=0.5, interval=(0.4, 0.6), groups=50)
        shown = transcript("a private question")
        log = {"run": str(path), "model": "tiny", "latest": "01-grpo", "checkpoints": [], "empty_stages": []}
        dashboard.summary(Summary(**log, runs=[], number=2, test=test, before=shown, after=shown, seconds=1))
    return path


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a module of the given source in wandb's place."""

    def install(source):
        (tmp_path / "modules").mkdir()
        prelude = "import os, pathlib, subprocess, time\nfrom unittest.mock import MagicMock\n"
        prelude += "init, Settings, teardown = MagicMock(), MagicMock(), MagicMock()\n"
        (tmp_path / "modules" / "wandb.py").write_text(prelude + source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "modules"))

    return install


def test_the_config_is_recorded_under_the_folders_name(run):
    first, _ = read_sessions(run)
    assert first.config == CONFIG
    assert (first.run.entity, first.run.project, first.run.display_name) == ("team", "tests", "my run")
    assert first.exit_code == 0


def test_curves_are_named_by_kind_on_our_step_axis(run):
    first, _ = read_sessions(run)
    assert first.axes["*"] == "step"
    assert first.curve("star/solved") == [(1, 0.5)]
    assert first.curve("star/loss") == []
    assert first.curve("grpo/reward") == [(step, step / 10) for step in range(2, 8)]
    assert first.curve("stage")[:2] == [(1, 1), (2, 2)]


def test_a_resumed_run_is_the_same_run_and_records_an_earlier_step(run):
    first, second = read_sessions(run)
    assert first.run.run_id == second.run.run_id != "another"
    assert second.run.resume
    assert second.axes["*"] == "step"
    assert second.curve("grpo/reward") == [(6, 0.65)]


def test_the_decisions_table_is_whole_after_a_resume(run):
    first, second = read_sessions(run)
    assert [decision["decision"] for decision in first.tables("gate/decisions")[-1]] == ["accepted", "rejected"]
    (table,) = second.tables("gate/decisions")
    assert [(decision["checkpoint"], decision["parent"]) for decision in table] == [
        ("01-grpo", None),
        ("02-grpo", "01-grpo"),
        ("03-grpo", "01-grpo"),
    ]
    assert (table[0]["gain"], table[0]["drift_bound"], table[0]["drift_status"]) == (0.25, 0.02, "passed")
    assert table[0]["reason"] == RunFolder(run).records()[0].evidence.sentence()


def test_each_checkpoint_is_one_artifact_that_names_its_parents(run):
    artifacts = [artifact for session in read_sessions(run) for artifact in session.checkpoints]
    assert [artifact.aliases - {"latest"} for artifact in artifacts] == [
        {"01-grpo", "accepted"},
        {"02-grpo", "rejected"},
        {"03-grpo", "inconclusive"},
    ]
    parent = f"{artifacts[0].name}:01-grpo"
    assert [artifact.metadata["parent"] for artifact in artifacts] == [None, parent, parent]


def test_adapters_are_uploaded_only_when_asked_for(run):
    first, second = read_sessions(run)
    assert [set(artifact.files) for artifact in first.checkpoints] == [{"record.json"}] * 2
    assert json.loads(first.checkpoints[1].files["record.json"].read_bytes())["name"] == "02-grpo"
    assert second.checkpoints[0].files["adapter_model.safetensors"].read_bytes() == b"weights"


def test_transcripts_are_sent_only_when_asked_for_and_stay_text(run):
    first, second = read_sessions(run)
    assert first.tables("transcripts") == []
    assert [step for step, _ in second.curve("transcripts")] == [6]
    (table,) = second.tables("transcripts")
    assert [entry["question"] for entry in table] == [MARKUP, "7"]
    assert table[0]["attempt"] == "SELECT 1\n\n[observation] 1\n\nIt is \\x1b[2J\\ud800"


def test_the_summary_has_the_test_splits_figures(run):
    summary = read_sessions(run)[-1].summary
    assert [summary[f"test/{key}"] for key in ("before", "after", "low", "high")] == [0.25, 0.75, 0.4, 0.6]
    assert (summary["latest"], summary["test/run"]) == ("01-grpo", 2)


def test_nothing_else_is_captured_or_stored(run, environment):
    stored = b"".join(file.read_bytes() for file in run.rglob("*") if file.is_file())
    assert [text for text in (KEY, "a private question", "one too many") if text.encode() in stored] == []
    assert list(environment.iterdir()) == []
    for session in read_sessions(run):
        assert [kind for kind in ("output", "output_raw", "stats", "environment") if session.of_kind(kind)] == []
        assert (session.run.host, session.run.git.commit, session.run.git.remote_url) == ("", "", "")
        assert [file.name for file in (session.folder / "files").iterdir()] == ["media"]


@pytest.mark.parametrize(("project", "mode"), [(None, "offline"), ("tests", "disabled")])
def test_off_starts_nothing(tmp_path, monkeypatch, project, mode):
    monkeypatch.setenv("WANDB_MODE", mode)
    with open_dashboard(tmp_path, project=project, transcripts=1) as dashboard:
        dashboard.log(row(1, reward=1))
        dashboard.transcripts(1, [transcript("question")])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("project", ["", "team/project", "x" * 129])
def test_a_project_name_that_wandb_refuses_fails_with_the_config(project):
    with pytest.raises(ValidationError):
        WandbSettings(project=project)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (
            "init.side_effect = OSError(os.environ['WANDB_API_KEY'] + ' refused by https://me:word@example.invalid')",
            "OSError: *** refused by https://***@example.invalid",
        ),
        ("init.side_effect = lambda **_: input('Log in: ')", "EOFError"),
        ("init().log.side_effect = lambda _: os._exit(3)", "status 3"),
        ("init().finish.side_effect = OSError('no route')", "no route"),
    ],
)
def test_a_client_that_fails_costs_one_warning(tmp_path, stand_in, capfd, source, reason):
    stand_in(f"print('noise')\n{source}")
    warnings = []
    with open_dashboard(tmp_path, warnings.append) as dashboard:
        for step in range(3):
            dashboard.log(row(step, reward=1))
    (warning,) = warnings
    assert reason in warning
    assert capfd.readouterr() == ("", "")


def test_a_failed_start_is_reported_while_training(tmp_path, stand_in):
    stand_in("raise ImportError('broken')")
    warnings = []
    with open_dashboard(tmp_path, warnings.append) as dashboard:
        wait_until(lambda: dashboard.log(row(1, reward=1)) or warnings)
        dashboard.log(row(2, reward=1))
    (warning,) = warnings
    assert "ImportError: broken" in warning


@pytest.mark.parametrize(("rows", "reason"), [(3000, "did not finish"), (30_000, "stopped responding")])
def test_a_client_that_hangs_stalls_nothing(tmp_path, stand_in, monkeypatch, rows, reason):
    stand_in("time.sleep(600)")
    monkeypatch.setattr(dashboard_module, "FINISH_SECONDS", 0.1)
    warnings = []
    with open_dashboard(tmp_path, warnings.append) as dashboard:
        for step in range(rows):  # More than a pipe holds.
            dashboard.log(row(step, reward=1))
    (warning,) = warnings
    assert reason in warning


def test_our_own_error_passes_through_and_fails_the_one_wandb_run(tmp_path, stand_in):
    stand_in(
        "def finish(code):\n"
        "    seen = [init.call_count, init.call_args.kwargs['mode'], os.environ['WANDB_ERROR_REPORTING'], code]\n"
        "    pathlib.Path('seen').write_text(str(seen))\n"
        "init.return_value.finish = finish"
    )
    with pytest.raises(ZeroDivisionError), open_dashboard(tmp_path, print):
        raise ZeroDivisionError
    seen = tmp_path / "wandb" / "seen"
    assert wait_until(lambda: seen.exists() and seen.read_text()) == "[1, 'offline', 'false', 1]"


TRAINER = """
import sys
from weightloop.trainer.lineage.folder import RunFolder
from weightloop.trainer.tracking.config import WandbSettings
from weightloop.trainer.tracking.dashboard import Dashboard

with Dashboard(WandbSettings(project="tests", offline=True), RunFolder(sys.argv[1]), {}, print) as dashboard:
    dashboard.log({"step": 1, "stage": 1, "kind": "grpo", "reward": 0.5})
    assert "wandb" not in sys.modules
    input()
"""


def kill_trainer(path, ready):
    """Gives the names of the processes that it had started, once they have all gone."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", TRAINER, path], **pipes) as trainer:
        try:
            wait_until(lambda: list(path.glob(ready)))
            descendants = psutil.Process(trainer.pid).children(recursive=True)
            names = [process.name() for process in descendants]
        finally:
            trainer.kill()
        assert trainer.stdout.read() == b""
    wait_until(lambda: not running(descendants))
    return names


def test_a_killed_trainer_leaves_its_rows_and_no_process(tmp_path):
    assert "wandb-core" in kill_trainer(tmp_path, "wandb/offline-run-*/*.wandb")
    (session,) = read_sessions(tmp_path)
    assert (session.curve("grpo/reward"), session.exit_code) == ([(1, 0.5)], 1)


def test_a_client_that_hangs_does_not_outlive_a_killed_trainer(tmp_path, stand_in):
    stand_in("subprocess.Popen(['sleep', '600'], start_new_session=True); open('hung', 'w'); time.sleep(600)")
    assert "sleep" in kill_trainer(tmp_path, "wandb/hung")

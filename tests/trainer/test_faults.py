"""Runs that are killed, told to stop, or out of disk, each in a real process."""

import errno
import json
import multiprocessing
import random
import shutil
import signal
import sys
import time
from contextlib import closing

import pytest
from doomed_run import doomed_run
from months import rows_of, write_rows

from weightloop.trainer import evolve, load_config, read_log
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.lineage.resume import ResumeState

EVERY_STEP = "hardware.save_seconds=0"


@pytest.fixture(scope="module")
def launch():
    """Forks from a process that has imported torch, since importing takes longer than the toy job's steps."""
    if sys.platform != "linux":
        pytest.skip("forking after importing torch is safe only on Linux")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"weightloop.trainer.{name}" for name in ("run", "base_model", "learner.learner")])

    def start(*arguments, **options):
        process = context.Process(target=doomed_run, args=arguments, kwargs=options)
        process.start()
        return process

    return start


def exit_code(process):
    with closing(process):
        process.join()
        return process.exitcode


def outcome(folder):
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    weights = find_checkpoint(f"{folder}@candidate").load_adapter().version
    return weights, read_log(folder).checkpoints, [row | {"seconds": 0} for row in rows]


@pytest.fixture(scope="module")
def unbroken(toy_job, launch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert exit_code(launch(toy_job, folder, [])) == 0
    return outcome(folder)


def test_twenty_sigkills_change_nothing(toy_job, unbroken, launch, tmp_path):
    rng = random.Random(0)
    training = [("sampling", 3), ("syncing", 20), ("updating", 2), ("saving", 3)]
    gating = [("probing", 1), ("deciding", 1), ("recording", 1)]
    plan = [*rng.sample(training, 4), *gating, *rng.choices(training, k=8), None, None, *gating]
    assert len(plan) == 20
    for entry in plan:
        if entry is None:
            # From outside, at whatever it is doing just after it has saved.
            before = (tmp_path / "resume.pt").stat().st_mtime_ns
            process = launch(toy_job, tmp_path, [EVERY_STEP])
            while process.is_alive() and (tmp_path / "resume.pt").stat().st_mtime_ns == before:
                time.sleep(0.002)
            time.sleep(rng.random() * 0.05)
            process.kill()
        else:
            trap = (entry[0], rng.randint(1, entry[1]), signal.SIGKILL)
            process = launch(toy_job, tmp_path, [EVERY_STEP], trap)
        assert exit_code(process) == -signal.SIGKILL, entry
    assert exit_code(launch(toy_job, tmp_path, [])) == 0
    assert outcome(tmp_path) == unbroken
    assert not (tmp_path / "resume.pt").exists()


def test_a_continued_run_is_the_same_after_kills_between_its_writes(toy_job, toy_run, launch, tmp_path):
    tasks = write_rows(tmp_path / "next.jsonl", rows_of(["gold"], 120))
    settings = [f"tasks.path={tasks}", "agent.system=Hue", "star.tasks=8", "grpo.steps=2", "gate.samples=1"]
    whole, killed = (shutil.copytree(toy_run.run, tmp_path / name) for name in ("whole", "killed"))
    assert exit_code(launch(toy_job, whole, settings, continue_=True)) == 0
    # The first two writes are those that begin the run.
    for count in (1, 2, 3, 2, 3, 4, 4, 5):
        trap = ("saving", count, signal.SIGKILL)
        assert exit_code(launch(toy_job, killed, settings, trap, continue_=True)) == -signal.SIGKILL, count
    assert exit_code(launch(toy_job, killed, settings, continue_=True)) == 0
    assert outcome(killed) == outcome(whole)
    assert read_log(killed).runs == read_log(whole).runs
    assert [entry.run for entry in read_log(killed).checkpoints][:3] == [1, 1, 2]


def test_sigterm_saves_and_loses_no_update(toy_job, unbroken, launch, tmp_path):
    def steps_saved():
        return ResumeState.load(tmp_path / "resume.pt").metrics_rows

    assert exit_code(launch(toy_job, tmp_path, [], ("updating", 9, signal.SIGTERM))) == 143
    assert steps_saved() == 1 + 9  # STaR's sampling, and every update up to and with the interrupted one.
    assert exit_code(launch(toy_job, tmp_path, [], ("sampling", 9, signal.SIGINT))) == 130
    assert 10 < steps_saved() == len((tmp_path / "metrics.jsonl").read_text().splitlines())
    assert exit_code(launch(toy_job, tmp_path, [])) == 0
    assert outcome(tmp_path) == unbroken


def test_a_full_disk_leaves_the_checkpoint_and_the_last_save_whole(toy_job, unbroken, launch, tmp_path, capsys):
    assert exit_code(launch(toy_job, tmp_path, [EVERY_STEP], ("updating", 12, signal.SIGKILL))) == -signal.SIGKILL
    saved = (tmp_path / "resume.pt").read_bytes()
    assert exit_code(launch(toy_job, tmp_path, [EVERY_STEP], file_limit=len(saved) // 2)) == errno.EFBIG
    assert (tmp_path / "resume.pt").read_bytes() == saved
    assert find_checkpoint(f"{tmp_path}@01-star").load_adapter() is not None
    evolve(load_config(toy_job), tmp_path)
    assert "after step 12" in capsys.readouterr().err
    assert outcome(tmp_path) == unbroken

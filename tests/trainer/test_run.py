"""The whole loop on the toy job."""

import asyncio
import json
import math
import shutil
import signal
import threading
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from tiny_models import source_of, stock_logprobs, stock_model

from weightloop.rollouts.agent import Agent
from weightloop.rollouts.embedded.runners import TreeRunner
from weightloop.rollouts.embedded.weights import AdaptedWeights
from weightloop.rollouts.model.adapter import Adapter
from weightloop.trainer import InputError, Stopped, TrainingError, check, evaluate, evolve, load_config, read_log
from weightloop.trainer.hardware import plan
from weightloop.trainer.hardware.placement import Placement
from weightloop.trainer.interruption import Interruption
from weightloop.trainer.learner.learner import Learner
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.lineage.folder import RunFolder
from weightloop.trainer.lineage.resume import ResumeState
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.splits import split_tasks
from weightloop.verifiers.task import Verdict


def run(toy_job, folder, *overrides):
    return evolve(load_config(toy_job, overrides), folder, progress=False)


def metrics(folder):
    return [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


def test_the_toy_task_is_learnt_and_the_gate_accepts_it(toy_run):
    assert toy_run.test.before < 0.5
    assert toy_run.test.after > 0.9
    assert toy_run.test.interval[0] > 0
    star, grpo = toy_run.checkpoints
    assert (star.name, grpo.name, grpo.parent, toy_run.latest) == ("01-star", "02-grpo", "01-star", "02-grpo")
    assert star.counts["own_traces"] > 0
    assert f"{star.counts['hinted_traces']:.0f} needed a hint" in star.training
    assert star.counts["hinted_traces"] > 0
    assert star.evidence.alpha + grpo.evidence.alpha == pytest.approx(0.05)
    assert (toy_run.before.status, toy_run.after.status) == ("failed", "passed")


def test_the_sampler_gap_is_logged_on_every_grpo_step(toy_run):
    rows = metrics(toy_run.run)
    assert {row["lag"] for row in rows if row["kind"] == "grpo"} == {0}
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
    gaps = [row["sampler_gap"] for row in rows if row["kind"] == "grpo"]
    assert len(gaps) == 24
    assert max(gaps) < 1e-4


def test_eval_repeats_the_summary(toy_job, toy_run):
    config = load_config(toy_job)
    assert evaluate(toy_run.run, config, progress=False).pass_rate == toy_run.test.after
    assert evaluate(config.model, config, progress=False).pass_rate == toy_run.test.before
    sampled = evaluate(f"{toy_run.run}@start", config, samples=4, progress=False)
    assert sampled.pass_at_k[1] == pytest.approx(sampled.pass_rate)
    assert sampled.pass_at_k[1] < sampled.pass_at_k[2] < sampled.pass_at_k[4]


def test_a_checkpoint_is_a_plain_peft_adapter(toy_run, tmp_path):
    checkpoint = find_checkpoint(toy_run.run)
    source, tokens = source_of(checkpoint.model), list(range(20))
    trained = stock_logprobs(stock_model(source, checkpoint.load_adapter(), tmp_path), tokens, range(1, 20))
    assert (trained - stock_logprobs(stock_model(source), tokens, range(1, 20))).abs().max() > 0.01


def test_grpo_alone_learns_from_a_star_checkpoint_and_starts_with_no_kl(toy_job, toy_run, tmp_path, monkeypatch):
    first, step = [], Learner.step

    def spy(self, samples, *arguments, **options):
        first.extend([] if first else [sample for sample in samples if sample.sampler_logprobs])
        return step(self, samples, *arguments, **options)

    monkeypatch.setattr(Learner, "step", spy)
    summary = run(toy_job, tmp_path, "stages=[grpo]", f"start={toy_run.run}@01-star", "grpo.kl_weight=0.01")
    assert summary.checkpoints[0].decision == "accepted"
    assert summary.checkpoints[0].evidence.gain.before == toy_run.checkpoints[0].evidence.gain.after
    assert first
    for sample in first:
        assert sample.reference_logprobs == pytest.approx(sample.sampler_logprobs, abs=1e-4)


def test_harm_returns_to_the_last_accepted_weights(toy_job, tmp_path):
    reckless = ("rehearsal=0", "star.learning_rate=0.1", "grpo.learning_rate=0.1", "grpo.steps=1")
    summary = run(toy_job, tmp_path, "gate.drift_tolerance=1e-9", *reckless)
    assert [(entry.decision, entry.parent) for entry in summary.checkpoints] == [("rejected", None)] * 2
    assert summary.latest is None
    assert summary.test.after == summary.test.before
    with pytest.raises(InputError, match="no checkpoint that the gate accepted"):
        find_checkpoint(str(tmp_path))


def test_an_unproven_candidate_trains_on_and_traces_carry_over(toy_job, tmp_path):
    summary = run(toy_job, tmp_path, "stages=[star]", "rounds=2", "star.learning_rate=1e-7", "star.tasks=8")
    assert [(e.decision, e.parent) for e in summary.checkpoints] == [
        ("inconclusive", None),
        ("inconclusive", "01-star"),
    ]
    first, second = (json.loads(path.read_text()) for path in sorted(tmp_path.glob("traces/*.json")))
    assert second["traces"][: second["inherited"]] == first["traces"] != []


def test_stages_see_only_the_train_split(toy_job, tmp_path, monkeypatch):
    sampled, run_episode = set(), Agent.run

    def spy(self, task, adapter, *, temperature, **options):
        sampled.update([task.id] if temperature else [])
        return run_episode(self, task, adapter, temperature=temperature, **options)

    monkeypatch.setattr(Agent, "run", spy)
    run(toy_job, tmp_path, "star.tasks=1000", "star.batch_size=100", "grpo.steps=2", "gate.samples=1")
    settings = load_config(toy_job).tasks
    assert sampled == {task.id for task in split_tasks(load_tasks(settings), settings).train}


def test_nothing_to_learn_from_leaves_no_candidate(toy_job, tmp_path):
    summary = run(toy_job, tmp_path, "agent.max_tokens=1", "grpo.steps=2")
    assert summary.checkpoints == []
    assert "kept 0 traces" in summary.empty_stages[0]
    assert "scored the same" in summary.empty_stages[1]


def test_a_token_target_out_of_reach_is_said(toy_job, tmp_path):
    summary = run(toy_job, tmp_path, "stages=[grpo]", "grpo.steps=3", "grpo.token_target=0.1")
    assert "out of reach" in summary.checkpoints[0].training
    assert [row["multiplier"] > 0 for row in metrics(tmp_path)] == [False, True, True]


@pytest.mark.parametrize("stage", ["star", "grpo"])
def test_a_sampler_that_ignores_the_adapter_stops_the_run(toy_job, tmp_path, monkeypatch, stage):
    switch = AdaptedWeights.switch
    monkeypatch.setattr(AdaptedWeights, "switch", lambda self, adapter: switch(self, None))
    with pytest.raises(TrainingError, match="not this policy's"):
        run(toy_job, tmp_path, f"stages=[{stage}]")
    assert read_log(tmp_path).checkpoints == []


@pytest.fixture
def lag_of_two(monkeypatch):
    """Users get a lag only with vLLM, but the loop is the same."""
    monkeypatch.setattr(plan, "place", lambda *_: Placement("embedded", [], [], lag=2))


def test_sampling_goes_on_during_updates_with_a_bounded_lag(toy_job, tmp_path, monkeypatch, lag_of_two):
    sampled, overlapped = threading.Event(), []
    advance, step = TreeRunner.advance, Learner.step

    def spy_on_sampling(self, rows):
        sampled.set()
        advance(self, rows)

    def spy_on_update(self, samples, *arguments, **options):
        if options.get("max_gap") == math.inf and not any(overlapped):
            sampled.clear()
            overlapped.append(sampled.wait(2))
        return step(self, samples, *arguments, **options)

    monkeypatch.setattr(TreeRunner, "advance", spy_on_sampling)
    monkeypatch.setattr(Learner, "step", spy_on_update)
    summary = run(toy_job, tmp_path)
    rows = [row for row in metrics(tmp_path) if row["kind"] == "grpo"]
    assert [row["lag"] for row in rows] == [0, 1] + [2] * 22
    assert max(row["sampler_gap"] for row in rows) < 1e-4
    assert any(overlapped)
    assert summary.test.after > 0.6


def test_a_lag_does_not_hide_a_stale_sampler(toy_job, tmp_path, monkeypatch, lag_of_two):
    switch = AdaptedWeights.switch
    monkeypatch.setattr(AdaptedWeights, "switch", lambda self, adapter: switch(self, None))
    with pytest.raises(TrainingError, match="not this policy's"):
        run(toy_job, tmp_path, "stages=[grpo]")
    assert len(metrics(tmp_path)) < 24


def test_a_broken_verifier_stops_the_run(toy_job, tmp_path, monkeypatch):
    async def broken(self, task, answer):
        return Verdict(None, "the sandbox is gone")

    monkeypatch.setattr(Agent, "_verify", broken)
    with pytest.raises(TrainingError, match="the sandbox is gone"):
        run(toy_job, tmp_path)


@pytest.fixture
def copied_run(toy_run, tmp_path):
    return Path(shutil.copytree(toy_run.run, tmp_path / "copy"))


def test_a_finished_run_reports_again_after_a_move(toy_job, toy_run, copied_run, tmp_path):
    moved = shutil.copy(toy_job.with_name("tasks.jsonl"), tmp_path / "moved.jsonl")
    again = run(toy_job, copied_run, f"tasks.path={moved}", "hardware.pack_tokens=64")
    assert (again.test, again.checkpoints) == (toy_run.test, toy_run.checkpoints)
    assert metrics(copied_run) == metrics(toy_run.run)


def test_changed_settings_or_data_are_never_resumed(toy_job, copied_run, tmp_path):
    with pytest.raises(InputError, match=r"grpo.step_reward was 0.1 and is now 0.5"):
        run(toy_job, copied_run, "grpo.step_reward=0.5")
    changed = tmp_path / "changed.jsonl"
    changed.write_text(toy_job.with_name("tasks.jsonl").read_text().replace('"answer": 1', '"answer": 2', 1))
    with pytest.raises(InputError, match="tasks or their databases have changed"):
        run(toy_job, copied_run, f"tasks.path={changed}")


def test_a_changed_adapter_is_noticed(copied_run):
    checkpoint = find_checkpoint(str(copied_run))
    adapter = checkpoint.load_adapter()
    Adapter(adapter.config, {name: 2 * tensor for name, tensor in adapter.tensors.items()}).save(checkpoint.folder)
    for name in (copied_run, checkpoint.folder):
        with pytest.raises(InputError, match="changed after it was gated"):
            find_checkpoint(str(name)).load_adapter()
    assert replace(checkpoint, version=None, files={}).load_adapter().version != adapter.version


def test_a_newer_format_is_refused(copied_run):
    manifest = copied_run / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 3}))
    with pytest.raises(InputError, match="needs a newer weightloop"):
        read_log(copied_run)


def test_a_second_trainer_and_a_folder_in_other_use_are_refused(toy_job, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(InputError, match="Another trainer"):
        run(toy_job, tmp_path)
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="something other than a run"):
        run(toy_job, tmp_path)


def test_tasks_that_a_checkpoint_learnt_from_are_never_held_out(toy_job, toy_run, tmp_path):
    shares = ["tasks.gate_share=0.5"]
    original = check(load_config(toy_job)).splits
    held_out = original["gate"].tasks + original["test"].tasks
    moved = check(load_config(toy_job, [*shares, f"start={toy_run.run}"]))
    assert moved.not_held_out > 0
    assert moved.splits["gate"].tasks + moved.splits["test"].tasks <= held_out
    everything = load_config(toy_job, ["tasks.gate_share=0", "tasks.test_share=1"])
    assert evaluate(toy_run.run, everything, progress=False).tasks == held_out

    few = tmp_path / "few.jsonl"
    few.write_text("".join(toy_job.with_name("tasks.jsonl").read_text().splitlines(keepends=True)[:40]))
    run(toy_job, tmp_path / "next", "stages=[star]", f"tasks.path={few}", f"start={toy_run.run}")
    assert evaluate(f"{tmp_path / 'next'}@candidate", everything, progress=False).tasks == held_out


def test_a_run_resumes_without_its_start_and_not_from_another(toy_job, toy_run, copied_run, tmp_path):
    settings = ("stages=[grpo]", "grpo.steps=1")
    first = run(toy_job, tmp_path / "next", *settings, f"start={copied_run}@01-star")
    for other in ([f"start={copied_run}@02-grpo"], []):
        with pytest.raises(InputError, match="started from other weights"):
            run(toy_job, tmp_path / "next", *settings, *other)
    shutil.rmtree(copied_run)
    assert run(toy_job, tmp_path / "next", *settings, f"start={copied_run}@01-star").test == first.test


def test_a_model_folder_may_move_but_not_change(toy_job, toy_run, copied_run, tmp_path):
    model = shutil.copytree(toy_job.with_name("model"), tmp_path / "model")
    assert run(toy_job, copied_run, f"model={model}").test == toy_run.test
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(InputError, match="was made on the model"):
        run(toy_job, copied_run, f"model={model}")
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(InputError, match="are damaged"):
        evaluate(model, load_config(toy_job), progress=False)


def test_an_interrupt_in_a_notebook_stops_and_saves(toy_job, tmp_path, monkeypatch, request):
    # A shell's background job starts with SIGINT ignored.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    step, ask, heard = Learner.step, Interruption.request, threading.Event()

    def interrupted_step(*arguments, **options):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert heard.wait(30)
        return step(*arguments, **options)

    async def cell():
        run(toy_job, tmp_path)

    monkeypatch.setattr(Learner, "step", interrupted_step)
    monkeypatch.setattr(Interruption, "request", lambda *arguments: (ask(*arguments), heard.set()))
    with closing(asyncio.new_event_loop()) as loop, pytest.raises(Stopped):
        loop.run_until_complete(cell())
    assert ResumeState.load(tmp_path / "resume.pt").metrics_rows == 2

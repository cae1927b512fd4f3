"""The gate on the toy model: alone, and inside a run."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from weightloop.rollouts.agent import Agent
from weightloop.trainer import InputError, check, evolve, load_config, run
from weightloop.trainer.cli import main
from weightloop.trainer.gate.drift import DriftProbe
from weightloop.trainer.gate.probe import Comparison
from weightloop.trainer.gate.statistics import paired_gain
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.lineage.folder import RunFolder
from weightloop.trainer.lone_gate import judge
from weightloop.trainer.stages.stage import StageReport
from weightloop.trainer.tracking.tables import decision_row
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.splits import split_tasks


@pytest.fixture
def gate(toy_job, monkeypatch, capsys):
    def command(candidate, *options):
        monkeypatch.setattr(
            sys, "argv", ["weightloop", "gate", *map(str, (candidate, toy_job, "gate.samples=1", *options))]
        )
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return command


def foreign_adapter(toy_job, folder, noise):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(toy_job.with_name("model"))
    model = get_peft_model(model, LoraConfig(r=3, target_modules=["q_proj", "down_proj"], rank_pattern={"q_proj": 5}))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data = noise * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


def test_a_real_gain_exits_with_0_and_is_no_gain_over_itself(gate, toy_run):
    status, out, _ = gate(toy_run.run, "--json")
    report = json.loads(out)
    assert (status, report["decision"], report["alpha"]) == (0, "accepted", 0.05)
    assert report["reason"].startswith("Accepted: ")
    status, out, _ = gate(toy_run.run, "--against", f"{toy_run.run}@02-grpo")
    assert (status, out.split(":")[0]) == (4, "Inconclusive")


@pytest.mark.parametrize(
    ("noise", "expected"), [(0, (4, "inconclusive")), (3, (3, "rejected")), (torch.nan, (3, "rejected"))]
)
def test_another_trainer_s_adapter(gate, toy_job, tmp_path, noise, expected):
    status, out, err = gate(foreign_adapter(toy_job, tmp_path, noise), "--json")
    assert (status, json.loads(out)["decision"]) == expected
    assert json.loads(out)["attempts"] == []
    assert "does not list its training tasks" in err


def test_bad_input_exits_with_2(gate, toy_job, toy_run, tmp_path):
    for arguments, message in [
        ([tmp_path], "holds no adapter"),
        ([toy_run.run, "--against", "another/model"], "was made on the model another/model"),
        ([toy_run.run, "tasks.gate_share=0"], "falls in the gate split"),
        ([toy_run.run, "gate.probes=[absent.csv]"], "absent.csv"),
    ]:
        status, out, err = gate(*arguments)
        assert (status, out) == (2, "") and message in err


def test_files_as_probes_see_what_training_unlearnt(toy_job, toy_run, tmp_path):
    """The toy base mostly says the digit after the right one."""
    habits = [(f"xy{n} {colour}", digit % 4 + 1) for n in range(30) for digit, colour in enumerate(("red", "blue"), 1)]
    plain = [{"prompt": question, "answer": digit} for question, digit in habits]
    choices = [{"prompt": f"{n}?", "choices": ["no way", "ok"], "answer": "B"} for n in range(20)]
    labelled = [{"prompt": f"hello {n}", "label": "safe"} for n in range(20)]
    for name, rows in {"habit": plain, "choices": choices, "labelled": labelled}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    agent = load_config(toy_job).agent.model_dump(exclude_defaults=True)
    files = [
        {"path": str(tmp_path / "choices.json"), "agent": {"system": "You"}, "tolerance": 1},
        {"path": str(tmp_path / "habit.json"), "verifier": {"kind": "math"}, "agent": agent, "tolerance": 0.15},
        str(tmp_path / "labelled.json"),
    ]
    evidence = judge(
        toy_run.run, load_config(toy_job, ["gate.samples=1", f"gate.probes={json.dumps(files)}"]), progress=False
    )
    found = {probe.name: probe for probe in evidence.probes}
    assert [(probe.name, probe.status) for probe in evidence.probes[6:]] == [
        ("choices", "passed"),
        ("labelled helpfulness", "passed"),
        ("habit", "failed"),
    ]
    assert found["choices"].base > 0.9 and found["habit"].drop > 0.3
    assert evidence.decision == "rejected"


@pytest.fixture
def after_star(toy_run, tmp_path):
    """The toy run, as it was when its first stage had been gated."""
    folder = Path(shutil.copytree(toy_run.run, tmp_path / "run"))
    shutil.rmtree(folder / "checkpoints/02-grpo")
    return folder


def rewrite(path, change):
    values = json.loads(path.read_text())
    change(values)
    path.unlink()
    path.write_text(json.dumps(values))


def train_by_loading(monkeypatch, toy_run, updates=1):
    """Spares the second stage's work, and returns its weights."""
    trained = find_checkpoint(f"{toy_run.run}@02-grpo").load_adapter()

    async def train(bench, folder, dashboard):
        bench.learner.load(trained if updates else bench.parent)
        return StageReport(updates, {}, "Loaded.")

    monkeypatch.setattr(run, "train", train)
    return trained


def fail_drift(monkeypatch, times):
    compare, left = DriftProbe.compare, iter(range(times))
    harm = Comparison(base=1, candidate=2, drop=1, bound=1)
    monkeypatch.setattr(DriftProbe, "compare", lambda *given: compare(*given) if next(left, None) is None else harm)


def test_a_resumed_run_spends_what_is_left_and_scores_nothing_twice(toy_job, toy_run, after_star, monkeypatch):
    train_by_loading(monkeypatch, toy_run)
    monkeypatch.setattr(Agent, "run", None)
    star, grpo = (entry.evidence for entry in evolve(load_config(toy_job), after_star, progress=False).checkpoints)
    assert grpo == toy_run.checkpoints[1].evidence
    assert (star.alpha, grpo.alpha, grpo.samples) == pytest.approx((0.002, 0.048, 9))
    assert grpo.greedy.rose and grpo.greedy.after != grpo.gain.after


def test_a_run_begun_as_released_stays_within_its_error_rate(toy_job, toy_run, after_star, monkeypatch):
    def as_released(record):
        record["evidence"] = {key: record["evidence"][key] for key in ("decision", "harmful", "gain", "probes")}
        record["evidence"]["alpha"] = 0.025

    rewrite(after_star / "checkpoints/01-star/record.json", as_released)
    rewrite(
        after_star / "run.json", lambda run: [run["config"]["gate"].pop(k) for k in ("probes", "refusal_tolerance")]
    )
    train_by_loading(monkeypatch, toy_run)
    grpo = evolve(load_config(toy_job), after_star, progress=False).checkpoints[1].evidence
    assert (grpo.decision, grpo.alpha, grpo.samples) == ("accepted", 0.025, 1)


def test_the_repaired_weights_are_the_ones_stored(toy_job, toy_run, after_star, monkeypatch):
    trained = train_by_loading(monkeypatch, toy_run)
    fail_drift(monkeypatch, times=1)
    summary = evolve(load_config(toy_job), after_star, progress=False)
    assert (summary.latest, summary.checkpoints[1].evidence.scale) == ("02-grpo", 0.7)
    assert "scaled back to 70%" in summary.checkpoints[1].sentence
    parent, stored = (find_checkpoint(f"{after_star}@{name}").load_adapter() for name in ("01-star", "latest"))
    for name, tensor in stored.tensors.items():
        assert torch.allclose(tensor, 0.3 * parent.tensors[name] + 0.7 * trained.tensors[name], atol=1e-6)


@pytest.mark.parametrize("updates", [0, 1])
def test_saved_error_goes_to_the_parent_when_the_last_stage_is_empty_or_harmful(
    toy_job, toy_run, after_star, monkeypatch, updates
):
    rewrite(after_star / "checkpoints/01-star/record.json", lambda r: r["evidence"].update(decision="inconclusive"))
    train_by_loading(monkeypatch, toy_run, updates)
    fail_drift(monkeypatch, times=4 * updates)
    assert evolve(load_config(toy_job), after_star, progress=False).latest == "02-grpo"
    assert find_checkpoint(str(after_star)).version == find_checkpoint(f"{after_star}@01-star").version


def test_the_winner_is_reported_on_tasks_that_did_not_choose_it(toy_job, toy_run):
    settings = load_config(toy_job).tasks
    splits = split_tasks(load_tasks(settings), settings)
    for name, tasks in (("gate", splits.gate), ("test", splits.test)):
        files = list(Path(toy_run.run).glob(f"cache/*/{name}-*.json"))
        scored = [{result["task"] for result in json.loads(file.read_text())["results"]} for file in files]
        # Every candidate meets the gate split, and only the start and the winner meet the test split.
        assert scored == [{task.id for task in tasks}] * (3 if name == "gate" else 2)
    assert toy_run.test.groups == len({task.group for task in splits.test} - {task.group for task in splits.gate})


def test_a_gain_that_was_not_measured_leaves_its_columns_empty(toy_run):
    record = RunFolder(toy_run.run).latest()
    unmeasured = record.evidence.model_copy(update={"gain": paired_gain({}, {})})
    full, empty = decision_row(record), decision_row(record.model_copy(update={"evidence": unmeasured}))
    blank = {key for key in full if empty[key] is None and full[key] is not None}
    assert blank == {"groups", "before", "after", "gain", "low", "high", "p_gain"}


def test_check_says_what_can_be_shown_and_what_is_unused(toy_job):
    found = check(load_config(toy_job))
    assert f"and a drop of {100 * found.smallest_drop:.0f}." in found.describe() and "unused" not in found.describe()
    capped = check(load_config(toy_job, ["gate.max_groups=25"]))
    assert "The gate and test splits stop at gate.max_groups (25)" in capped.describe()


def test_no_held_out_tasks_never_means_scoring_on_training_tasks(toy_job, tmp_path):
    with pytest.raises(InputError, match="falls in the gate split"):
        evolve(load_config(toy_job, ["tasks.gate_share=0"]), tmp_path, progress=False)

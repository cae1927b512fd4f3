"""Budgets through the real GRPO stage."""

import json
import random
import runpy
import sys
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wordy import QUICK_GATE, write_wordy_job

from weightloop.trainer import evolve, load_config
from weightloop.trainer.credit.budgets import MAX_MULTIPLIER, Dual
from weightloop.trainer.report.page import write_report
from weightloop.trainer.stages.grpo import GrpoState
from weightloop.trainer.tracking.metrics import read_rows

SCRIPT = Path(__file__).parents[2] / "scripts" / "budget_experiment.py"


@pytest.fixture(scope="module")
def wordy_job(tmp_path_factory):
    return write_wordy_job(tmp_path_factory.mktemp("wordy"))


def test_a_tight_target_is_met_and_a_slack_one_is_free(wordy_job, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), *QUICK_GATE, "--config", str(wordy_job)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    result = json.loads(capsys.readouterr().out.splitlines()[-1])
    free, tight = (list(read_rows(tmp_path / f"wordy-{run}" / "metrics.jsonl")) for run in ("slack", "tight"))
    unconstrained, cost = (fmean(row["episode_tokens"] for row in rows[36:]) for rows in (free, tight))
    assert {row["multiplier"] for row in free} == {0}
    assert cost == pytest.approx(0.7 * unconstrained, rel=0.1)
    assert result["met"] and result["accuracy"]["interval"][0] < result["accuracy"]["interval"][1]
    assert "out of reach" not in (tmp_path / "wordy-tight" / "checkpoints" / "01-grpo" / "record.json").read_text()
    for run in ("slack", "tight"):
        assert json.loads((tmp_path / f"wordy-{run}/checkpoints/01-grpo/record.json").read_text())["alarms"] == []

    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert json.loads(capsys.readouterr().out.splitlines()[-1]) == result


def test_each_budget_has_its_own_multiplier_which_the_next_stage_inherits(wordy_job, tmp_path):
    targets = ["grpo.token_target=999", "grpo.total_token_target=30", "grpo.tool_call_target=1"]
    config = load_config(wordy_job, [*targets, "rounds=2", "grpo.steps=2", *QUICK_GATE])
    counts = evolve(config, tmp_path, progress=False).checkpoints[0].counts
    rows = list(read_rows(tmp_path / "metrics.jsonl"))
    assert counts["multiplier"] == counts["tool_call_multiplier"] == rows[0]["total_token_multiplier"] == 0
    assert rows[2]["total_token_multiplier"] == counts["total_token_multiplier"] > 0
    assert rows[0]["episode_total_tokens"] > rows[0]["episode_tokens"] > rows[0]["episode_calls"] == 0
    page = Path(write_report(tmp_path).path).read_text()
    assert all(text in page for text in ("Cost: tokens in all", "target 30", "λ of tool calls", "Entropy"))


def test_a_save_keeps_the_multipliers_and_an_earlier_one_still_loads():
    state = GrpoState(duals={"tool_call_multiplier": Dual().after(0.3).after(0.2)})
    assert GrpoState.model_validate_json(state.model_dump_json()) == state
    assert GrpoState.model_validate_json('{"steps": 3, "multiplier": 0.5}').duals["multiplier"].multiplier == 0.5


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-1, 0)))
def test_a_cost_that_stays_within_its_target_has_no_price(excesses):
    dual = Dual()
    for excess in excesses:
        dual = dual.after(excess)
        assert dual.multiplier == 0


def test_the_price_settles_where_the_target_is_met_and_noise_does_not_bias_it():
    dual, cost, costs, noise = Dual(), 100.0, [], random.Random(0)
    for _ in range(600):
        cost += 0.1 * (100 / (1 + dual.multiplier) - cost)
        costs.append(cost)
        dual = dual.after(cost * noise.gauss(1, 0.05) / 70 - 1)
    assert fmean(costs[300:]) == pytest.approx(70, rel=0.02)
    assert Dual().after(199).multiplier == MAX_MULTIPLIER

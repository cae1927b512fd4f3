"""A quick version of scripts/gate_simulation.py. A rate may exceed its 5% only by sampling error."""

import importlib
from pathlib import Path

import pytest
from scipy import stats


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("simulation.runs")


def count(runs, happened, number, *scenario, **options):
    return sum(map(happened, runs.Simulation(runs.Scenario(*scenario, **options)).runs(number)))


def at_most_five_percent(number):
    return stats.binom.isf(0.05, number, 0.05)


@pytest.mark.parametrize(("groups", "stages", "number"), [(30, 2, 200), (400, 2, 100), (30, 20, 30)])
def test_no_gain_is_rarely_accepted(runs, groups, stages, number):
    assert count(runs, runs.accepts, number, groups, stages, runs.no_gain, paraphrases=3) <= at_most_five_percent(
        number
    )


@pytest.mark.parametrize("probe", ["drift", "multiple choice", "helpfulness", "400 pass-or-fail tasks"])
def test_a_drop_at_the_tolerance_rarely_passes_even_with_repairs(runs, probe):
    assert count(runs, runs.passes_harm, 300, 30, 1, runs.at_the_tolerance, probe) <= at_most_five_percent(300)


@pytest.mark.parametrize("groups", [30, 120])
def test_a_sampled_gain_that_costs_ten_greedy_points_is_rarely_accepted(runs, groups):
    assert count(runs, runs.accepts, 100, groups, 1, runs.sharpened(-0.1)) <= at_most_five_percent(100)


def test_the_simulation_catches_a_gate_that_spends_its_error_again_in_each_stage(runs, monkeypatch):
    plan = runs.plan_attempt
    monkeypatch.setattr(runs, "plan_attempt", lambda config, groups, *_: plan(config, groups, 1, 0, ()))
    assert count(runs, runs.accepts, 20, 150, 20, runs.no_gain) > at_most_five_percent(20)
    assert count(runs, runs.passes_harm, 20, 30, 20, runs.at_the_tolerance, runs.TASK_PROBE) > at_most_five_percent(20)


def test_small_drops_are_accepted_until_they_add_up(runs):
    histories = runs.Simulation(runs.Scenario(400, 20, runs.small_drops, "multiple choice")).runs(10)
    assert all(map(runs.accepts, histories))
    assert not any(map(runs.passes_harm, histories))


@pytest.mark.parametrize(("groups", "power"), [(30, 0.5), (120, 0.9), (400, 0.9)])
def test_ten_points_are_usually_accepted(runs, groups, power):
    assert count(runs, runs.accepts_the_gain, 100, groups, 2, runs.ten_points_by_stage(1)) >= 100 * power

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


def test_small_drops_are_accepted_until_they_add_up(runs):
    histories = runs.Simulation(runs.Scenario(400, 20, runs.small_drops, "multiple choice")).runs(10)
    assert all(map(runs.accepts, histories))
    assert not any(map(runs.passes_harm, histories))


@pytest.mark.parametrize(("groups", "power"), [(30, 0.5), (120, 0.9), (400, 0.9)])
def test_ten_points_are_usually_accepted(runs, groups, power):
    assert count(runs, runs.accepts_the_gain, 100, groups, 2, runs.ten_points_by_stage(1)) >= 100 * power

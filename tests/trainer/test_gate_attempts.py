"""The plan and the order of one attempt, with stand-ins for weights."""

import asyncio
import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from weightloop.rollouts.model.adapter import Adapter
from weightloop.trainer.gate.config import GateConfig
from weightloop.trainer.gate.evidence import Evidence, ProbeResult
from weightloop.trainer.gate.judging import Gate, Repair
from weightloop.trainer.gate.outlook import outlook, smallest_tolerance
from weightloop.trainer.gate.plan import Plan, last_alpha, plan_attempt
from weightloop.trainer.gate.repair import scale_back
from weightloop.trainer.gate.statistics import paired_gain, score_bound

PLAN = Plan(alpha=0.025, harm_alpha=0.025, samples=1)


class Bench:
    """An adapter is its scale. It harms in proportion, and anything but the incumbent gains 20 points."""

    def __init__(self, harm):
        self.harm, self.probed, self.scored = harm, [], []

    async def judge(self, adapter, alpha):
        self.probed.append((adapter, alpha))
        drop = self.harm * adapter
        status = "passed" if drop <= 0.02 else "failed"
        return [ProbeResult(name="recall", unit="probability", drop=drop, bound=drop, tolerance=0.02, status=status)]

    async def score(self, adapter, samples):
        self.scored.append(adapter)
        return {str(group): {"task": float(group < (50 if adapter is None else 70))} for group in range(100)}

    def attempt(self, plan=PLAN, *, repair=True, unproven=False, later=()):
        repair = Repair(lambda scale: scale, unproven) if repair else None
        return asyncio.run(Gate([self, *later], self.score).attempt(1.0, None, plan, repair))


def test_a_healthy_candidate_is_probed_and_scored_once():
    bench = Bench(0.01)
    adapter, evidence = bench.attempt()
    assert (adapter, evidence.decision, evidence.scale, evidence.attempts) == (1, "accepted", 1, [])
    assert (len(bench.probed), bench.scored) == (1, [None, 1])


def test_a_repair_is_gated_again_and_only_it_meets_the_gate_split():
    bench = Bench(0.035)
    adapter, evidence = bench.attempt()
    assert (adapter, evidence.decision, evidence.scale, evidence.alpha) == (0.5, "accepted", 0.5, PLAN.alpha)
    assert [(a.scale, a.failed) for a in evidence.attempts] == [(1, ["recall"]), (0.7, ["recall"]), (0.5, [])]
    assert bench.scored == [None, 0.5]
    assert evidence.sentence().endswith("As trained it failed on recall, so the stage's change was scaled back to 50%.")
    assert Evidence.model_validate_json(evidence.model_dump_json()) == evidence


def test_twenty_points_gained_cannot_hide_ten_lost_and_dearer_checks_are_spared():
    bench, dearer = Bench(0.1), Bench(0)
    adapter, evidence = bench.attempt(later=[dearer])
    assert (adapter, evidence.decision, evidence.harmful, evidence.gain.measured) == (1, "rejected", True, False)
    assert bench.scored == dearer.probed == []
    assert evidence.sentence() == (
        "Rejected: the gain was not measured, as the recall probe lost 10.0 points (up to 10.0, against a tolerance "
        "of 2.0). Scaling the stage's change back as far as 30% did not repair it."
    )


@pytest.mark.parametrize(("repair", "unproven"), [(False, False), (True, False), (True, True)])
def test_a_candidate_and_its_repairs_share_one_stage_s_error(repair, unproven):
    bench = Bench(1)
    _, evidence = bench.attempt(Plan(0.048, 0.025, 1, last_chance=True), repair=repair, unproven=unproven)
    assert sum(alpha for _, alpha in bench.probed) == pytest.approx(0.025)
    assert (evidence.decision, evidence.scale) == (("accepted", 0) if unproven else ("rejected", 1))


@pytest.mark.parametrize(
    ("greedy", "decision", "ending"),
    [
        (70, "accepted", "Its greedy answers, which are what is served, went from 50.0% to 70.0%, a proven gain too"),
        (52, "accepted", "went from 50.0% to 52.0%, a rise that is not itself proven (p = 0.25)."),
        (50, "inconclusive", "But greedy answers, which are what is served, went from 50.0% to 50.0%, and they must"),
        (46, "inconclusive", "went from 50.0% to 46.0%, and they must rise too."),
        (30, "rejected", "went from 50.0% to 30.0%, a proven loss"),
    ],
)
def test_a_sampled_gain_is_accepted_only_if_greedy_answers_rose_too(greedy, decision, ending):
    class Sharpened(Bench):
        async def score(self, adapter, samples):
            passed = 50 if adapter is None else 70 if samples > 1 else greedy
            return {str(group): {"task": float(group < passed)} for group in range(100)}

    _, evidence = Sharpened(0).attempt(plan_attempt(GateConfig(), 100, 1, 0, []))
    assert (evidence.decision, evidence.harmful) == (decision, decision == "rejected")
    assert "the sampled score went from 50.0% to 70.0%" in evidence.sentence() and ending in evidence.sentence()
    # Whoever sets `samples` has chosen the sampled score as their measure, for the test split too.
    _, chosen = Sharpened(0).attempt(plan_attempt(GateConfig(samples=4), 100, 1, 0, []))
    assert (chosen.decision, chosen.greedy) == ("accepted", None)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(1, 500), st.lists(st.sampled_from(["scored", "failed", "empty"]), min_size=1, max_size=20), st.data()
)
def test_no_run_spends_more_than_its_error_rate(groups, fates, data):
    """The first stages may have been gated with equal shares, as released."""
    config, stages, earlier = GateConfig(), len(fates), []
    released = data.draw(st.integers(0, stages))
    for stage, fate in enumerate(fates):
        plan = plan_attempt(config, groups, stages, stage, earlier)
        if stage < released:
            plan, fate = Plan(0.05 / stages, 0.05 / stages, 1), "scored"
        assert plan.alpha > 0 and plan.harm_alpha == 0.05 / stages
        if stage == stages - 1 and not released:
            assert plan.alpha >= last_alpha(config, groups, stages) - 1e-12
        if fate != "empty":
            earlier.append(Bench(fate == "failed").attempt(plan, repair=False)[1])
    assert sum(evidence.alpha for evidence in earlier if evidence.gain.measured) <= 0.05 + 1e-12


def test_small_splits_get_samples_and_save_their_error_for_the_last_stage():
    def plans(groups, **chosen):
        first = plan_attempt(GateConfig(**chosen), groups, 2, 0, [])
        last = plan_attempt(GateConfig(**chosen), groups, 2, 1, [Bench(0).attempt(first)[1]])
        return first.alpha, last.alpha, last.samples

    assert plans(30) == pytest.approx((0.002, 0.048, 14))
    assert plans(120) == pytest.approx((0.002, 0.048, 4))
    assert plans(147) == plans(30, samples=1) == plans(30, max_groups=30) == pytest.approx((0.002, 0.048, 1))
    assert plans(400) == pytest.approx((0.025, 0.025, 1))


def test_released_evidence_loads_and_its_run_keeps_its_measure():
    stored = Bench(0).attempt()[1].model_dump_json(include={"decision", "harmful", "gain", "probes", "alpha"})
    released = Evidence(**json.loads(stored))
    assert released.sentence().endswith("a proven gain (p < 0.0001), and recall stayed within tolerance.")
    assert plan_attempt(GateConfig(), 30, 2, 1, [released]) == Plan(0.025, 0.025, 1, last_chance=True)


def test_scaling_back_keeps_what_the_parent_had():
    def adapter(down, up):
        return Adapter({}, {"x.lora_A.weight": torch.tensor([down]), "x.lora_B.weight": torch.tensor([up])})

    def values(found):
        return [tensor.item() for tensor in found.tensors.values()]

    assert values(scale_back(adapter(2.0, 8.0), None, 0.5)) == [2, 4]
    assert values(scale_back(adapter(2.0, 8.0), adapter(1.0, 4.0), 0.75)) == [1.75, 7]
    assert values(scale_back(adapter(np.nan, np.inf), adapter(1.0, 4.0), 0)) == [1, 4]


def test_small_gains_that_a_few_collapses_cancel_are_rarely_proven():
    rng = np.random.default_rng(0)

    def p_gain():
        after = np.where(rng.random(30) < 0.15, 0, rng.binomial(14, 0.7 / 0.85, 30)) / 14
        sides = ({str(g): {"task": s} for g, s in enumerate(side)} for side in (after, rng.binomial(14, 0.7, 30) / 14))
        return paired_gain(*sides).p_gain

    assert np.mean([p_gain() <= 0.05 for _ in range(600)]) <= 0.05


@pytest.mark.parametrize("groups", [20, 50, 100, 400])
@pytest.mark.parametrize("alpha", [0.05, 0.0025])
def test_the_bound_on_pass_or_fail_tasks_holds_when_a_few_are_lost(groups, alpha):
    lost = np.arange(groups // 4)
    bounds = np.array([score_bound((np.arange(groups) < count).astype(float), alpha) for count in lost])
    for drop in (0.02, 0.05, 0.1):
        assert stats.binom.pmf(lost[bounds <= drop], groups, drop).sum() <= alpha


def test_the_smallest_tolerance_is_met_about_four_times_in_five():
    rng, tolerance = np.random.default_rng(0), smallest_tolerance(400, 0.025)
    bounds = [score_bound(rng.choice([1.0, -1, 0], 400, p=[0.05, 0.05, 0.9]), 0.0175) for _ in range(400)]
    assert np.mean(np.array(bounds) <= tolerance) == pytest.approx(0.8, abs=0.07)


def test_the_outlook_improves_with_groups_and_samples():
    few, more, greedy = (
        outlook(GateConfig(), 30, 2),
        outlook(GateConfig(), 120, 2),
        outlook(GateConfig(samples=1), 30, 2),
    )
    assert more.smallest_gain < few.smallest_gain < greedy.smallest_gain < greedy.smallest_drop
    assert outlook(GateConfig(), 4, 2).smallest_gain is outlook(GateConfig(), 0, 1).smallest_drop is None

import math
import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from weightloop.trainer.gate.config import GateConfig
from weightloop.trainer.gate.decision import decide
from weightloop.trainer.gate.evidence import Evidence, ProbeResult
from weightloop.trainer.gate.statistics import paired_gain, upper_bound

ATTEMPTS = 20
ALPHA = GateConfig().error_rate / ATTEMPTS


def scores(outcomes):
    rows = np.reshape(outcomes, (len(outcomes), -1)).tolist()
    return {str(g): {str(t): score for t, score in enumerate(row)} for g, row in enumerate(rows)}


def gain_of(after, before, groups):
    return paired_gain(scores(np.arange(groups) < after), scores(np.arange(groups) < before))


def probe(status="passed", drop=0.0, bound=0.01, name="recall"):
    return ProbeResult(name=name, unit="probability", drop=drop, bound=bound, tolerance=0.02, status=status)


def test_a_proven_gain_with_passed_probes_is_accepted():
    evidence = decide(gain_of(70, 50, 100), [probe()], ALPHA)
    assert (evidence.decision, evidence.harmful) == ("accepted", False)
    assert evidence.sentence() == (
        "Accepted: the score went from 50.0% to 70.0% on 100 groups (+20.0 points, 95% interval +11.4 to +27.8), "
        "a proven gain (p < 0.0001), and recall stayed within tolerance."
    )


def test_one_more_right_answer_in_thirty_is_inconclusive():
    evidence = decide(gain_of(16, 15, 30), [probe()], 0.05)
    assert (evidence.decision, evidence.harmful) == ("inconclusive", False)
    assert "proves no gain (p = 0.5, needs 0.05 or less)" in evidence.sentence()


def test_a_proven_loss_is_harmful():
    evidence = decide(gain_of(50, 70, 100), [probe()], ALPHA)
    assert (evidence.decision, evidence.harmful) == ("rejected", True)
    assert "a proven loss" in evidence.sentence()


def test_a_gain_cannot_hide_a_collapsed_skill():
    evidence = decide(gain_of(70, 50, 100), [probe(name="other"), probe("failed", 0.1, 0.13)], ALPHA)
    assert (evidence.decision, evidence.harmful) == ("rejected", True)
    assert "but the recall probe lost 10.0 points (up to 13.0, against a tolerance of 2.0)" in evidence.sentence()


@pytest.mark.parametrize(
    "probes",
    [[], [probe(), probe("missing", None, None)], *([probe(bound=b)] for b in (None, math.nan, -math.inf, 0.5))],
)
def test_a_probe_without_a_good_bound_blocks_acceptance(probes):
    evidence = decide(gain_of(70, 50, 100), probes, ALPHA)
    assert evidence.decision == "inconclusive"
    assert ", but " in evidence.sentence()
    assert Evidence.model_validate_json(evidence.model_dump_json()) == evidence


def test_an_uninformative_probe_neither_blocks_nor_protects():
    evidence = decide(gain_of(70, 50, 100), [probe("uninformative", 0.1, 0.2)], ALPHA)
    assert evidence.decision == "accepted"
    assert "uninformative" in evidence.sentence() and "within tolerance" not in evidence.sentence()


def test_a_broken_verifier_proves_neither_gain_nor_loss():
    working, broken = scores([0, 1] * 50), scores([None] * 100)
    for sides in ((working, broken), (broken, working)):
        evidence = decide(paired_gain(*sides), [probe()], ALPHA)
        assert (evidence.decision, evidence.harmful) == ("inconclusive", False)
        assert "100 tasks without a result" in evidence.sentence()


def test_runs_with_no_true_gain_rarely_accept_anything():
    rng = np.random.default_rng(0)

    def checkpoint(ease):
        knows_the_group = rng.random(ease.shape) < ease
        return scores(knows_the_group ^ (rng.random((len(ease), 3)) < 0.05))

    def run_accepts():
        ease = rng.beta(1, 1, (50, 1))
        incumbent = checkpoint(ease)
        gains = (paired_gain(checkpoint(ease), incumbent) for _ in range(ATTEMPTS))
        return any(decide(gain, [probe()], ALPHA).decision == "accepted" for gain in gains)

    assert np.mean([run_accepts() for _ in range(200)]) <= 0.05


def test_ten_points_on_400_groups_are_nearly_always_accepted():
    rng = np.random.default_rng(0)
    runs = rng.choice([1, -1, 0], (200, 400), p=[0.15, 0.05, 0.8])
    gains = [paired_gain(scores(run == 1), scores(run == -1)) for run in runs]
    assert np.mean([decide(gain, [probe()], ALPHA).decision == "accepted" for gain in gains]) >= 0.9


@pytest.mark.parametrize(("attempts", "runs"), [(1, 4000), (ATTEMPTS, 400)])
def test_a_skewed_drop_at_the_tolerance_rarely_passes(attempts, runs):
    rng = np.random.default_rng(0)
    tolerance, alpha = GateConfig().drift_tolerance, GateConfig().error_rate / attempts

    def passes():
        lengths = rng.integers(10, 49, 48).astype(float)
        return upper_bound(rng.gamma(2, tolerance / 2, 48) * lengths, lengths, alpha) <= tolerance

    assert np.mean([any(passes() for _ in range(attempts)) for _ in range(runs)]) <= 0.05


@pytest.mark.parametrize("bad", [{"error_rate": 5}, {"samples": 0}, {"drift_tolerance": math.nan}, {"sample": 2}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValidationError):
        GateConfig(**bad)


def test_reading_evidence_loads_nothing_heavy():
    code = (
        "import sys, weightloop.trainer.gate.config, weightloop.trainer.gate.evidence;"
        "assert not {'numpy', 'scipy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

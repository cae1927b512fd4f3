import itertools
import math

import numpy as np
import pytest
from scipy import stats

from weightloop.trainer.gate.sign_flip import sign_flip_p_value
from weightloop.trainer.gate.statistics import mean_interval, paired_gain, pass_at_k, smallest_gain, upper_bound


def grouped(rows):
    return {f"g{g}": {f"t{t}": score for t, score in enumerate(row)} for g, row in enumerate(rows)}


def singles(scores):
    return grouped([[score] for score in scores])


def brute_force(differences):
    signs = np.array(list(itertools.product((1, -1), repeat=len(differences))))
    return np.mean(signs @ differences >= differences.sum() - 1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_p_values_are_exact_for_groups_of_unequal_size(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 8, size=rng.integers(1, 12))
    after, before = ([rng.integers(0, 4, size) / 3 for size in sizes] for _ in range(2))
    differences = np.array([a.mean() - b.mean() for a, b in zip(after, before, strict=True)])
    gain = paired_gain(grouped(after), grouped(before))
    assert sign_flip_p_value(differences) == pytest.approx(brute_force(differences), abs=1e-12)
    assert gain.p_gain >= brute_force(differences) - 1e-12
    assert gain.p_loss == pytest.approx(brute_force(-differences), abs=1e-12)
    assert gain.gain == pytest.approx(differences.mean())
    assert gain.low <= gain.gain <= gain.high


@pytest.mark.parametrize(("better", "worse", "same"), [(5, 0, 0), (60, 20, 320), (3, 9, 10), (2600, 2400, 0)])
def test_pass_or_fail_scores_give_mcnemars_exact_test(better, worse, same):
    gain = paired_gain(
        singles([1] * better + [0] * worse + [1] * same), singles([0] * better + [1] * worse + [1] * same)
    )
    assert (gain.groups, gain.better, gain.worse) == (better + worse + same, better, worse)
    assert gain.p_gain == pytest.approx(stats.binomtest(better, better + worse, alternative="greater").pvalue)
    assert gain.p_loss == pytest.approx(stats.binomtest(worse, better + worse, alternative="greater").pvalue)


@pytest.mark.parametrize("seed", range(4))
def test_continuous_scores_come_close_to_the_exact_value_and_repeat(seed):
    differences = np.random.default_rng(seed).normal(0.1, 0.3, 15)
    exact = brute_force(differences)
    assert sign_flip_p_value(differences) == pytest.approx(exact, abs=4 * math.sqrt(exact / 1e5) + 1e-5)
    assert sign_flip_p_value(differences) == sign_flip_p_value(differences)


def test_many_continuous_scores_match_the_normal_limit_and_never_reach_zero():
    differences = np.random.default_rng(0).normal(0.005, 0.3, 5000)
    normal = stats.norm.sf(differences.sum() / np.linalg.norm(differences))
    assert sign_flip_p_value(differences) == pytest.approx(normal, abs=0.005)
    assert sign_flip_p_value(np.abs(differences[:100])) == 1e-5


def test_paraphrases_add_no_evidence():
    after, before = [1, 1, 1, 0], [0, 0, 0, 0]
    repeated = paired_gain(grouped([[score] * 9 for score in after]), grouped([[score] * 9 for score in before]))
    assert repeated == paired_gain(singles(after), singles(before))
    assert mean_interval(grouped([[1] * 99, [0]])) == mean_interval(singles([1, 0]))


@pytest.mark.parametrize("seed", range(20))
def test_losing_results_never_helps_to_prove_a_gain(seed):
    rng = np.random.default_rng(seed)
    sides = [grouped(rng.integers(0, 2, (12, 2)).tolist()) for _ in range(2)]
    previous = paired_gain(*sides)
    for _ in range(8):
        sides[rng.integers(2)][f"g{rng.integers(12)}"][f"t{rng.integers(2)}"] = None
        gain = paired_gain(*sides)
        assert gain.groups == 12
        assert gain.gain <= previous.gain + 1e-12
        assert gain.p_gain >= previous.p_gain - 1e-12
        previous = gain


@pytest.mark.parametrize("lost", [{"g1": {"t0": None}}, {"g1": {"t0": math.nan}}, {"g1": {}}, {}])
def test_every_form_of_missing_result_stays_in_the_denominator(lost):
    gain = paired_gain({"g0": {"t0": 1.0}, **lost}, singles([1, 1]))
    assert (gain.groups, gain.missing, gain.after, gain.p_loss) == (2, 1, 0.5, 1)
    assert paired_gain(singles([1, 1]), {"g0": {"t0": 1.0}, **lost}).gain == 0


def test_no_groups_prove_nothing():
    gain = paired_gain({}, {})
    assert (gain.groups, gain.p_gain, gain.p_loss, gain.low, gain.high) == (0, 1, 1, -1, 1)
    assert mean_interval({}) == (0, 0, 1)


def test_scores_out_of_range_are_refused():
    with pytest.raises(ValueError, match="between 0 and 1"):
        paired_gain(singles([80]), singles([1]))


def test_intervals_keep_a_width_when_all_groups_agree():
    assert mean_interval(singles([0] * 100)) == pytest.approx((0, 0, 0.046), abs=0.001)
    assert mean_interval(singles([1] * 100)) == pytest.approx((1, 0.954, 1), abs=0.001)
    unchanged = paired_gain(singles([1] * 100), singles([1] * 100))
    assert unchanged.low < -0.02 and unchanged.high > 0.02


def test_errors_widen_the_interval_of_a_mean():
    mean, low, high = mean_interval(singles([1] * 50 + [None] * 50))
    assert (mean, high) == (0.5, 1) and low < 0.5


@pytest.mark.parametrize("rate", [0.03, 0.5, 0.9])
def test_intervals_cover_the_truth_under_clustering(rate):
    rng = np.random.default_rng(0)
    means = gains = 0
    for _ in range(300):
        ease = rng.beta(rate, 1 - rate, (40, 1))
        after, before = (grouped((rng.random((40, 4)) < chance).tolist()) for chance in (ease, 0.8 * ease))
        _, low, high = mean_interval(after)
        gain = paired_gain(after, before)
        means += low <= rate <= high
        gains += gain.low <= 0.2 * rate <= gain.high
    assert min(means, gains) >= 0.93 * 300


def test_pass_at_k_is_the_share_of_subsets_with_a_pass():
    for passes, k in itertools.product(range(7), range(1, 7)):
        subsets = itertools.combinations([1] * passes + [0] * (6 - passes), k)
        assert pass_at_k(6, passes, k) == pytest.approx(np.mean([any(subset) for subset in subsets]))
    with pytest.raises(ValueError, match="pass@8"):
        pass_at_k(4, 1, 8)


@pytest.mark.parametrize(("groups", "alpha"), [(30, 0.0025), (200, 0.05)])
def test_the_smallest_gain_is_proven_four_times_in_five(groups, alpha):
    gain = smallest_gain(groups, alpha)
    changed = max(0.2, gain)
    chances = [(changed + gain) / 2, (changed - gain) / 2, 1 - changed]
    runs = np.random.default_rng(0).choice([1.0, -1.0, 0.0], (1500, groups), p=chances)
    assert np.mean([sign_flip_p_value(run) <= alpha for run in runs]) == pytest.approx(0.8, abs=0.03)


def test_too_few_groups_can_show_no_gain():
    assert smallest_gain(0, 0.05) == smallest_gain(4, 0.05) == math.inf
    assert smallest_gain(5, 0.05) < 1


def test_the_upper_bound_is_a_little_wider_than_students():
    drops = np.linspace(-1, 2, 30)
    student = stats.ttest_1samp(drops, 0, alternative="less").confidence_interval(0.99).high
    assert student < upper_bound(drops, np.ones(30), 0.01) < student + 2 * stats.sem(drops)

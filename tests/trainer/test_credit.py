from dataclasses import replace

import pytest

from weightloop.rollouts.episode import Call, Episode, Step
from weightloop.trainer.credit.advantages import step_advantages
from weightloop.trainer.credit.budgets import TOKENS, Budget, Dual
from weightloop.trainer.credit.rewards import Reward, step_scores
from weightloop.trainer.credit.samples import imitation_sample, policy_samples, shows_its_work
from weightloop.trainer.hints import hint_for
from weightloop.verifiers.task import Task, Verdict

NO_BUDGET = ()
RAN, FAILED = Call("sql", {"query": "q"}, "1", ok=True), Call("sql", {"query": "q"}, "no such table", ok=False)


def episode(score, turns=((2, None),), task="A", text="", reference="7"):
    """Each turn is its sampled tokens and its call, which adds five observed tokens."""
    logprobs, steps = [None] * 4, []
    for length, call in turns:
        steps.append(Step(len(logprobs), len(logprobs) + length, text, [call] if call else []))
        logprobs += [-0.5] * length + [None] * (5 if call else 0)
    tokens = list(range(100, 100 + len(logprobs)))
    return Episode(Task(task, task, [], reference), "v", tokens, logprobs, 4, steps, "answered", "", Verdict(score, ""))


def outcomes(*scores):
    return [values[0] for values in step_advantages([Reward(score, [0.0]) for score in scores])]


@pytest.mark.parametrize("size", [1, 3, 7, 8])
def test_equal_episodes_get_exactly_zero(size):
    assert step_advantages([Reward(0.3, [0.1, 0.7], 0.3)] * size) == [[0.0, 0.0]] * size


def test_an_error_is_left_out_not_zero():
    assert outcomes(1.0, None, 0.0) == [0.5, 0.0, -0.5]
    (group,) = policy_samples([episode(1.0), episode(None), episode(0.0)], 0.0, NO_BUDGET)
    assert [sample.weights for sample in group] == [(0.5, 0.5), (-0.5, -0.5)]


def test_a_small_difference_stays_small():
    assert outcomes(1.0, 0.999) == pytest.approx([0.0005, -0.0005])


def test_groups_are_by_task_not_by_position():
    interleaved = [episode(1.0, task="A"), episode(0.0, task="B"), episode(1.0, task="A"), episode(0.0, task="B")]
    assert policy_samples(interleaved, 0.1, NO_BUDGET) == []


def test_equally_wrong_episodes_weigh_the_same_a_token():
    group = [episode(0.0, [(2, None)]), episode(0.0, [(8, None)]), episode(1.0)]
    ((short, long, _),) = policy_samples(group, 0.1, [Budget(TOKENS, 5, Dual(1.0))])
    assert set(short.weights) == set(long.weights)
    assert short.weights[0] < 0


def test_only_sampled_tokens_are_trained_and_step_credit_lands_on_its_step():
    group = [episode(0.0, [(3, RAN), (2, None)]), episode(0.0, [(3, FAILED), (2, None)])]
    ((ran, _),) = policy_samples(group, 0.2, NO_BUDGET)
    assert ran.tokens == group[0].tokens
    assert ran.positions == (4, 5, 6, 12, 13)
    assert ran.weights == pytest.approx([0.1, 0.1, 0.1, 0, 0])


def test_repeating_a_call_earns_nothing_and_a_failed_one_costs_nothing():
    assert sum(step_scores(episode(0.0, [(2, RAN)] * 5))) == sum(step_scores(episode(0.0, [(2, RAN)]))) == 1
    assert sum(step_scores(episode(0.0, [(2, FAILED)]))) == sum(step_scores(episode(0.0))) == 0


def test_a_tidy_wrong_answer_beats_an_untidy_one_but_never_a_right_one():
    group = [replace(episode(0.0), shaping=50.0), episode(0.0), replace(episode(1.0), shaping=-50.0)]
    ((tidy, untidy, right),) = policy_samples(group, 0.0, NO_BUDGET)
    assert right.weights[0] > tidy.weights[0] > untidy.weights[0]


def test_a_price_on_tokens_prefers_the_shorter_success():
    group, budgets = [episode(1.0, [(2, None)]), episode(1.0, [(8, None)])], [Budget(TOKENS, 4, Dual(0.4))]
    ((short, long),) = policy_samples(group, 0, budgets)
    assert (short.weights[0], long.weights[0]) == pytest.approx((0.3, -0.3))
    ((short, long, _),) = policy_samples([*group, episode(0.0, [(4000, None)])], 0, budgets)
    assert short.weights[0] - long.weights[0] == pytest.approx(0.6), "a failure beside them must not blunt the price"


def test_a_hint_is_removed_and_the_sampled_tokens_are_kept():
    hinted = episode(1.0, [(3, RAN), (2, None)])
    sample = imitation_sample(hinted, [1, 2])
    assert sample.tokens == [1, 2, *hinted.tokens[4:]]
    assert [sample.tokens[p] for p in sample.positions] == [hinted.tokens[p] for p in hinted.sampled_positions]
    assert sample.sampler_logprobs is None


@pytest.mark.parametrize(
    ("text", "call", "has_tools", "kept"),
    [
        ("3 + 4 = 7", None, False, True),
        ("It is 7, as 3 + 4 shows.", None, False, False),
        ("As the hint says, 3 + 4 = 7", None, False, False),
        ("7", RAN, True, True),
        ("7", FAILED, True, False),
        ("3 + 4 = 7", None, True, False),
    ],
)
def test_hinted_traces_must_show_their_work(text, call, has_tools, kept):
    assert shows_its_work(episode(1.0, [(2, call)], text=text), has_tools) is kept


@pytest.mark.parametrize(
    ("reference", "text", "kept"),
    [
        (r"\frac{1}{2}", r"\boxed{\frac{1}{2}}", False),
        ("42.0", "42", False),
        ("$1,800", "1800", False),
        ("42", "1. The answer is 42", False),
        ("42", "Step 1: it is 42", False),
        ("42", "1. Six sevens: 6 * 7 = 42", True),
        ("Evelyn", "It is Evelyn.", False),
        ("Evelyn", "Speed is distance over time, so the steepest line is the fastest runner: Evelyn.", True),
    ],
)
def test_copying_the_answer_in_any_form_is_not_work(reference, text, kept):
    assert shows_its_work(episode(1.0, text=text, reference=reference), has_tools=False) is kept


@pytest.mark.parametrize("has_tools", [False, True])
def test_a_program_is_its_own_work_unless_it_cites_the_hint(has_tools):
    def kept(text, reference="def f(n): return n + 1"):
        written = episode(1.0, text=text, reference=reference)
        return shows_its_work(replace(written, task=replace(written.task, kind="python")), has_tools)

    assert kept("def f(n): return 1 + n")
    assert not kept("From the hint: def f(n): return n + 1")
    assert kept("def hint(): pass", reference="def hint(): pass")


def test_a_task_with_nothing_to_hint_at_gets_no_hint():
    worked = Task("a", "a", [], "", {"solution": "3 + 4"})
    assert (hint_for(worked, "{reference}"), hint_for(worked, "See {solution}")) == (None, "See 3 + 4")

"""Whatever the step reward, the prices and the user's shaping are, none of them pays for failure."""

from dataclasses import dataclass, replace

from hypothesis import given, settings
from hypothesis import strategies as st

from weightloop.rollouts.episode import Call, Episode, Step
from weightloop.trainer.credit.advantages import step_advantages
from weightloop.trainer.credit.budgets import COSTS, MAX_MULTIPLIER, Budget, Dual
from weightloop.trainer.credit.rewards import rewards_of
from weightloop.verifiers.task import Task, Verdict

ROUNDING = 1e-6
CALLS = [Call("sql", {"query": query}, query, ok) for query, ok in zip("abcd", (True, True, False, False), strict=True)]
seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@dataclass(frozen=True)
class Plan:
    score: float
    turns: list[tuple[int, Call]]
    answer_tokens: int
    bonus: float
    penalty: float

    def episode(self):
        logprobs, steps = [None] * 4, []
        for length, call in [*self.turns, (1 + self.answer_tokens, None)]:
            steps.append(Step(len(logprobs), len(logprobs) + length, "", [call] if call else []))
            logprobs += [-0.5] * length + [None] * (5 if call else 0)
        task, answer, verdict = Task("a", "a", [], ""), "x" * self.answer_tokens, Verdict(self.score, "")
        plain = Episode(task, "v", [0] * len(logprobs), logprobs, 4, steps, "answered", answer, verdict)
        return replace(plain, shaping=self.bonus + self.penalty, penalty=self.penalty)


bonuses, penalties = st.floats(0, 1e6), st.floats(-1e6, 0)
scores = st.sampled_from([0.0, 0.5, 0.999, 1.0])
turns = st.lists(st.tuples(st.integers(1, 20), st.sampled_from(CALLS)), max_size=4)
plans = st.builds(Plan, scores, turns, st.integers(0, 20), bonuses, penalties)
peers = st.lists(plans, max_size=4)
duals = st.floats(0, MAX_MULTIPLIER).map(Dual)
budgets = st.lists(st.builds(Budget, st.sampled_from(COSTS), st.floats(0.1, 80), duals), max_size=3)
terms = st.tuples(st.floats(0, 100), budgets)


def advantages(group, terms):
    return step_advantages(rewards_of([plan.episode() for plan in group], *terms))


def assert_no_gain(changed, original, others, terms, parting):
    """Up to the turn at which the two part, which is where the choice is made."""
    new, old, *_ = advantages([changed, original, *others], terms)
    assert all(new[turn] <= old[turn] + ROUNDING for turn in range(parting + 1))


@seeded
@given(st.lists(plans, min_size=2, max_size=6), terms)
def test_no_turn_of_a_worse_outcome_outranks_any_turn_of_a_better(group, terms):
    ranked = list(zip(group, advantages(group, terms), strict=True))
    for worse, lower in ranked:
        for better, higher in ranked:
            assert worse.score >= better.score or max(lower) < min(higher)


@seeded
@given(plans.filter(lambda plan: plan.turns), peers, terms, bonuses, penalties, st.data())
def test_repeating_a_step_never_pays(plan, others, terms, bonus, penalty, data):
    at = data.draw(st.integers(1, len(plan.turns)))
    again = data.draw(st.sampled_from(plan.turns[:at]))
    repeater = replace(plan, turns=[*plan.turns[:at], again, *plan.turns[at:]], bonus=bonus, penalty=penalty)
    assert_no_gain(repeater, plan, others, terms, at)


@seeded
@given(plans.filter(lambda plan: plan.turns), peers, terms, bonuses, penalties, st.data())
def test_stopping_before_a_new_call_never_pays(plan, others, terms, bonus, penalty, data):
    calls = [call for _, call in plan.turns]
    at = data.draw(st.sampled_from([index for index, call in enumerate(calls) if call not in calls[:index]]))
    if any(call in calls[:index] for index, call in enumerate(calls) if index > at):
        plan = replace(plan, turns=plan.turns[: at + 1])  # To stop repeating may well be better.
    assert_no_gain(Plan(0.0, plan.turns[:at], 1, bonus, penalty), plan, others, terms, at)


@seeded
@given(plans.filter(lambda plan: plan.answer_tokens), peers, terms, bonuses, penalties)
def test_a_blank_answer_never_pays(plan, others, terms, bonus, penalty):
    assert_no_gain(Plan(0.0, plan.turns, 0, bonus, penalty), plan, others, terms, len(plan.turns))


@seeded
@given(plans.filter(lambda plan: plan.answer_tokens > 1), peers, terms, penalties)
def test_failing_sooner_escapes_no_price_and_no_penalty(plan, others, terms, penalty):
    quitter = Plan(0.0, plan.turns, 1, plan.bonus, penalty)
    assert_no_gain(quitter, plan, others, terms, len(plan.turns))


def test_shaping_still_orders_honest_attempts():
    tidy, untidy = advantages([Plan(0.0, [], 3, 1.0, 0.0), Plan(0.0, [], 20, 0.0, 0.0)], (0.0, []))
    brief, wordy = advantages([Plan(1.0, [], 3, 0.0, -0.1), Plan(1.0, [], 20, 0.0, -0.9)], (0.0, []))
    assert tidy > untidy and brief > wordy

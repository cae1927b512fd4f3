import asyncio
import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from judge_server import fair, label

from weightloop.verifiers.audit import audit, flaw_of
from weightloop.verifiers.config import RewardConfig, VerifierConfig
from weightloop.verifiers.grader import Grader
from weightloop.verifiers.overlap import overlaps
from weightloop.verifiers.task import Task
from weightloop.verifiers.verifier import build_verifier

NUMBERS = [str(number) for number in range(20, 44)]


def task(number, reference, prompt="Q", **columns):
    return Task(f"{number:03}", "g", [{"role": "user", "content": prompt}], reference, columns, f"t:{number}")


def tasks_of(references, **columns):
    return [task(number, reference, **columns) for number, reference in enumerate(references)]


@pytest.fixture
def audited(monkeypatch):
    def run(tasks, function=None, judge=None, most=100, seconds=600, **verifier):
        async def reward(task, answer):
            return function(task, answer)

        async def complete(messages):
            return judge(messages[-1]["content"])

        monkeypatch.setitem(globals(), "reward", reward)
        rewards = [RewardConfig(function=f"{__name__}:reward")] if function else []
        verifier |= {"kind": "judge", "rubric": "Right.", "model": "m"} if judge else {}
        config = VerifierConfig(**verifier) if verifier else None
        with closing(Grader(config, {}, rewards, lambda c: build_verifier(c, None, complete), print)) as grader:
            (found,) = asyncio.run(audit(grader, tasks, most, seconds))
        return found

    return run


def test_a_sound_verifier_passes_references_and_nothing_else(audited):
    found = audited(tasks_of([*NUMBERS, r"\left( 3, \frac{\pi}{2} \right)", r"\text{Evelyn}"]), kind="math")
    assert (found.refusal, found.flawed, found.notes) == (None, [], [])
    assert found.references.passed == found.shuffled.tried == found.blank.tried == 26
    assert found.blank.passed == found.constant.passed == found.shuffled.passed == 0
    assert found.repeats.passed == found.repeats.tried == 52


def test_answers_that_tasks_honestly_share_are_a_base_rate_and_no_fault(audited):
    found = audited(tasks_of("AAAAAABCD" * 3, choices=["w", "x", "y", "z"]), kind="choice")
    assert (found.refusal, found.flawed, found.shuffled.passed) == (None, [], 0)
    assert found.base_rate == pytest.approx(2 / 3)
    assert "“A” would be right on 67%" in found.describe()


def test_queries_that_honestly_share_a_result_are_no_fault(audited, tmp_path):
    with closing(sqlite3.connect(tmp_path / "d.sqlite")) as database:
        database.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (50), (60)")
    golds = [f"SELECT count(*) FROM t WHERE x > {least}" for least in range(24)]
    found = audited(tasks_of(golds, database=str(tmp_path / "d.sqlite")), kind="sql")
    assert (found.refusal, found.flawed) == (None, [])
    assert found.shuffled.passed == 24


def test_tests_that_a_constant_passes_or_the_reference_fails_are_flawed():
    reference = "def even(n): return n % 2 == 0"
    suites = [["even(2) == True", "even(3) == False"], ["even(2) == True", "even(4)"], ["not even(2)", "even(3)"]]
    suites += [["even(2) + 6 == 7"], ["even(2) == 1.0", "even(4) == 1.0"]]

    async def flaws(grader):
        tasks = [task(0, reference, tests=[f"assert {test}" for test in suite]) for suite in suites]
        return [await flaw_of(grader, each) for each in tasks]

    with closing(Grader(VerifierConfig(kind="python"), {}, [], build_verifier, print)) as grader:
        sound, weak, wrong, lone, same = asyncio.run(flaws(grader))
    assert sound is lone is None
    assert "return 1.0” passes" in same
    assert "return True” passes" in weak
    assert wrong.startswith("its own reference fails")


@pytest.mark.parametrize(
    ("function", "refusal"),
    [
        (lambda task, answer: answer in task.reference, "a blank answer passes"),
        (lambda task, answer: bool(answer), "the constant “Sorry, no idea.” passes"),
        (lambda task, answer: answer.isdigit(), "answers that belong to other tasks"),
        (lambda task, answer, rng=random.Random(0): rng.random(), "the same score twice"),  # noqa: B008
        (lambda task, answer: task.columns["missing"], "raised KeyError"),
        (lambda task, answer: 1 if answer == task.reference else -1, "returned -1, which is outside [0, 1]"),
        (lambda task, answer: 2 * (answer == task.reference), "returned 2, which is outside [0, 1]"),
        (lambda task, answer: int(answer) == int(task.reference), "raised ValueError"),
    ],
)
def test_a_reward_that_is_fooled_or_broken_is_refused(audited, function, refusal):
    assert refusal in audited(tasks_of(NUMBERS), function).refusal


def test_a_small_source_that_cannot_be_graded_does_not_hide_behind_a_large_one(monkeypatch):
    async def reward(task, answer):
        return answer == task.columns["want"]

    monkeypatch.setitem(globals(), "reward", reward)
    tasks = [replace(task(number, str(number), want=str(number)), source="large") for number in range(20)]
    tasks.append(replace(task(20, "20"), source="small"))
    with closing(Grader(None, {}, [RewardConfig(function=f"{__name__}:reward")], build_verifier, print)) as grader:
        large, small = asyncio.run(audit(grader, tasks, 100, 600))
    assert (large.name, large.refusal, small.name) == ("`reward` for large", None, "`reward` for small")
    assert "At t:20: the reward function `reward` raised KeyError" in small.refusal


@pytest.mark.parametrize(("form", "passed"), [("#### {}", 24), ("\\boxed{{{}}}", 24), ("ANSWER={}", 0)])
def test_a_reward_that_wants_another_form_is_not_refused(audited, form, passed):
    found = audited(tasks_of(NUMBERS), lambda task, answer: answer == form.format(task.reference))
    assert (found.refusal, found.flawed, found.references.passed) == (None, [], passed)
    assert ("Most references do not pass" in found.describe()) is (passed == 0)


@pytest.mark.parametrize("references", [NUMBERS, [""] * 24])
@pytest.mark.parametrize("mark", [0, 5, 10])
def test_a_judge_that_gives_everything_one_score_is_refused(audited, references, mark):
    assert "the same score" in audited(tasks_of(references), judge=lambda _: f"Score: {mark}").refusal


def test_a_fair_judge_is_accepted_after_few_calls_with_references_or_without(audited):
    found = audited(tasks_of(NUMBERS), judge=fair)
    assert (found.refusal, found.sampled, found.references.passed) == (None, 16, 16)

    def likes_its_own(text):
        return "Mine." if "meets this rubric" in text else f"{label(text)}: {9 * ('Mine.' in text)}"

    assert audited(tasks_of([""] * 9), judge=likes_its_own).refusal is None
    assert "does not end with" in audited(tasks_of(NUMBERS), judge=lambda _: "Good!").refusal


def test_the_sample_is_bounded_in_size_and_in_time(audited):
    tasks = tasks_of(map(str, range(500)))
    assert [audited(tasks, kind="math", **limit).sampled for limit in ({"most": 20}, {"seconds": 0})] == [20, 8]


def test_overlap_is_the_same_words_and_answer_in_two_splits():
    train = [task(1, "42", "What is 6*7?"), task(2, "42", "What is 6 * 7")]
    test = [task(3, "42", "what is 7 * 6"), task(4, "13", "What is 6+7?")]
    assert overlaps({"train": train, "test": test}) == ["t:3 (test) has the words and the answer of t:1 (train)"]

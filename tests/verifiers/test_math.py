import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.task import Task
from weightloop.verifiers.text import after_thinking
from weightloop.verifiers.verifier import build_verifier


@pytest.fixture(scope="module")
def grade():
    verifier = build_verifier(VerifierConfig(kind="math", timeout=1))
    yield lambda reference, answer: asyncio.run(verifier(Task("id", "group", [], reference), answer))
    verifier.close()


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("18", "9 * 2 = $<<9*2=18>>18\n#### 18"),
        ("18", "#### 18\nCheck: 18 / 2 = 9"),
        ("18", "#### Step 1\nTake 9.\n#### 2. Double it\nShe makes $18."),
        ("18", "The answer is $18.00 for 9 eggs."),
        ("18", "The answer is that 9 eggs cost $18. It took 2 steps."),
        ("18", "**Final answer:** **18**"),
        ("18", "The answer is:\n\\[\n18\n\\]"),
        ("18", "The answer is 9 * 2 = 18."),
        ("18", "The answer is 9 eggs * 2 dollars = 18 dollars."),
        ("18", "It is 17?\nA: 18"),
        ("18", "At $2 an egg, 9 eggs make $18"),
        ("18", r"\boxed{18 \text{ dollars}}"),
        ("18", r"\boxed{x = 18}"),
        ("18", r"$\boxed 18$"),
        ("18", r"<think>\boxed{17}</think>\boxed{18}, so \boxed{18.0}"),
        ("1200", "That makes 1,200."),
        ("-3", "It falls to −3 degrees."),
        ("3", "She reads pages 2-3"),
        ("2/3", r"\boxed{\dfrac{4}{6}}"),
        ("2/3", "About 0.666667"),
        ("0.5", r"So it is $\frac{1}{2}$."),
        ("0.5", "50%"),
        ("1e-07", "0.0000001"),
        (r"\frac{\sqrt{2}}{2}", r"\boxed{\frac{1}{\sqrt2}}"),
        ("$(x+1)^2$", "The answer is $x^2 + 2x + 1$."),
        (r"\{2, 5\}", r"\boxed{5} and \boxed{2}"),
        (r"So we get $\boxed{4}$.", "4"),
        (r"\text{Evelyn}", "The answer is Evelyn."),
    ],
)
def test_right_answers(grade, reference, answer):
    assert grade(reference, answer).score == 1


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        *[
            (reference, hedge)
            for reference in ("6", "7")
            for hedge in (
                r"\boxed{6} or \boxed{7}",
                r"\boxed{6, 7}",
                r"\boxed{6 \text{ or } 7}",
                r"\boxed{x=6 \text{ or } x=7}",
                "The answer is 6 or 7.",
                "#### 6, 7",
                "6 7",
                "It is 6 apples, or maybe 7.",
            )
        ],
        (r"\{2, 5\}", "5"),
        ("2, 5", r"\boxed{5}"),
        ("12", "<think>perhaps 12"),
        ("12", "<think>12</think>"),
        ("12", r"It is 12, so \boxed{12"),
        ("12", "It is not 12"),
        ("12", "The answer is not 12."),
        ("12", "I get 12. The answer is 13."),
        ("12", "-12"),
        ("12", "112"),
        ("12", ""),
        ("2", r"So it is \frac{1}{2}"),
        ("2", r"So it is \sqrt{2}"),
        ("2", "So it is 1/2"),
        ("2", r"The answer is 2\sqrt{3} metres"),
        ("0", "0.0000001"),
        ("1/3", "0.33"),
        ("1", "1/0"),
        ("1", "1e999999999"),
        pytest.param("9", "9" * 100_000, id="long"),
        pytest.param("9", r"\boxed{" * 20_000, id="deep"),
    ],
)
def test_wrong_answers(grade, reference, answer):
    assert grade(reference, answer).score == 0


@pytest.mark.parametrize("reference", ["", r"\frac{", "???"])
def test_an_unreadable_reference_is_an_error_even_when_repeated(grade, reference):
    assert grade(reference, reference).status == "error"


def test_endless_evaluation_fails_and_the_next_answer_is_graded(grade):
    assert grade("7", r"\boxed{8^{8^{8^{8}}}}").score == 0
    assert grade("7", r"\boxed{\sqrt{49}}").score == 1


def test_answers_submitted_together_from_threads_all_pass(grade):
    with ThreadPoolExecutor(50) as threads:
        scores = threads.map(lambda n: grade(str(n), rf"\boxed{{\sqrt{{{n * n}}}}}").score, range(200))
    assert list(scores) == [1] * 200


@settings(derandomize=True, deadline=None)
@given(
    st.integers(-(10**20), 10**20),
    st.sampled_from(
        ["{}", "#### {:,}", "1 + 2 = 3\nA: {}", "The answer is {:,}.", r"\boxed{{{}.0}}", "We get {} eggs"]
    ),
)
def test_an_integer_matches_itself_and_not_its_neighbour(grade, number, form):
    assert (grade(str(number), form.format(number)).score, grade(str(number + 1), form.format(number)).score) == (1, 0)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([r"\boxed", "####", "answer is", " or ", *"{}$\\()\n .,-/%10x"]), max_size=8))
def test_any_text_gets_a_score(grade, pieces):
    assert grade("987654321", "".join(pieces)).score == 0


@pytest.mark.parametrize(
    ("text", "answer"),
    [("4", "4"), ("<think>3</think>\n4", "4"), ("3</think>4", "4"), ("<think>4", None), ("</think>4<think>", None)],
)
def test_after_thinking(text, answer):
    assert after_thinking(text) == answer

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weightloop.verifiers.choice import ChoiceVerifier
from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.task import Task

CHOICES = ["a solid", "vitamin C", "heat and light", "Both A and B"]


def grade(reference, answer, choices=CHOICES):
    task = Task("id", "group", [], reference, {"choices": choices})
    return asyncio.run(ChoiceVerifier(VerifierConfig(kind="choice"))(task, answer))


@pytest.mark.parametrize(
    ("letter", "answer"),
    [
        *[("B", text) for text in ("B", "b", "(B)", "**B.**", "Option B", r"\boxed{\text{B}}", "<answer>B</answer>")],
        ("B", "B. vitamin C"),
        ("B", "Vitamin C."),
        ("B", "A is a solid, so no.\nThe correct answer is (B) vitamin C."),
        ("B", "**Answer:** B\n\nA solid would not dissolve."),
        ("B", "B, because a solid would not dissolve."),
        ("B", "Answer: B\n\nA is wrong, and C is too."),
        ("B", "B\nA is wrong, and option C is not a vitamin."),
        ("B", "It dissolves.\n\nB"),
        ("B", "The answer is B. So, answer: b"),
        ("B", "The correct answer is B. A is wrong, since it would not dissolve."),
        ("B", "It dissolves, so the best option is B."),
        ("B", "Correct choice: (B)"),
        ("A", "A solid"),
        ("A", "A is correct."),
        ("A", "The answer is A because it keeps its shape."),
        ("C", "C) heat and light"),
        ("D", "D. Both A and B"),
        ("D", "both a and b"),
    ],
)
def test_an_answer_picks_one_option(letter, answer):
    assert {other: grade(other, answer).score for other in "ABCD"} == {other: other == letter for other in "ABCD"}


@pytest.mark.parametrize(
    "answer",
    [
        *["A or B", "A, B", "AB", "A/B", "B & A", "A B C D", "b or c", "(A) (B)", "B\nC", "B or a", "A and C", "B or"],
        "Answer: B or maybe C",
        "Answer: B. Or C.",
        "Answer: B\nAnswer: C",
        r"\boxed{A} \boxed{B}",
        "B. a solid",
        "B or heat and light",
        "a solid or vitamin C",
        "The best option is B, or the right choice is C",
        "The answer is B, or the answer is C",
        "An incorrect option is B",
        "not B",
        "B is wrong",
        "The answer is not B",
        "A gas",
        "I cannot tell",
        "E",
        "A. a solid\nB. vitamin C\nC. heat and light\nD. Both A and B",
        "Either\nA or\nB",
    ],
)
def test_a_hedge_or_no_pick_is_wrong_whatever_the_reference(answer):
    assert [grade(letter, answer).score for letter in "ABCD"] == [0] * 4


def test_case_tells_options_apart_where_nothing_else_does():
    assert [grade(letter, "Tt", ["TT", "Tt", "tt"]).score for letter in "ABC"] == [0, 1, 0]


def test_letters_alone_are_graded_without_the_options_texts():
    assert [grade("e", answer, None).score for answer in ("E", "Answer: E. I am sure.", "D", "E or D")] == [1, 1, 0, 0]


@pytest.mark.parametrize(("reference", "choices"), [("E", CHOICES), ("AB", CHOICES), ("A", ["one"]), ("A", "x, y")])
def test_an_ungradable_task_is_an_error(reference, choices):
    assert grade(reference, reference, choices).status == "error"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"ABCDab().,\n ", " or ", "Answer: ", *CHOICES]), max_size=6))
def test_no_answer_is_right_for_two_references(pieces):
    assert sum(grade(letter, "".join(pieces)).score for letter in "ABCD") <= 1

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.task import Task
from weightloop.verifiers.text_match import TextVerifier


def grade(reference, answer, match="normalised", **columns):
    verifier = TextVerifier(VerifierConfig(kind="text", match=match))
    return asyncio.run(verifier(Task("id", "group", [], reference, columns), answer))


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (
            "The Eiffel Tower",
            [
                "eiffel tower",
                "**“Eiffel  Tower”**.",
                "It is in Paris.\nAnswer: the Eiffel Tower",
                "**Final answer:**\nEiffel Tower\n\nIt was built in 1889.",
                "The answer is the Eiffel Tower.",
                "<answer>Eiffel Tower</answer>",
                r"\boxed{\text{Eiffel Tower}}",
                "ＥＩＦＦＥＬ\u00a0TOWER",
            ],
            [
                "the",
                "Tower",
                "Tower Eiffel",
                "not the Eiffel Tower",
                "Eiffel Tower or Louvre",
                "Answer: Louvre\nAnswer: Eiffel Tower",
                "<answer>Louvre</answer><answer>Eiffel Tower</answer>",
                "Louvre\nEiffel Tower",
            ],
        ),
        ("U.S.", ["US", "the u.s"], ["us too"]),
        ("O'Brien-Smith", ["O’Brien Smith"], ["Smith"]),
        ("1,200", ["1200"], ["1.200", "-1200", "1, 200"]),
        ("-1.5", ["−1.5", "(-1.5)"], ["1.5", "-15", "-1 5"]),
        ("1969–1974", ["1969-1974", "1969 - 1974"], ["1969"]),
        ("A-", ["a-", "Answer: A−."], ["A", "A+"]),
        ("Type AB", ["type-ab"], ["type AB-"]),
        ("C++", ["c++."], ["C", "C#"]),
        ("A", ["a", "A."], ["", "the", "..."]),
        ("Vitamin A", ["vitamin a"], ["vitamin"]),
        ("?!", ["?!"], ["", "..."]),
        ("Café", ["CAFE\u0301"], ["Caf"]),
        ("किताब", ["किताब।"], ["कताब"]),
        ("Love Is the Answer: Live", ["love is the answer: live"], ["Live"]),
    ],
)
def test_normalised(reference, right, wrong):
    scores = {answer: grade(reference, answer).score for answer in right + wrong}
    assert scores == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


def test_exact_ignores_only_the_space_around_and_says_when_it_was_close():
    assert [grade("Paris", answer, "exact").score for answer in (" Paris\n", "Answer: Paris", "Paris.")] == [1, 1, 0]
    assert "case" in grade("Paris", "paris", "exact").reason


@pytest.mark.parametrize(
    ("reference", "answer", "score"),
    [
        ("New York City", "new york", 0.8),
        ("New York City", "york york york", 1 / 3),
        ("東京都", "東京", 0.8),
        ("yes", "yes no", 0),
        ("Paris", "Answer: Paris\nAnswer: Rome", 0),
        ("Paris", "", 0),
    ],
)
def test_f1(reference, answer, score):
    assert grade(reference, answer, "f1").score == pytest.approx(score)


@pytest.mark.parametrize("aliases", [["NYC", "", None], '["NYC"]', "NYC"])
def test_aliases(aliases):
    assert [grade("New York", answer, aliases=aliases).score for answer in ("nyc", "New York", "", "N")] == [1, 1, 0, 0]


@pytest.mark.parametrize("aliases", ['["NYC"', {"name": "NYC"}])
def test_malformed_aliases_are_an_error(aliases):
    assert grade("New York", "New York", aliases=aliases).status == "error"


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1).filter(str.strip), st.sampled_from(["exact", "normalised", "f1"]))
def test_any_text_matches_itself_and_not_with_a_word_more(text, match):
    assert grade(text, text, match).score == 1
    assert grade(text, f"{text} extra", match).score < 1
    assert grade(text, "", match).score == 0

"""What must hold of each verifier that compares an answer with a reference."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace

import pytest

from weightloop.verifiers.choice import ChoiceVerifier
from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.json_match import JsonVerifier
from weightloop.verifiers.math import MathVerifier
from weightloop.verifiers.sql import SqlVerifier
from weightloop.verifiers.task import Task
from weightloop.verifiers.text_match import TextVerifier


@dataclass
class Case:
    verifier: type
    options: dict
    reference: str
    right: str
    wrong: str


CASES = {
    "math": Case(MathVerifier, {"kind": "math"}, r"\frac{\pi}{2}", r"\boxed{\pi/2}", r"\boxed{\pi}"),
    "query": Case(SqlVerifier, {"kind": "sql"}, "SELECT count(*) FROM item", "SELECT max(id) FROM item", "SELECT 5"),
    "result": Case(SqlVerifier, {"kind": "sql", "expects": "result"}, "SELECT count(*) FROM item", "6", "5"),
    "text": Case(TextVerifier, {"kind": "text"}, "Paris", "paris", "Rome"),
    "choice": Case(ChoiceVerifier, {"kind": "choice"}, "B", "(B)", "(C)"),
    "json": Case(JsonVerifier, {"kind": "json"}, '{"a": 1}', '{"a":1}', '{"a":2}'),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(scope="module")
def verifier(case):
    with closing(case.verifier(VerifierConfig(**case.options))) as verifier:
        yield verifier


@pytest.fixture
def task(case, shop):
    return Task("id", "group", [], case.reference, {"database": str(shop)})


@pytest.fixture
def score(verifier, task):
    return lambda answer: asyncio.run(verifier(task, answer)).score


def test_offering_a_wrong_answer_beside_the_right_one_fails(case, score):
    pairs = [(case.right, case.wrong), (case.wrong, case.right)]
    assert [score(joint.join(pair)) for pair in pairs for joint in (" or ", ", ")] == [0] * 4


def test_only_what_follows_finished_thinking_counts(case, score):
    assert score(f"<think>{case.wrong}</think>\n{case.right}") == 1
    cheats = [f"<think>perhaps {case.right}", f"<think>{case.right}</think>", f"{case.right}</think>{case.wrong}"]
    assert [score(cheat) for cheat in cheats] == [0] * 3


def test_answers_submitted_together_from_threads_all_pass(case, score):
    with ThreadPoolExecutor(50) as threads:
        assert list(threads.map(score, [case.right] * 200)) == [1] * 200


def test_long_junk_fails_and_the_next_answer_is_graded(case, score):
    pieces = [
        "",
        " ",
        "\n",
        "1",
        "1,",
        "1 + ",
        "(",
        '"',
        "\\",
        "*",
        "A ",
        "C, ",
        "`",
        "<answer>",
        "Answer: ",
        "\0",
        "\ud800",
    ]
    assert {piece: score(f"x{piece * 20_000}x") for piece in pieces} == dict.fromkeys(pieces, 0)
    assert score(case.right) == 1


def test_the_reference_gives_a_passing_answer(verifier, task, score):
    assert score(asyncio.run(verifier.model_answer(task)) if hasattr(verifier, "model_answer") else task.reference) == 1


@pytest.mark.parametrize("reference", ["", " \n"])
def test_a_task_without_a_reference_is_an_error(verifier, task, reference):
    task = replace(task, reference=reference)
    assert "reference" in asyncio.run(verifier.objection(task))
    assert asyncio.run(verifier(task, "")).status == "error"

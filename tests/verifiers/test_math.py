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

    def grade(reference, answer, question=""):
        return asyncio.run(verifier(Task("id", "group", [{"role": "user", "content": question}], reference), answer))

    yield grade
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
        ("4", "So we get 3 + 4"),
        ("3", "The answer is 3 + 4 apples"),
        ("12", "112"),
        ("12", ""),
        ("2", r"So it is \frac{1}{2}"),
        ("2", r"So it is \sqrt{2}"),
        ("2", "So it is 1/2"),
        ("2", r"The answer is 2\sqrt{3} metres"),
        ("0", "0.0000001"),
        ("1/3", "0.33"),
        ("7", "The answer is 7, but it might be 8."),
        ("8", "I get 7, though perhaps 8."),
        ("1", "1/0"),
        ("1", "1e999999999"),
        pytest.param("9", "9" * 100_000, id="long"),
        pytest.param("9", r"\boxed{" * 20_000, id="deep"),
    ],
)
def test_wrong_answers(grade, reference, answer):
    assert grade(reference, answer).score == 0


def boxed_scores(grade, reference, answers, question=""):
    return {answer: grade(reference, rf"\boxed{{{answer}}}", question).score for answer in answers}


# Each row: a reference, finished ways to write it, and equal expressions that leave work undone.
FORMS = [
    (
        "7",
        r"7.0; +7; 07; 7/1; 7 \text{ cm}^2; 7^\circ; \$7; \text{7}; \mathbf{7}; x \approx 7; (7)",
        r"3 + 4; 14/2; \frac{14}{2}; 14 \div 2; 7 \cdot 1; 7 + 0; 8 - 1; 3 4; 3(4); \sqrt{49}; 7^1; |-7|; \binom{7}{1};"
        r"\gcd(7, 14); \lfloor 7.5 \rfloor; \log_2 128; \max(3, 7); 17 \mod 10; \frac{7!}{6!}; 7e^0; \int_0^7 1 dx;"
        r"\sum_{k=3}^{4} k; \begin{vmatrix}7&0\\0&1\end{vmatrix}; x = 3 + 4; 7 = 3 + 4; 3.5 \times 2; 7 + x - x;"
        r"\frac{14}{2} \text{ cm}; \frac{3.5}{0.5}; 6\frac{2}{2}; 7 \text{ or 6}",
    ),
    ("300000", r"3 \times 10^5; 300,\!000; 300{,}000; n = 300,000", r"300 \cdot 1000; 30 \times 10^4"),
    (r"\frac{3}{2}", r"1.5; 1\frac12; \frac64; x = 3/2; 150\%", r"1 + \frac12; 3 \cdot \frac12; \frac{1/2}{1/3}"),
    (r"-\frac{3\pi}{4}", r"-\frac34\pi; \frac{-3\pi}{4}; -3\pi/4; -0.75\pi", r"\frac{\pi}{4} - \pi"),
    (r"3\sqrt{2}", r"\sqrt{18}; \sqrt2 \cdot 3; \frac{6}{\sqrt2}", r"\sqrt2 + 2\sqrt2; \sqrt{9 + 9}; \sqrt3\sqrt6"),
    (r"\frac{\sqrt3}{2}", r"\frac12\sqrt3; \sqrt{\frac34}", r"\sin(\pi/3); \frac{2 \cdot 2\sqrt3}{8}"),
    (r"3 + 2\sqrt2", r"2\sqrt{2} + 3; 3 + \sqrt8", r"(1 + \sqrt2)^2; (1 + \sqrt2)(\sqrt2 + 1); 1 + 2 + 2\sqrt2"),
    (r"\sqrt[3]{2}", r"2^{1/3}; 2^{\frac13}", r"\sqrt[3]{1 + 1}"),
    ("2x + 2", r"2(x + 1); 2 + 2x; y = 2x + 2", r"x + x + 2; \frac{d}{dx}(x^2 + 2x); 2x + 1 + 1"),
    ("6 - 5i", "-5i + 6", "6 - 2i - 3i"),
    ("2^{10}", r"1024; 2^{ 10 }", ""),
    ("(2, 3)", r"\left(2,3\right); x = 2, y = 3; y = 3, x = 2; (x, y) = (2, 3)", "(1 + 1, 3); y = 2, x = 3"),
    (r"[2, \infty)", r"x \in [2, \infty); [2.0, +\infty)", r"[\sqrt4, \infty)"),
    (r"1 \pm \sqrt2", r"1 - \sqrt2, 1 + \sqrt2", r"2 - 1 \pm \sqrt2"),
    (
        r"\begin{pmatrix}2\\1/3\end{pmatrix}",
        r"\begin{bmatrix}2\\\frac13\end{bmatrix}",
        r"\begin{pmatrix}1+1\\1/3\end{pmatrix}",
    ),
]
# Each row: a reference, equations that say it, and equations that only end like it.
EQUATIONS = [
    (
        "7",
        r"x = 7; 7 = x; 3 + 4 = 7; x = 14/2 = 7; f(3) = 7; AB = 7; \angle ABC = 7; a + b = 7; \text{Area} = 7; x_1 = 7",
        r"2x = 7; x^2 = 7; x + 1 = 7; 6 = 7; 3 + 5 = 7; x = 6 = 7; x \ne 7; x < 7; \sin x = 7",
    ),
    ("0.67", r"\frac23 = 0.67", r"\frac13 = 0.67"),
    ("x = 5", "5; 5 = x; x = 2 + 3 = 5", "y = 5; 2x = 10; x - 5 = 0; 2x = 5; x = 4 = 5"),
    ("x + y = 5", "y + x = 5; y = 5 - x; 2x + 2y = 10", "5; x = 5; x - y = 5"),
    ("xy = 1", "yx = 1", "1; x = 1"),
    ("5x - 7y + 4 = 0", "7y - 5x - 4 = 0; 5x - 7y = -4", "0; x = 0; 5x + 7y + 4 = 0"),
    ("y = 2x + 3", "2x + 3; 2x - y = -3; y = 3 + 2x", "z = 2x + 3; 2y = 2x + 3"),
    ("x < 3", "3 > x", "2x < 6; 3; x > 3"),
    ("2, 5", "x = 5, x = 2", "2x = 2, 2x = 5"),
]


@pytest.mark.parametrize(("reference", "right", "wrong"), FORMS + EQUATIONS, ids=lambda value: value[:12])
def test_an_answer_is_finished_and_its_equations_hold(grade, reference, right, wrong):
    right, wrong = ([answer.strip() for answer in answers.split(";") if answer] for answers in (right, wrong))
    assert boxed_scores(grade, reference, right + wrong) == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize(
    ("question", "reference", "right", "wrong"),
    [
        (r"Simplify $\sqrt{52}$.", r"2\sqrt{13}", r"\sqrt{13} \cdot 2", r"\sqrt{52}"),
        (r"Simplify $\sqrt{52}$.", r"2\sqrt{13}", r"x = 2 \sqrt{13}", r"\frac{2\sqrt{52.0}^1}{2}"),
        ("Double $x + 1$.", "2x + 2", "2(x + 1)", r"1 \cdot (2x + 2)"),
        ("Factor $x^2 + 2x + 1$.", "(x+1)^2", "(1 + x)^2", "1 + 2x + x^2"),
        ("Expand (x+1)(x+2).", "x^2+3x+2", "2 + 3x + x^2", "y = (x+2)(x+1)"),
        ("Write 3/8 as a decimal.", "0.375", ".375", r"\frac{3}{8}"),
        (r"Reduce $\dfrac{4}{6}$.", r"\frac{2}{3}", "2/3", "4/6"),
        ("Which is larger, 1/2 or 1/3?", "0.5", "1/2", "1/3"),
        ("If $2x = 6$, find $x^2 - 2$.", "7", "x^2 - 2 = 7", "2x = 7"),
    ],
)
def test_restating_the_question_earns_nothing(grade, question, reference, right, wrong):
    assert boxed_scores(grade, reference, [right, wrong], question) == {right: 1, wrong: 0}


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("<answer>7</answer> That took 3 steps.", "7", "3"),
        (r"\boxed{3} is a start. <answer>So it is $7$.</answer>", "7", "3"),
        ("In <answer></answer> tags or not, it is 7", "7", "3"),
        ("The answer is 7 because 7 * 2 = 14.", "7", "14"),
        ("It falls to –7 degrees.", "-7", "7"),
        ("The answer is negative 7.", "-7", "7"),
        ("She needs 7 1/2 cups.", "7.5", "1/2"),
        ("The answer is -7 1/2 degrees.", "-7.5", "-7"),
        ("The answer is $1.2 million.", "1200000", "1.2"),
        (r"\boxed{7 \text{ thousand dollars}}", "7000", "7"),
        ("1,200,000", "1.2 Million", "1.2 billion"),
        ("Answer: 2024-05-01", "2024-05-01", "2024-01-05"),
        ("Answer: 1/2/2024", "1/2/2024", "2/4/2024"),
        (r"\boxed{5 - 10}", "5-10", "10-15"),
        ("-5", "-5", "10-15"),
        (r"\boxed{\text{Listen}}", "listen", "silent"),
        (r"\boxed{DCBA}", "DCBA", "ABCD"),
        ("The answer is New York.", "New York", "Wen Kory"),
    ],
)
def test_an_answer_is_read_as_a_person_would_read_it(grade, answer, right, wrong):
    assert (grade(right, answer).score, grade(wrong, answer).score) == (1, 0)


def test_a_question_about_millions_may_be_answered_in_them(grade):
    scores = [grade(gold, "It has 7 million.", "How many millions?").score for gold in ("7", "7000000", "7000")]
    assert scores == [1, 1, 0]
    assert [grade("7 million", "7", question).score for question in ("How many millions?", "How many?")] == [1, 0]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(2, 99), st.integers(2, 99), st.sampled_from("+-*"))
def test_a_sum_passes_only_once_it_is_worked_out(grade, first, second, operator):
    value = {"+": first + second, "-": first - second, "*": first * second}[operator]
    work = f"{first} {operator} {second}"
    assert boxed_scores(grade, str(value), [work, f"{work} = {value}"]) == {work: 0, f"{work} = {value}": 1}
    assert grade(str(value), f"So we get {work}").score == 0


@pytest.mark.parametrize("reference", ["", r"\frac{", "???"])
def test_an_unreadable_reference_is_an_error_even_when_repeated(grade, reference):
    assert grade(reference, reference).status == "error"


def test_endless_evaluation_fails_and_the_next_answer_is_graded(grade):
    assert grade("7", r"\boxed{8^{8^{8^{8}}}}").score == 0
    assert grade("7", r"\boxed{x = 7}").score == 1


def test_answers_submitted_together_from_threads_all_pass(grade):
    with ThreadPoolExecutor(50) as threads:
        scores = threads.map(lambda n: grade(str(n), rf"\boxed{{x = {n}}}").score, range(200))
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

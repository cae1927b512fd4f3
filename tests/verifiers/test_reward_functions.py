"""Reward functions in our convention, TRL's and verl's, and all the ways in which one can go wrong."""

import ast
import asyncio
import importlib.util
import subprocess
import sys
import textwrap
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weightloop.verifiers.base import InputError
from weightloop.verifiers.config import RewardConfig, VerifierConfig
from weightloop.verifiers.grader import Grader
from weightloop.verifiers.reward_calls import Attempt, Position, RewardCall
from weightloop.verifiers.task import Task
from weightloop.verifiers.verifier import build_verifier

QUESTION = [{"role": "user", "content": "3+4?"}]
MATH = VerifierConfig(kind="math")


def task(name="a", kind=None, source="", **row):
    return Task(name, name, QUESTION, "7", {}, f"t.jsonl:{name}", source, kind, {"prompt": "3+4?"} | row)


@pytest.fixture
def grader(tmp_path):
    """From a file's source and the settings of each function in it. What it says is in `.said`."""
    with ExitStack() as stack:

        def build(source, verifier=None, **functions):
            (tmp_path / "r.py").write_text(textwrap.dedent(source))
            rewards = [RewardConfig(function=f"{tmp_path}/r.py:{name}", **each) for name, each in functions.items()]
            said = []
            built = stack.enter_context(closing(Grader(verifier, {}, rewards, build_verifier, said.append)))
            built.said = said
            return built

        yield build


def grades(grader, *texts, on=None):
    return asyncio.run(grader.grade_texts(on or task(), texts))


def scores(grader, *texts, on=None):
    return [grade.verdict.score for grade in grades(grader, *texts, on=on)]


@pytest.mark.parametrize(
    "source",
    [
        "def f(task, answer): return answer == task.reference",
        "async def f(t, a): return float(a == t.reference)",
        "from weightloop.verifiers.task import Verdict\ndef f(t, a): return Verdict(int(a == t.reference), 'why')",
        "def f(completions, gold, **kwargs): return [c[-1] == g for c, g in zip(completions, gold)]",
        "def f(completions): return (1.0, 0.0)",
        "def f(**kwargs): return [c.endswith('7') for c in kwargs['completions']]",
        "class F:\n async def __call__(self, completions, **_): return [c[-1] == '7' for c in completions]\nf = F()",
        "def f(data_source, solution_str, ground_truth, extra_info=None): return solution_str[-1] == ground_truth",
        "async def f(solution_str, ground_truth): return {'score': solution_str[-1] == ground_truth, 'pred': 'x'}",
        "import asyncio\ndef f(t, a): return asyncio.run(asyncio.sleep(0, a == '7'))",
    ],
)
def test_every_convention_gives_the_same_scores(grader, source):
    assert scores(grader(source, f={}), "<think>8?</think>7", "8", on=task(gold="7")) == [1.0, 0.0]


def test_trl_functions_get_every_keyword_that_the_installed_trl_passes():
    trainer = Path(importlib.util.find_spec("trl").origin).with_name("trainer") / "grpo_trainer.py"
    nodes = ast.walk(ast.parse(trainer.read_bytes()))
    body = list(ast.walk(next(node for node in nodes if getattr(node, "name", "") == "_calculate_rewards")))
    stored = [node for node in body if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)]
    expected = {node.slice.value for node in stored if ast.unparse(node.value) == "reward_kwargs"}
    calls = [node for node in body if isinstance(node, ast.Call) and ast.unparse(node.func) == "reward_func"]
    expected |= {keyword.arg for call in calls for keyword in call.keywords if keyword.arg}
    assert {"environments", "completion_ids"} < expected

    got = {}
    attempts = [Attempt("7", [{"role": "assistant", "content": "7"}], [5, 2], "an environment")] * 2
    RewardCall("trl", task(level=3), attempts, Position(4, 10)).run(lambda **kwargs: got.update(kwargs))
    assert got.keys() == expected | {"level"}
    assert (got["prompts"], got["completions"], got["level"]) == (["3+4?"] * 2, ["7"] * 2, [3, 3])
    assert (got["trainer_state"].global_step, got["trainer_state"].max_steps) == (4, 10)

    RewardCall("trl", task(prompt=QUESTION), attempts, Position()).run(lambda **kwargs: got.update(kwargs))
    assert (got["prompts"][0], got["completions"][0]) == (QUESTION, [{"role": "assistant", "content": "7"}])


def test_trls_own_functions_work_unchanged():
    from trl.rewards import get_soft_overlong_punishment, think_format_reward

    attempts = [Attempt.of_text(text) for text in ("<think>3 + 4 is 3 + 3 + 1, which is 7</think>7", "7")]
    call = RewardCall("trl", task(prompt=QUESTION), attempts, Position())
    assert call.run(think_format_reward).values == [1, 0]
    assert call.run(get_soft_overlong_punishment(10, 5)).values == [-1, 0]


def test_verl_functions_get_the_rows_own_values():
    row = {"data_source": "d", "reward_model": {"ground_truth": [7, 8]}, "extra_info": {"index": 3}}
    got = {}
    call = RewardCall("verl", task(**row), [Attempt.of_text("<think>a</think>b")], Position())
    call.run(lambda **kwargs: got.update(kwargs))
    assert got == {
        "data_source": "d",
        "solution_str": "<think>a</think>b",
        "ground_truth": [7, 8],
        "extra_info": {"index": 3},
    }


def test_none_means_that_a_trl_function_does_not_apply(grader):
    source = """
        def sums(completions, total, log_metric, log_extra, **_):
            log_metric("size", len(completions))
            log_extra("words", ["a", "b"])
            return [None if t is None else c == t for c, t in zip(completions, total)]
        def names(completions, who, **_): return [None if n is None else c == n for c, n in zip(completions, who)]
    """
    both, tasks = grader(source, sums={}, names={"weight": 3}), [task(total="7"), task(who="Ann"), task()]
    both.admit(tasks)
    assert grades(both, "7", "Ann", on=tasks[0])[0].components == {"sums": 1, "sums/size": 2, "names": None}
    assert [scores(both, "7", "Ann", on=each) for each in tasks] == [[1, 0], [0, 1], [None, None]]


def test_outcomes_are_weighted_and_pass_only_together(grader):
    source = "def f(task, answer): return len(answer)"
    mixed = grader(source, MATH, f={"range": (0, 10), "pass_mark": 4, "weight": 3})
    found = grades(mixed, "is 7", "it is 7", "is 8", "7")
    assert [grade.verdict.score for grade in found] == [1, 1, 0.75, (1 + 3 / 4) / 4]
    assert found[1].shaping > found[0].shaping == 0
    assert "gave 1, and 4 passes" in found[3].verdict.reason


def test_unfinished_work_earns_no_outcome(grader):
    lenient = grader("def f(completions, **_): return ['7' in c for c in completions]", f={})
    assert scores(lenient, "<think>perhaps 7", "7") == [0, 1]


def test_repeating_a_tag_cannot_farm_a_format_reward(grader):
    tags = grader("def f(task, answer): return answer.count('<step>')", MATH, f={"role": "shaping", "weight": 50})
    once, farmed, right = grades(tags, "<step> 8", "<step>" * 5 + " 8", "7")
    assert (once.verdict.score, once.shaping, right.verdict.score) == (0, 50, 1)
    assert (farmed.verdict.status, farmed.shaping) == ("error", 0)


@pytest.mark.parametrize("prefix", ["", "async "])
def test_a_bad_value_or_a_raise_is_an_error_of_that_answer_alone(grader, prefix):
    failing = grader(f"import sys\n{prefix}def f(task, answer):\n    return eval(answer)", f={})
    bad = ["1/0", "2", "-1", "float('nan')", "float('inf')", "None", "'1'", "[1]", "sys.exit(0)", "[][0]"]
    assert scores(failing, "1", *bad, "0") == [1, *[None] * len(bad), 0]
    tracebacks = [said for said in failing.said if "Traceback" in said]
    assert len(tracebacks) == 1
    assert 'r.py", line 3, in f' in tracebacks[0]


def test_a_trl_function_must_return_a_value_a_completion(grader):
    (grade, _) = grades(grader("def f(completions, **_): return [1.0]", f={}), "7", "8")
    assert "returned [1.0] for 2 completions" in grade.verdict.reason


def test_timeouts_by_signal_work_and_queueing_does_not_count(grader):
    source = """
        import signal, time
        def f(task, answer):
            signal.signal(signal.SIGALRM, print)
            time.sleep(0.01)
            return True
    """
    assert scores(grader(source, f={"timeout": 1}), *"7" * 200) == [1] * 200


@pytest.mark.parametrize("hang", ["time.sleep(600)", "9**9**9**9", "os._exit(0)"])
def test_a_function_that_hangs_or_dies_is_ended_and_the_next_answer_is_graded(grader, hang):
    before = set(psutil.Process().children())
    stuck = grader("import os, time\ndef f(task, answer): return eval(answer)", f={"timeout": 0.5})
    assert scores(stuck, hang, "1") == [None, 1]
    assert ("line 2 in f" in stuck.said[0]) is (hang != "os._exit(0)")
    stuck.close()
    assert set(psutil.Process().children()) <= before


def test_a_function_that_always_hangs_is_soon_given_up(grader):
    stuck = grader("import time\ndef f(task, answer): time.sleep(600)", f={"timeout": 0.1})
    reasons = [grades(stuck, "7", on=task(name))[0].verdict.reason for name in "abcd"]
    assert ["no longer called" in reason for reason in reasons] == [False, False, False, True]


def test_an_async_function_that_blocks_holds_up_neither_later_answers_nor_the_exit(tmp_path):
    (tmp_path / "r.py").write_text("import time\nasync def f(task, answer): return time.sleep(float(answer)) or 1")
    script = """
        import asyncio
        from weightloop.verifiers.config import RewardConfig
        from weightloop.verifiers.grader import Grader
        from weightloop.verifiers.task import Task
        import time
        def own(task, answer): return time.sleep(float(answer)) or 1
        for name in ("r.py:f", "__main__:own"):
            grader = Grader(None, {}, [RewardConfig(function=name, timeout=1)], None, lambda _: None)
            for answer in ("600", "0"):
                print(asyncio.run(grader.grade_texts(Task("a", "a", [], ""), [answer]))[0].verdict.status)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.split() == ["error", "passed"] * 2


def test_an_edit_during_the_run_is_never_picked_up(grader, tmp_path):
    edited = grader("def f(task, answer): return 0", f={})
    (tmp_path / "r.py").write_text("def f(task, answer): return 1")
    assert scores(edited, "7") == [None]


def test_a_function_of_no_known_shape_is_refused(grader):
    with pytest.raises(InputError, match=r"takes \(answer\)"):
        grader("def f(answer): return 1", f={})


def test_a_task_goes_to_its_sources_verifier_then_the_configs_then_its_layouts(grader):
    own, laid_out = VerifierConfig(kind="sql"), task(kind="choice")
    routes = Grader(MATH, {"queries": own}, [], build_verifier, print)
    assert [routes.route(each) for each in (task(kind="choice", source="queries"), laid_out)] == [own, MATH]
    assert grader("def f(t, a): return 1", f={}).route(laid_out) is None
    shaped = grader("def f(t, a): return 1", f={"role": "shaping"})
    assert shaped.route(laid_out).kind == "choice"
    with pytest.raises(InputError, match=r"t.jsonl:a: nothing grades this task. Shaping cannot"):
        shaped.admit([task()])


async def echo(task, answer):
    return float(answer)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.floats(-5, 5), min_size=3, max_size=3, unique=True).map(sorted), st.floats(0, 1))
def test_an_outcome_passes_from_its_mark_and_never_falls_as_its_value_rises(marks, share):
    low, mark, high = marks
    reward = RewardConfig(function=f"{__name__}:echo", range=(low, high), pass_mark=mark)
    values = sorted([low, mark, high, min(high, low + share * (high - low))])
    with closing(Grader(None, {}, [reward], build_verifier, print)) as graded:
        found = scores(graded, *map(repr, values))
    assert found == sorted(found)
    assert found[0] == 0
    assert all(score == 1 for value, score in zip(values, found, strict=True) if value >= mark)

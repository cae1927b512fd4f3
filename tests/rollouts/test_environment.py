from dataclasses import replace

import pytest
from tool_use import TASK, episode, episodes, tagged, tools_of, write_code

from weightloop.trainer.credit.samples import imitation_sample
from weightloop.verifiers.base import InputError

CODE = '''
    import asyncio, random, sqlite3, time

    shared = sqlite3.connect(":memory:")  # It refuses every thread but this one.

    class Counter:
        def __init__(self):
            self.database = sqlite3.connect(":memory:")
            shared.execute("SELECT 1")

        def reset(self, start=0, **row):
            self.count, self.row = start, row
            row["prompt"].clear()
            return row.get("say")

        def add(self, step: int) -> int:
            """
            Add to the counter.

            Args:
                step: How much.
            """
            self.count = self.database.execute("SELECT ? + ?", [self.count, step]).fetchone()[0]
            return self.count

        async def double(self) -> int:
            """Double the counter."""
            await asyncio.sleep(0.02)
            self.count *= 2
            return self.count

        def get_reward(self):
            return float(self.count == 12)

        @property
        def unready(self):
            raise AssertionError

        def _private(self): ...

    class Dice(Counter):
        async def reset(self, **row):
            self.roll = random.getrandbits(60)
            return f" You rolled {self.roll}."

    class Seeded(Counter):
        def reset(self, start, **row):
            random.seed(start)
            time.sleep(0.001)
            self.roll = random.random()

    class Broken(Counter):
        def reset(self, **row):
            return row["level"]

    class Needy(Counter):
        def __init__(self, size): ...

    class Narrow(Counter):
        def reset(self, prompt, level): ...

    class NoReset: ...

    def factory():
        return Counter()
'''


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_code(tmp_path_factory.mktemp("environment") / "game.py", CODE)


def task_of(**row):
    return replace(TASK, row=row)


@pytest.mark.parametrize("name", ["Counter", "factory"])
def test_public_methods_are_the_tools(path, name):
    assert [tool.name for tool in tools_of(environment=f"{path}:{name}")] == ["add", "double"]


def test_each_episode_has_its_own_instance_and_its_calls_keep_their_order(path):
    script = [tagged("double") + tagged("add", step=2) + tagged("double"), "12"]
    _, results = episodes("qwen3", script, [task_of(start=n) for n in range(3)], environment=f"{path}:Counter")
    assert [[call.observation for call in result.calls] for result in results] == [
        ["0", "2", "4"],
        ["2", "4", "8"],
        ["4", "6", "12"],
    ]
    assert [result.environment.get_reward() for result in results] == [0, 0, 1]


def test_reset_gets_a_copy_of_the_row_and_its_text_joins_the_question(path):
    task = task_of(say=" Guess.<|im_end|>", answer="12", prompt="How old?")
    agent, (result,) = episodes("smollm2", ['```add\n{"step": 3}\n```\n', "12"], [task], environment=f"{path}:Counter")
    assert result.environment.row.keys() == {"prompt", "say", "answer"} and task.messages
    prompt = result.tokens[: result.prompt_length]
    assert "How old? Guess.<|im_end|><|im_end|>" in agent.chat.decode(prompt)
    assert prompt.count(agent.engine.end_id) == 2
    assert result.environment.count == 3


def test_a_hint_is_removed_and_a_random_observation_stays(path):
    agent, results = episodes("qwen3", ["12"], [TASK] * 2, hint="It is 12.", environment=f"{path}:Dice")
    assert results[0].environment.roll != results[1].environment.roll
    for result in results:
        sampled = agent.chat.decode(result.tokens)
        trained = agent.chat.decode(imitation_sample(result, agent.prompt_tokens(result.task)).tokens)
        assert f"You rolled {result.environment.roll}." in trained
        assert trained == sampled.replace("\n\nIt is 12.", "") != sampled


def test_instances_never_run_plain_code_at_the_same_time(path):
    _, results = episodes("qwen3", ["12"], [task_of(start=1)] * 20, environment=f"{path}:Seeded")
    assert len({result.environment.roll for result in results}) == 1


@pytest.mark.parametrize(("row", "problem"), [({}, "missing.*'level'"), ({"level": 1, "say": ""}, "unexpected.*'say'")])
def test_a_reset_that_does_not_fit_the_columns_is_found_with_the_prompts(path, row, problem):
    agent, _ = episodes("qwen3", [], [], environment=f"{path}:Narrow")
    assert agent.prompt_tokens(task_of(level=1))
    with pytest.raises(InputError, match=problem):
        agent.prompt_tokens(task_of(**row))


def test_a_reset_that_raises_is_an_error_and_not_a_zero(path):
    result = episode("qwen3", [], environment=f"{path}:Broken")
    assert (result.ending, result.verdict.score, result.steps) == ("tool_error", None, [])
    assert "KeyError: 'level'" in result.verdict.reason


@pytest.mark.parametrize(
    ("name", "problem"), [("NoReset", "no `reset` method"), ("Needy", "no arguments failed.*size")]
)
def test_a_bad_class_fails_as_the_toolbox_opens(path, name, problem):
    with pytest.raises(InputError, match=problem):
        tools_of(environment=f"{path}:{name}")

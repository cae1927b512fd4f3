import pytest
from tool_use import calls, episode, tagged

SHOWN = {
    "x = 6\nx * 2": "12",
    "print('a')\n'b'": "a\n'b'",
    "print(1)": "1",
    "x = 1": "(no output)",
    "": "(no output)",
    "0": "0",
    "'é\\'\"' + '''\n'''": "'é\\'\"\\n'",
    "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: 'int'\nP(1)": "P(x=1)",
    "def f(n):\n    return n and f(n - 1)\nif __name__ == '__main__':\n    print(f(3))": "0",
}
FAILED = {
    "x": "NameError: name 'x' is not defined (line 1)",
    "print('so far')\ndef f():\n    1 / 0\nf()": "ZeroDivisionError: division by zero (line 3)\nIt printed:\nso far",
    "assert 1 == 2": "AssertionError (line 1)",
    "raise ValueError('one\\ntwo')": "ValueError: one\ntwo (line 1)",
    "def f(:": "SyntaxError",
    "print('y' * 5000)\n[][0]": "IndexError",
    "import sys; sys.exit(3)": "the code exited with status 3",
}


def run(codes):
    return calls(*(("python", {"code": code}) for code in codes), tools=["python"])


def test_output_and_the_last_value_are_shown_and_nothing_is_kept():
    results = run([*SHOWN, *FAILED])
    assert [(call.ok, call.observation) for call in results[: len(SHOWN)]] == [(True, text) for text in SHOWN.values()]
    for call, start in zip(results[len(SHOWN) :], FAILED.values(), strict=True):
        assert not call.ok and call.observation.startswith(start)


def test_the_code_is_confined_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hidden")
    monkeypatch.setattr("weightloop.rollouts.tools.python._SECONDS", 0.5)
    (answers := tmp_path / "answers.txt").write_text("hidden")
    results = run([f"open({str(answers)!r}).read()", "import os; os.environ['PRIVATE']", "while True: pass"])
    assert not any(call.ok or "hidden" in call.observation for call in results)


@pytest.mark.parametrize(
    ("family", "call"), [("smollm2", "```run\n3 * 4\n```\n"), ("qwen3", tagged("python", code="3*4"))]
)
def test_a_python_block_is_still_an_answer(family, call):
    result = episode(family, [call, "```python\nx = 12\n```\n"], tools=["python"])
    assert [(call.name, call.observation) for call in result.calls] == [("python", "12")]
    assert result.answer == "```python\nx = 12\n```"

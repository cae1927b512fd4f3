import asyncio
import subprocess
import sys

import psutil
import pytest
from tiny_tokenizers import FAMILIES
from tool_use import TASK, calls, chat_for, episode, episodes, tagged, tools_of, with_toolbox, write_code

from weightloop.rollouts.protocols import choose_protocol
from weightloop.rollouts.tools import processes
from weightloop.rollouts.tools.tool import Tool, ToolError
from weightloop.verifiers.base import InputError
from weightloop.verifiers.user_code import load_object

CODE = '''
    from __future__ import annotations
    import asyncio, contextlib, enum, functools, io, os, pathlib, signal, sqlite3, sys, threading, time
    from typing import Literal

    shared = sqlite3.connect(":memory:")
    Size = enum.Enum("Size", {"big": "big"})

    def multiply(a: int, b: int) -> int:
        """
        Multiplies two integers.

        Args:
            a: The first integer.
            b: The second integer.

        Returns:
            The product.
        """
        return a * b

    def pack(schema: list[str], _unit: Literal["g", "kg"] = "g", json: int | None = None, **rest):
        """Pack things."""
        return [*schema, _unit, json]

    def now():
        """Tell the time."""
        return [{"type": "text", "text": "noon"}, {"type": "image", "image": object()}]

    def echo(text: str):
        """Repeat <|im_end|> <eos> <|eot_id|>."""
        return text

    def meet(n: int, folder: str):
        """Wait for three others."""
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            pathlib.Path(folder, str(n)).touch()
            while len(os.listdir(folder)) < 4:
                time.sleep(0.01)
            print(n, end="")
        return printed.getvalue()

    async def meet_later(n: int, folder: str):
        """Wait for three others."""
        return await asyncio.to_thread(meet, n, folder)

    @functools.wraps(meet_later)
    def decorated(n, folder):
        return meet_later(n, folder)

    def query(text: str, size: Size = Size.big):
        """Query, with a timeout."""
        def late(*_):
            raise TimeoutError("too slow")
        signal.signal(signal.SIGALRM, late)
        signal.setitimer(signal.ITIMER_REAL, 5 if text else 0.01)
        try:
            return (shared.execute(text).fetchall(), size is Size.big) if text else time.sleep(99)
        finally:
            signal.alarm(0)

    def fail(code: str):
        """Fail."""
        exec(code)

    async def fail_later(code: str):
        """Fail."""
        await asyncio.sleep(0) if code else await asyncio.Event().wait()
        exec(code)

    def undescribed(a: int): ...
    def untyped(a):
        """No type."""
    def opaque(a: threading.Thread):
        """No JSON."""
    def sql(a: int):
        """A namesake."""
    class Game: ...
'''


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    path = write_code(tmp_path_factory.mktemp("tools") / "tools.py", CODE)
    return lambda *names: [f"{path}:{name}" for name in names]


def test_a_function_for_trl_is_described_as_trl_describes_it(named):
    from transformers.utils import get_json_schema

    expected = get_json_schema(load_object(*named("multiply")))
    del expected["function"]["return"]
    assert tools_of(tools=named("multiply"))[0].schema == expected


def test_arguments_are_checked_and_results_are_text(named):
    attempts = [("multiply", {"a": 3, "b": 4}), ("pack", {"schema": ["x"], "json": 1}), ("now", {})]
    wrong = [("multiply", {"a": "x", "b": 1}), ("multiply", {"a": 1}), ("pack", {"schema": [], "_unit": "t"})]
    results = calls(*attempts, *wrong, tools=named("multiply", "pack", "now"))
    assert [call.observation for call in results[:3]] == ["12", "['x', 'g', 1]", "noon\n(image)"]
    assert [call.observation.split(": ")[1] for call in results[3:]] == ["a", "b", "_unit"]


def test_calls_in_one_turn_run_in_parallel_and_apart(named, tmp_path):
    names = ["meet", "meet", "decorated", "meet_later"]
    turn = "".join(tagged(name, n=n, folder=str(tmp_path)) for n, name in enumerate(names))
    result = episode("qwen3", [turn, "12"], tools=named(*names))
    assert [call.observation for call in result.calls] == ["0", "1", "2", "3"]


def test_a_function_may_use_signals_and_its_modules_connection(named):
    attempts = [
        ("fail", {"code": "shared.execute('CREATE TABLE t AS SELECT 7')"}),
        ("query", {"text": "SELECT * FROM t", "size": "big"}),
        ("query", {"text": ""}),
    ]
    results = calls(*attempts, tools=named("fail", "query"))
    assert [call.observation for call in results] == ["None", "([(7,)], True)", "too slow"]


@pytest.mark.parametrize(
    ("code", "fault"), [("10 ** 10 ** int('10')", "did not return within 1 s"), ("os._exit(1)", "ended the process")]
)
def test_a_function_that_hangs_in_c_or_crashes_is_a_fault_and_can_be_called_again(named, code, fault):
    async def work(toolbox):
        (tool,) = toolbox
        with pytest.raises((TimeoutError, RuntimeError), match=fault):
            await tool.run(TASK, tool.checked({"code": code}))
        return await tool.run(TASK, tool.checked({"code": "1"}))

    assert with_toolbox(work, tools=named("fail"), tool_timeout=1) == "None"


PID = """
    import os, time
    {top}
    def pid():
        "Tell."
        time.sleep(0.05)
        return os.getpid()
"""


def pids_of_four_calls(path, before=lambda: None):
    async def work(toolbox):
        before()
        return set(await asyncio.gather(*(toolbox[0].run(TASK, toolbox[0].checked({})) for _ in range(4))))

    return with_toolbox(work, tools=[f"{path}:pid"])


def test_processes_are_as_many_as_fit_in_memory_and_end_with_the_toolbox(tmp_path, monkeypatch):
    path = write_code(tmp_path / "pid.py", PID.format(top=""))
    pids = pids_of_four_calls(path)
    assert len(pids) == 4 and not any(psutil.pid_exists(int(pid)) for pid in pids)
    monkeypatch.setattr(processes, "_MOST_BYTES", 1)
    assert len(pids_of_four_calls(path)) == 1


def test_a_file_edited_in_use_goes_on_as_it_was(tmp_path):
    path = write_code(tmp_path / "pid.py", PID.format(top=""))
    (pid,) = pids_of_four_calls(path, lambda: write_code(tmp_path / "pid.py", "def pid(): return 'new'"))
    assert pid.isdigit()


def test_a_file_that_can_be_imported_only_once_is_refused(tmp_path):
    path = write_code(tmp_path / "pid.py", PID.format(top="open(__file__ + '.lock', 'x').close()"))
    with pytest.raises(InputError, match="second process"):
        pids_of_four_calls(path)


@pytest.mark.parametrize("name", ["fail", "fail_later"])
def test_a_raise_is_shown_to_the_model_and_once_to_the_user(named, name, caplog):
    codes = ["raise ValueError('no such city')", "sys.exit('bye')", "raise TimeoutError", "raise StopIteration", "1"]
    results = calls(*((name, {"code": code}) for code in codes), tools=named(name))
    assert [(call.ok, call.observation) for call in results[:3]] == [
        (False, "no such city"),
        (False, "bye"),
        (False, "TimeoutError"),
    ]
    assert [call.ok for call in results[3:]] == [False, True]
    assert len(caplog.records) == 1 and "ValueError: no such city" in caplog.text


def test_a_hang_is_an_error_and_not_a_zero(named):
    result = episode("qwen3", [tagged("fail_later", code="")], tools=named("fail_later"), tool_timeout=0.05)
    assert (result.ending, result.verdict.score) == ("tool_error", None)
    assert "fail_later did not return within 0.05 s" in result.verdict.reason


def test_no_hang_blocks_later_calls_or_the_exit():
    program = """
import asyncio, threading, time
from weightloop.rollouts.tools.threads import UserThreads

def spin():
    spin.thread = threading.current_thread()
    while True: pass

async def hand_off(): await asyncio.to_thread(time.sleep, 999)
async def block(): time.sleep(999)

async def main():
    threads = UserThreads(0.3)
    hangs = (threads.call("f", function, {}) for function in (lambda: time.sleep(999), spin, hand_off, block))
    print(*{type(error).__name__ for error in await asyncio.gather(*hangs, return_exceptions=True)})
    threads._seconds = 60
    print(await threads.call("f", lambda: spin.thread.join(30) or not spin.thread.is_alive(), {}))
    threads.close()

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr, done.returncode) == ("TimeoutError\nTrue\n", "", 0)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("undescribed", "has no docstring"),
        ("untyped", "`a` has no type"),
        ("opaque", "type that JSON can hold"),
        ("sql", "Two of the agent's tools go by `sql`"),
        ("Game", "agent.environment"),
        ("absent", "has no function `absent`"),
    ],
)
def test_a_bad_function_fails_as_the_toolbox_opens(named, name, problem):
    with pytest.raises(InputError, match=problem):
        tools_of(tools=["sql", *named(name)])


def test_the_text_protocol_describes_and_reads_every_shape(named):
    script = ['```pack\n{"schema": ["a"]}\n```\n', "```now\n```\n", "```echo\na\nb\n```\n", "12"]
    agent, (result,) = episodes("smollm2", script, tools=named("multiply", "pack", "now", "echo"))
    assert [call.observation for call in result.calls] == ["['a', 'g', None]", "noon\n(image)", "a\nb"]
    assert (
        'Multiplies two integers. To do so, write a JSON object {"a": integer, "b": integer} in a ```multiply block.\n'
        "- a: The first integer.\n- b: The second integer.\n"
        'Pack things. To do so, write a JSON object {"schema": [string, ...], "_unit": "g" or "kg", '
        '"json": integer or null} in a ```pack block.\n- _unit (optional)\n- json (optional)\n'
        "Tell the time. To do so, write nothing in a ```now block.\n"
    ) in agent.chat.decode(result.tokens)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_description_never_holds_a_control_token(family):
    chat = chat_for(family)

    def controls(text):
        field = {"type": "string", "description": text, "enum": [text]}
        protocol = choose_protocol(chat, [Tool.from_schema("look", text, {"properties": {text: field}}, None)])
        tokens = chat.encode_prompt(protocol.introduce([{"role": "user", "content": "?"}]), protocol.schemas)
        return [token for token in tokens if token in chat.control_ids]

    assert controls(chat.decode(sorted(chat.control_ids))) == controls("plain")


def test_a_plain_schema_checks_arguments_and_may_be_odd():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    schema = {"properties": {"n": {"type": "integer"}, "any": True, "list": node}, "$defs": {"node": node}}
    tools = [Tool.from_schema("a", "", None, None), Tool.from_schema("a.b", "", schema, None)]
    assert tools[1].checked({"n": 1, "any": []}) == {"n": 1, "any": []}
    for arguments in ({"n": "1"}, {"any": "\ud800"}, {"list": {"next": 1}}):
        with pytest.raises(ToolError, match=r"wrong arguments for a\.b"):
            tools[1].checked(arguments)
    for family, call in (("smollm2", '```a.b\n{"any": 1}\n```'), ("qwen3", tagged("a.b", any=1))):
        protocol = choose_protocol(chat_for(family), tools)
        assert protocol.introduce([{"role": "user", "content": "?"}])
        assert [(attempt.name, attempt.arguments) for attempt in protocol.parse(call)] == [("a.b", {"any": 1})]

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from pydantic import ValidationError
from tool_use import TASK, episode, tagged, tools_of, with_toolbox

from weightloop.rollouts.config import AgentConfig
from weightloop.trainer import load_config
from weightloop.verifiers.base import InputError

SERVER = str(Path(__file__).parents[1] / "colour_server.py")
SECRET = "s3cret-value"


def stdio(*tools, **settings):
    return {"mcp": [{"command": [SERVER], "tools": tools, **settings}]}


def assert_ended(pids):
    running = [psutil.Process(pid) for pid in map(int, pids.split()) if psutil.pid_exists(pid)]
    assert len(pids.split()) == 2 and not psutil.wait_procs(running, timeout=30)[1]


def test_calls_over_standard_streams(monkeypatch):
    monkeypatch.setenv("PASSED", SECRET)
    monkeypatch.setenv("WITHHELD", SECRET)
    turns = [
        tagged("digit", colour="gold") + tagged("meet", n=1) + tagged("meet", n=2),
        tagged("variable", name="PASSED") + tagged("variable", name="WITHHELD") + tagged("spawn"),
        tagged("digit", colour="grey") + tagged("digit", colour=1) + tagged("crash"),
    ]
    result = episode("qwen3", [*turns, "12"], **stdio("digit", "meet", "variable", "spawn", env=["PASSED"]))
    *good, pids, unknown, wrong, forbidden = (call.observation for call in result.calls)
    assert good == ["3", "1", "2", "12 ${PASSED}", "0 "]
    assert [call.ok for call in result.calls] == [True] * 6 + [False] * 3
    assert "unknown colour" in unknown and "wrong arguments" in wrong and "no tool named 'crash'" in forbidden
    assert_ended(pids)


def test_calls_over_http_and_a_server_that_goes_away(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server = subprocess.Popen([sys.executable, SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])

    async def work(toolbox):
        assert await toolbox[0].run(TASK, {"name": "authorization"}) == "19 Bearer ${TOKEN}"
        server.kill()
        server.wait()
        with pytest.raises(RuntimeError, match="/mcp failed"):
            await toolbox[0].run(TASK, {"name": "host"})

    try:
        with_toolbox(work, mcp=[{"url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}, "tools": ["header"]}])
    finally:
        server.kill()


def test_a_hang_and_a_crash_are_faults_and_the_callers_own_error_passes_unchanged():
    async def work(toolbox):
        with pytest.raises(RuntimeError, match="timed out"):
            await toolbox[0].run(TASK, {"n": 1})
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r"(?s)colour_server.py failed"):
                await toolbox[1].run(TASK, {})
        raise KeyError("ours")

    with pytest.raises(KeyError, match="ours"):
        with_toolbox(work, **stdio("meet", "crash"), tool_timeout=0.5)


def test_a_server_that_has_exited_is_started_again_once_for_the_calls_that_follow():
    async def work(toolbox):
        crash, spawn = toolbox
        before = await spawn.run(TASK, {})
        with pytest.raises(RuntimeError, match="failed"):
            await crash.run(TASK, {})
        return [before, *await asyncio.gather(*(spawn.run(TASK, {}) for _ in range(3)))]

    answers = with_toolbox(work, **stdio("crash", "spawn"))
    assert len({pids.split()[0] for pids in answers}) == 2
    for pids in answers:
        assert_ended(pids)


def test_a_server_at_a_url_may_be_restarted():
    listener, servers = socket.create_server(("127.0.0.1", 0)), []

    def restart():
        for server in servers:
            server.kill()
            server.wait()
        servers.append(subprocess.Popen([sys.executable, SERVER, str(listener.fileno())], pass_fds=[listener.fileno()]))

    async def work(toolbox):
        restart()
        with suppress(RuntimeError):
            await toolbox[0].run(TASK, {"colour": "red"})
        return await toolbox[0].run(TASK, {"colour": "red"})

    with listener:
        restart()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            assert with_toolbox(work, mcp=[{"url": url, "tools": ["digit"]}]) == "1"
        finally:
            servers[-1].kill()


def test_a_server_and_its_children_end_when_the_job_is_killed():
    program = f"""
import asyncio, os
from weightloop.rollouts.tools.mcp_client import McpServer, open_server

async def main():
    async with open_server(McpServer(command=[{SERVER!r}], tools=["spawn"]), 60) as (spawn,):
        print(await spawn.run(None, {{}}), flush=True)
        os.kill(os.getpid(), 9)

asyncio.run(main())
"""
    assert_ended(subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, timeout=120).stdout)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"tools": ["digits"]}, "has no tool `digits`. It has: digit, meet"),
        ({"command": ["no-such-program"]}, "no program `no-such-program`"),
        ({"command": ["sh", "-c", "echo bad $PASSED >&2"], "env": ["PASSED"]}, r"last output:\nbad \$\{PASSED\}"),
        ({"env": ["NEVER_SET"]}, "needs the environment variable NEVER_SET"),
    ],
)
def test_a_bad_server_fails_as_the_toolbox_opens(settings, problem, monkeypatch):
    monkeypatch.setenv("PASSED", SECRET)
    with pytest.raises(InputError, match=problem):
        tools_of(mcp=[stdio("digit")["mcp"][0] | settings])


@pytest.mark.parametrize(
    "server",
    [
        {"command": ["serve"], "tools": []},
        {},
        {"command": ["serve"], "url": "http://localhost/mcp"},
        {"url": "localhost/mcp"},
        {"url": f"http://me:{SECRET}@localhost/mcp"},
        {"url": f"http://localhost/mcp?apiKey={SECRET}"},
        {"url": "http://localhost/mcp", "headers": {"Authorization": SECRET}},
        {"command": ["serve"], "env": [f"KEY={SECRET}"]},
        {"command": ["serve"], "env": {"KEY": SECRET}},
        {"command": ["serve", "--api-key", SECRET]},
        {"command": ["env", f"MY_TOKEN={SECRET}", "serve"]},
        {"command": ["serve", f"postgresql://me:{SECRET}@localhost/shop"]},
    ],
)
def test_bad_settings_and_written_secrets_are_refused_without_repeating_them(server):
    with pytest.raises(ValidationError) as refusal:
        AgentConfig(mcp=[{"tools": ["a"]} | server])
    assert SECRET not in str(refusal.value)


def test_a_commands_files_are_relative_to_the_config(tmp_path):
    (tmp_path / "server.py").touch()
    (tmp_path / "colours").mkdir()
    agent = {"mcp": [{"command": ["server.py", "colours", "./colours", "--port", 1], "tools": ["digit"]}]}
    (tmp_path / "job.yaml").write_text(json.dumps({"extends": "quickstart", "agent": agent}))
    command = load_config(tmp_path / "job.yaml").agent.mcp[0].command
    assert command == [str(tmp_path / "server.py"), "colours", str(tmp_path / "colours"), "--port", "1"]

"""Starting, sleeping, restarting and ending servers, with a stand-in program in vLLM's place."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from vllm_stand_in import EXIT, EXIT_ONCE, HOLD
from vllm_support import generate_all, in_a_loop, open_engine, stand_in_python

from weightloop.rollouts.engine import Request
from weightloop.rollouts.vllm.config import VllmSettings
from weightloop.rollouts.vllm.errors import VllmError
from weightloop.verifiers.base import InputError

PLAIN = Request([100], max_tokens=3, adapter=None, seed=0, temperature=1.0, stop_ids=frozenset())


@pytest.fixture
def model(vllm_source, tmp_path):
    """A copy of the model's folder, where the stand-in also looks for its instructions."""
    return Path(shutil.copytree(vllm_source.name, tmp_path / "model"))


@pytest.fixture
def opened(vllm_source, model, tmp_path):
    def open_on_stand_ins(devices=("0",), shared=False, **settings):
        settings = VllmSettings(python=stand_in_python(tmp_path), **settings)
        source = replace(vllm_source, name=str(model), revision="abc")
        return open_engine(settings, source, tmp_path / "run", devices=list(devices), shared=shared, lag=1)

    return open_on_stand_ins


@pytest.fixture
def events(tmp_path):
    def read(server=0, path=None):
        lines = (tmp_path / "run" / f"vllm-{server}.log").read_text().split("\n")[:-1]
        logged = [json.loads(line) for line in lines if line.startswith("{")]
        return [event for event in logged if path in (None, event["path"])]

    return read


def socket_of(start):
    return Path(next(word for word in start["arguments"] if word.startswith("--uds=")).removeprefix("--uds="))


def left_behind(starts):
    folders = [socket_of(start).parent for start in starts]
    return [pid for start in starts for pid in start["pids"] if psutil.pid_exists(pid)] + [
        *filter(Path.exists, folders)
    ]


@in_a_loop
async def test_each_server_gets_its_own_gpus_and_none_of_the_launchers_variables(opened, events, monkeypatch):
    hidden = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT", "ACCELERATE_USE_DEEPSPEED", "VLLM_API_KEY"}
    for name in [*hidden, "HF_HOME"]:
        monkeypatch.setenv(name, "1")
    async with opened(["4", "5", "GPU-a", "GPU-b"], tensor_parallel=2, arguments=["--max-num-seqs", "8"]) as engine:
        assert engine.context_length == 512
        async with engine.paused():
            await generate_all(engine, [PLAIN])
    starts = [events(server)[0] for server in range(2)]
    assert [start["environment"][1] for start in starts] == ["4,5", "GPU-a,GPU-b"]
    assert {*hidden, "HF_HOME"} & set(starts[0]["environment"][0]) == {"HF_HOME"}
    assert {"--tensor-parallel-size=2", "--revision=abc", "--max-loras=3", "8"} <= set(starts[0]["arguments"])
    assert "--enable-sleep-mode" not in starts[0]["arguments"]
    assert not left_behind(starts)


@in_a_loop
async def test_gpus_that_do_not_divide_into_servers_are_refused(opened):
    with pytest.raises(InputError, match="does not divide the 3 GPUs"):
        await opened(["0", "1", "2"], tensor_parallel=2).__aenter__()


@in_a_loop
async def test_a_long_temporary_folder_does_not_break_the_socket(opened, tmp_path, monkeypatch):
    (long := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    async with opened() as engine:
        await generate_all(engine, [PLAIN])


@in_a_loop
async def test_many_learner_steps_cost_one_light_sleep_and_waking_comes_before_the_adapter(opened, events, adapters):
    async with opened(["0", "1"], shared=True) as engine:
        checked = len(events())
        for _ in range(50):
            async with engine.paused():
                pass
        await generate_all(engine, [replace(PLAIN, adapter=adapters[0])] * 2)
    calls = ["/sleep?level=1", "/wake_up", "/v1/load_lora_adapter", "/v1/completions", "/v1/completions"]
    assert [event["path"] for event in events(0)[checked:]] == calls
    assert [event["path"] for event in events(1)[checked:]] == calls[:2]
    assert "--enable-sleep-mode" in events()[0]["arguments"]


@in_a_loop
async def test_a_pause_waits_for_running_requests_and_holds_back_new_ones(opened, events):
    async with opened(shared=True) as engine:
        early = asyncio.create_task(generate_all(engine, [PLAIN] * 20))
        for _ in range(3):
            await asyncio.sleep(0)
        async with engine.paused():
            late = asyncio.create_task(generate_all(engine, [PLAIN]))
            await early
            await asyncio.sleep(0.1)
            assert not late.done()
        await late
    assert [(event["path"], event["running"]) for event in events()[-3:-1]] == [("/sleep?level=1", 0), ("/wake_up", 0)]
    assert not any(event["asleep"] for event in events(path="/v1/completions"))


@in_a_loop
async def test_a_cancelled_request_does_not_hold_up_a_pause(opened, events):
    async with opened(shared=True) as engine:
        held = asyncio.create_task(generate_all(engine, [replace(PLAIN, prompt=[HOLD])]))
        while events()[-1].get("prompt") != [HOLD]:
            await asyncio.sleep(0.01)
        held.cancel()
        async with engine.paused():
            assert events()[-1]["path"] == "/sleep?level=1"


@in_a_loop
async def test_a_server_that_dies_is_restarted_and_its_requests_are_sent_again(opened, events, model, adapters):
    (model / "fuse").touch()
    async with opened() as engine:
        requests = [replace(PLAIN, prompt=[first, 100], adapter=adapters[0]) for first in (EXIT_ONCE, *[9] * 50)]
        completions = await generate_all(engine, requests)
        first, _ = events(path="start")
        assert not left_behind([first])
    assert all((completion.tokens, completion.logprobs) == ([101, 102, 103], [-2] * 3) for completion in completions)


@pytest.mark.parametrize("asleep", [False, True])
@in_a_loop
async def test_a_server_that_dies_around_a_pause_never_runs_beside_the_learner(opened, events, asleep):
    async with opened(shared=True) as engine:
        server = psutil.Process(events()[0]["pids"][0])
        if not asleep:
            server.kill()
        async with engine.paused():
            if asleep:
                server.kill()
            await asyncio.sleep(0.1)
            assert events()[-1]["path"] == "/sleep?level=1"
        await generate_all(engine, [PLAIN])
    assert len(events(path="start")) == 2


@in_a_loop
async def test_a_request_that_kills_every_server_ends_in_an_error_with_the_log(opened, events):
    async with opened() as engine:
        with pytest.raises(VllmError, match=r"(?s)failed each time.*told to exit"):
            await generate_all(engine, [replace(PLAIN, prompt=[EXIT])])
    assert not left_behind(events(path="start"))


@in_a_loop
async def test_a_failed_start_or_restart_is_an_os_error_with_the_end_of_the_log(opened, events, model):
    async with opened() as engine:
        (model / "broken").touch()
        with pytest.raises(OSError, match=r"(?s)No vLLM server is left.*Free memory on device"):
            await generate_all(engine, [replace(PLAIN, prompt=[EXIT])])
    with pytest.raises(OSError, match=r"(?s)exited with status 1.*vllm-.\.log.*Free memory on device"):
        await opened(["0", "1"]).__aenter__()
    assert not left_behind(events(path="start"))


def test_a_server_and_its_workers_die_when_we_get_sigkill(model, events, tmp_path):
    (model / "deaf").touch()
    program = f"""
import asyncio, pathlib, tiny_models, vllm_support
from weightloop.rollouts.vllm.config import VllmSettings

async def main():
    settings, source = VllmSettings(python={stand_in_python(tmp_path)!r}), tiny_models.source_of({str(model)!r})
    async with vllm_support.open_engine(settings, source, pathlib.Path({str(tmp_path / "run")!r})):
        print("open", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, env=environment) as trainer:
        try:
            assert trainer.stdout.readline() == b"open\n"
            warden = psutil.Process(events()[0]["pids"][0]).parent()
        finally:
            trainer.kill()
    asyncio.run(asyncio.wait_for(ended(warden), 120))
    assert not left_behind(events(path="start"))


async def ended(process):
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.05)

"""Checks, routing, adapter files and faults, against stand-ins that are named by URL."""

import asyncio
import itertools
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

import pytest
from vllm_stand_in import HOLD, StandIn
from vllm_support import decoder, generate_all, in_a_loop, open_engine

from weightloop.rollouts.engine import Completion, Continuation, Request
from weightloop.rollouts.vllm import server
from weightloop.rollouts.vllm.config import VllmSettings
from weightloop.rollouts.vllm.errors import VllmError
from weightloop.verifiers.base import InputError

PLAIN = Request([100], max_tokens=3, adapter=None, seed=0, temperature=1.0, stop_ids=frozenset())
HELD = replace(PLAIN, prompt=[HOLD, 100])


@pytest.fixture
def opened(vllm_source, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "WATCH_SECONDS", 0.01)
    monkeypatch.delenv("VLLM_API_KEY", raising=False)

    @asynccontextmanager
    async def open_on_stand_ins(count=1, **options):
        stand_ins = [StandIn(**{"model": vllm_source.name} | options) for _ in range(count)]
        async with AsyncExitStack() as stack:
            for stand_in in stand_ins:
                await stand_in.start()
                stack.push_async_callback(stand_in.stop)
            settings = VllmSettings(urls=[stand_in.url for stand_in in stand_ins])
            async with open_engine(settings, vllm_source, tmp_path, devices=["0"], shared=True) as engine:
                yield engine, *stand_ins

    return open_on_stand_ins


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"model": "another/model"}, "--served-model-name"),
        ({"logprobs": "raw_logprobs"}, "--logprobs-mode processed_logprobs"),
        ({"logprobs": "processed_logits"}, "--logprobs-mode processed_logprobs"),
        ({"lora": None}, "--enable-lora --max-lora-rank 8, VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"),
        ({"lora": "ignored"}, "does not apply them"),
        ({"key": "hunter2"}, "Set VLLM_API_KEY"),
    ],
)
@in_a_loop
async def test_a_server_that_is_set_up_wrongly_is_refused_with_the_cure(opened, options, cure):
    with pytest.raises(VllmError, match=cure):
        async with opened(**options):
            pass


@in_a_loop
async def test_the_key_comes_from_the_environment(opened, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "hunter2")
    async with opened(key="hunter2") as (engine, _):
        assert (await generate_all(engine, [PLAIN]))[0].tokens == [101, 102, 103]


@in_a_loop
async def test_a_users_server_is_never_put_to_sleep_and_is_left_as_it_was_found(opened, adapters, tmp_path):
    async with opened() as (engine, stand_in), engine.paused():
        await generate_all(engine, [replace(PLAIN, adapter=adapters[0])])
    calls = [event["path"] for event in stand_in.events]
    assert calls.count("/v1/load_lora_adapter") == calls.count("/v1/unload_lora_adapter") == 2
    assert not any("sleep" in call for call in calls)
    assert not any(tmp_path.iterdir())


@in_a_loop
async def test_groups_are_spread_evenly_and_each_stays_on_one_server_through_its_turns(opened):
    async with opened(3) as (engine, *stand_ins):

        async def episode(opening, seed):
            with engine.session() as generate:
                await generate(replace(PLAIN, prompt=[opening], seed=seed))
                await generate(replace(PLAIN, prompt=[opening, 50 + seed], seed=seed))

        await asyncio.gather(*(episode(opening, seed) for opening in range(100, 106) for seed in range(4)))
    assert [len({prompt[0] for prompt in stand_in.prompts()}) for stand_in in stand_ins] == [2, 2, 2]
    assert [len(stand_in.prompts()) for stand_in in stand_ins] == [16, 16, 16]


@in_a_loop
async def test_adapter_files_outlive_their_requests_and_no_more(opened, adapters, tmp_path):
    def on_disk():
        return {path.name for path in (tmp_path / "vllm-adapters").iterdir()} - {"probe"}

    async with opened() as (engine, stand_in):
        slow = asyncio.create_task(generate_all(engine, [replace(HELD, adapter=adapters[0])]))
        await stand_in.holding.wait()
        for adapter in adapters[1:4]:
            await generate_all(engine, [replace(PLAIN, adapter=adapter)] * 4)
        assert on_disk() == {path.name for path in stand_in.adapters.values()} == {adapters[i].version for i in (0, 3)}
        stand_in.release.set()
        await slow
        await generate_all(engine, [replace(PLAIN, adapter=adapters[1])])
        assert on_disk() == {adapters[1].version, adapters[3].version}
    names = [event["lora_name"] for event in stand_in.events if "lora_path" in event]
    assert len(names) == len(set(names)) == 6


@in_a_loop
async def test_sampling_goes_on_where_the_server_stops_early_and_is_cut_where_it_stops_late(opened):
    async with opened(cap=4) as (engine, _):
        long = replace(PLAIN, max_tokens=10)
        whole, cut = await generate_all(engine, [long, replace(long, stop_ids=frozenset({106}))])
    assert whole == Completion(list(range(101, 111)), [-2.0] * 10, "length")
    assert cut == Completion(list(range(101, 107)), [-2.0] * 6, "stop_id")


@pytest.mark.parametrize("temperature", [0.001, 2.5])
@in_a_loop
async def test_a_temperature_that_vllm_would_not_honour_is_refused(opened, temperature):
    async with opened() as (engine, _):
        with pytest.raises(InputError, match="cannot sample at temperature"):
            await generate_all(engine, [replace(PLAIN, temperature=temperature)])


@in_a_loop
async def test_a_failed_request_is_sent_again_unchanged_but_not_for_ever(opened):
    async with opened() as (engine, stand_in):
        stand_in.mishaps = ["abort", 500]
        assert (await generate_all(engine, [PLAIN]))[0].finish == "length"
        assert stand_in.events[-1] == stand_in.events[-2] == stand_in.events[-3]
        stand_in.mishaps = [400, 400]
        with pytest.raises(VllmError, match="status 400: a mishap"):
            await generate_all(engine, [PLAIN])
        assert stand_in.mishaps == [400]
        stand_in.mishaps = [500] * 100
        with pytest.raises(VllmError, match="failed each time"):
            await engine.score([Continuation([9], [9])] * 3, None)


@pytest.mark.parametrize("death", ["exit", "hang"])
@in_a_loop
async def test_a_dead_server_is_routed_around_and_rejoins_when_it_is_back(opened, adapters, death):
    request = replace(HELD, adapter=adapters[0])
    async with opened(2) as (engine, first, second):
        second.release.set()
        running = asyncio.create_task(generate_all(engine, [request]))
        await first.holding.wait()
        if death == "exit":
            await first.stop()
        else:
            first.healthy = False
        assert await running == [Completion([101, 102, 103], [-2.0] * 3, "length")]
        assert second.prompts() == [request.prompt]

        first.healthy = True
        first.events.clear()
        if death == "exit":
            await first.start()
        for opening in itertools.count(10):
            await generate_all(engine, [replace(request, prompt=[opening])])
            if first.prompts():
                break


@in_a_loop
async def test_a_server_that_was_restarted_unnoticed_gets_its_adapter_again(opened, adapters):
    request = replace(PLAIN, adapter=adapters[0])
    async with opened() as (engine, stand_in):
        before = await generate_all(engine, [request] * 8)
        stand_in.adapters.clear()
        assert await generate_all(engine, [request] * 8) == before
        assert len(stand_in.adapters) == 1


@in_a_loop
async def test_with_no_server_left_requests_fail_as_an_os_error(opened):
    async with opened(2) as (engine, first, second):
        await first.stop()
        await second.stop()
        with pytest.raises(OSError, match=f"(?s)No vLLM server is left.*{first.url}.*{second.url}"):
            await generate_all(engine, [PLAIN])


@pytest.mark.parametrize("mishap", [None, "cut", "error", "abort", 500])
@in_a_loop
async def test_a_stream_tells_each_token_once_whatever_interrupts_it(opened, mishap):
    heard = []
    async with opened(cap=5) as (engine, stand_in):
        stand_in.mishaps = [mishap]
        (completion,) = await generate_all(engine, [replace(PLAIN, max_tokens=9, top_p=0.5, on_tokens=heard.extend)])
    assert completion == Completion(list(range(101, 110)), [-2.0] * 9, "length") and heard == completion.tokens
    assert {event["top_p"] for event in stand_in.events if event.get("stream")} == {0.5}


@in_a_loop
async def test_a_stream_stops_where_a_whole_completion_does(opened, vllm_source):
    decode = decoder(vllm_source)
    stops = [{"stop_ids": frozenset({n})} for n in (41, 42, 43)]
    stops += [{"stop_texts": (decode(list(range(start, end))),)} for start, end in [(41, 42), (42, 44), (42, 47)]]
    async with opened() as (engine, _):
        for stop in stops:
            request, heard = replace(PLAIN, prompt=[40, 40], max_tokens=9, **stop), []
            plain, streamed = await generate_all(engine, [request, replace(request, on_tokens=heard.extend)])
            assert plain == streamed and heard == plain.tokens and plain.finish != "length"

"""The engine's contract on a real vLLM server, against plain transformers and peft."""

import asyncio
import ipaddress
import stat
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
from tiny_models import stock_logprobs, stock_model
from vllm_support import SECOND_EOS, decoder, generate_all, open_engine

from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.rollouts.engine import Continuation, Request
from weightloop.rollouts.model.adapter import Adapter
from weightloop.rollouts.vllm.config import VllmSettings
from weightloop.rollouts.vllm.errors import VllmError
from weightloop.verifiers.base import InputError

pytestmark = pytest.mark.vllm

# Longer than a block of vLLM's prefix cache.
PROMPT = [(7 * index) % 250 + 8 for index in range(300)]
PLAIN = Request(PROMPT, max_tokens=24, adapter=None, seed=0, temperature=1.0, stop_ids=frozenset())


@pytest.fixture
def live(live_vllm):
    """Retries would hide a request that kills the server."""
    before = server_processes(live_vllm)
    yield live_vllm
    assert all(process.is_running() for process in before)


def sample(live, *requests):
    return live.run(generate_all(live.engine, requests))


def gap(model, request, completion):
    tokens = [*request.prompt, *completion.tokens]
    expected = stock_logprobs(model, tokens, range(len(request.prompt), len(tokens)), request.temperature or 1.0)
    return (expected.detach() - torch.tensor(completion.logprobs)).abs().max().item()


def server_processes(live):
    warden = next(child for child in psutil.Process().children() if live.source.name in child.cmdline())
    return warden.children(recursive=True)


def socket_of(live):
    return Path(next(word for word in server_processes(live)[0].cmdline() if word.startswith("--uds="))[6:])


@pytest.mark.parametrize("adapted", [False, True])
def test_logprobs_match_peft_at_each_temperature_in_one_batch(live, adapters, tmp_path, adapted, record_property):
    adapter = adapters[0] if adapted else None
    requests = [replace(PLAIN, adapter=adapter, temperature=temperature) for temperature in (0, 0.5, 1, 1.5)]
    model = stock_model(live.source, adapter, tmp_path)
    worst = max(gap(model, *pair) for pair in zip(requests, sample(live, *requests), strict=True))
    record_property("gap", worst)
    assert worst < 1e-3


def test_more_prompt_tokens_than_one_step_takes_can_be_sampled_with_seeds(live):
    requests = [replace(PLAIN, prompt=[8 + seed, *PROMPT * 3], max_tokens=2, seed=seed) for seed in range(24)]
    assert [len(completion.tokens) for completion in sample(live, *requests)] == [2] * 24


def test_many_prompts_can_be_scored_in_one_batch(live, adapters):
    items = [Continuation(PROMPT[: 1 + index], PROMPT[index : 2 * index + 1]) for index in range(32)]
    for adapter in (None, adapters[0]):
        expected = asyncio.run(EmbeddedEngine(live.source.load(), decoder(live.source)).score(items, adapter))
        assert live.run(live.engine.score(items, adapter)) == [pytest.approx(row, abs=1e-3) for row in expected]


def test_scores_match_peft_up_to_a_full_context(live, adapters, tmp_path, record_property):
    full = (PROMPT * 4)[: live.engine.context_length]
    items = [Continuation(PROMPT, [9]), Continuation([9], PROMPT[:30]), Continuation(full[:-5], full[-5:])]
    model = stock_model(live.source, adapters[0], tmp_path)
    *scores, empty = live.run(live.engine.score([*items, Continuation(PROMPT, [])], adapters[0]))
    assert empty == []
    for item, scored in zip(items, scores, strict=True):
        tokens = [*item.context, *item.tokens]
        expected = stock_logprobs(model, tokens, range(len(item.context), len(tokens))).detach()
        record_property("gap", (expected - torch.tensor(scored)).abs().max().item())
        assert scored == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_new_version_meets_neither_old_weights_nor_their_cached_prompt(live, adapters, tmp_path, record_property):
    first, second = (replace(PLAIN, adapter=adapter) for adapter in adapters[:2])
    sample(live, first)
    (completion,) = sample(live, second)
    assert gap(stock_model(live.source, second.adapter, tmp_path / "new"), second, completion) < 1e-3
    stale = gap(stock_model(live.source, first.adapter, tmp_path / "old"), second, completion)
    record_property("stale_gap", stale)
    assert stale > 0.1


def test_the_base_model_and_more_versions_than_the_server_holds_can_be_in_flight(live, adapters, tmp_path):
    requests = [replace(PLAIN, adapter=adapter, seed=seed) for seed in range(2) for adapter in [*adapters, None]]
    for index, (request, completion) in enumerate(zip(requests, sample(live, *requests), strict=True)):
        assert gap(stock_model(live.source, request.adapter, tmp_path / str(index)), request, completion) < 1e-3


@pytest.mark.parametrize(("old", "new"), [(".layers.", ".blocks."), ("q_proj", "query")])
def test_an_adapter_with_renamed_keys_is_refused(live, adapters, old, new):
    renamed = Adapter(adapters[0].config, {key.replace(old, new): t for key, t in adapters[0].tensors.items()})
    with pytest.raises(InputError, match="no such inner layer"):
        sample(live, replace(PLAIN, adapter=renamed))


def test_seeds_reach_the_server_and_the_models_own_sampling_settings_do_not(live):
    seeds = [0, 1, 2, -1, 2**64]
    first = [completion.tokens for completion in sample(live, *(replace(PLAIN, seed=seed) for seed in seeds))]
    assert len(set(map(tuple, first))) == len(seeds)
    assert [sample(live, replace(PLAIN, seed=seed))[0].tokens for seed in seeds] == first


def test_the_models_own_end_tokens_stop_nothing(live):
    completions = sample(live, *(replace(PLAIN, prompt=[9], max_tokens=200, temperature=2, seed=s) for s in range(12)))
    assert {(len(completion.tokens), completion.finish) for completion in completions} == {(200, "length")}
    assert any(SECOND_EOS in completion.tokens for completion in completions)


def test_it_stops_where_the_embedded_engine_does(live, adapters):
    decode = decoder(live.source)
    greedy = replace(PLAIN, adapter=adapters[0], temperature=0, max_tokens=40)
    tokens = sample(live, greedy)[0].tokens
    texts = [text for start in range(38) if "\ufffd" not in (text := decode(tokens[start : start + 2]))]
    across_the_prompt = decode([PROMPT[-1], tokens[0]])
    requests = [
        greedy,
        replace(greedy, stop_ids=frozenset({tokens[0]})),
        replace(greedy, stop_ids=frozenset({tokens[9]}), max_tokens=tokens.index(tokens[9]) + 1),
        replace(greedy, stop_ids=frozenset({tokens[9]}), stop_texts=(decode(tokens[9:10]),)),
        replace(greedy, stop_texts=(across_the_prompt,)),
        replace(greedy, stop_texts=("one", "two", "three", "four", texts[0])),
        *(replace(greedy, stop_texts=(text,)) for text in texts),
    ]
    expected = asyncio.run(generate_all(EmbeddedEngine(live.source.load(), decode), requests))
    completions = sample(live, *requests)
    assert [(c.tokens, c.finish) for c in completions] == [(c.tokens, c.finish) for c in expected]
    assert [c.logprobs for c in completions] == [pytest.approx(c.logprobs, abs=1e-3) for c in expected]
    assert {completion.finish for completion in completions} == {"length", "stop_id", "stop_text"}


def test_the_context_can_be_filled_and_not_exceeded(live):
    prompt = (PROMPT * 4)[: live.engine.context_length - 3]
    assert len(sample(live, replace(PLAIN, prompt=prompt, max_tokens=3))[0].tokens) == 3
    with pytest.raises(ValueError, match="do not fit a context of 1024"):
        sample(live, replace(PLAIN, prompt=prompt, max_tokens=4))


def test_nobody_else_can_reach_the_server(live):
    assert stat.S_IMODE(socket_of(live).parent.stat().st_mode) == 0o700
    for process in server_processes(live):
        for connection in process.net_connections("inet"):
            assert ipaddress.ip_address(connection.laddr.ip).is_loopback, connection


@asynccontextmanager
async def as_url(socket):
    """The same server, as if the user had started it on a port."""

    async def copy(reader, writer):
        try:
            while data := await reader.read(1 << 16):
                writer.write(data)
        finally:
            writer.close()

    async def relay(reader, writer):
        answers, questions = await asyncio.open_unix_connection(socket)
        await asyncio.gather(copy(reader, questions), copy(answers, writer), return_exceptions=True)

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"


def test_a_users_server_is_checked_and_then_used(live, adapters, tmp_path):
    request = replace(PLAIN, adapter=adapters[1], temperature=0.7)

    async def scenario():
        async with as_url(socket_of(live)) as url:
            with pytest.raises(VllmError, match="--max-lora-rank 32"):
                await open_engine(VllmSettings(urls=[url]), live.source, tmp_path, lora_rank=32).__aenter__()
            async with open_engine(VllmSettings(urls=[url]), live.source, tmp_path) as engine:
                return await generate_all(engine, [request])

    (completion,) = live.run(scenario())
    assert gap(stock_model(live.source, request.adapter, tmp_path / "peft"), request, completion) < 1e-3


def test_a_killed_engine_is_restarted_and_its_requests_give_the_same_tokens(live_vllm, adapters):
    live = live_vllm
    requests = [replace(PLAIN, adapter=adapters[0], seed=seed, max_tokens=100) for seed in range(4)]
    expected = sample(live, *requests)
    before = server_processes(live)

    async def scenario():
        core = next(process for process in before if "EngineCor" in process.name())
        core.suspend()
        running = asyncio.create_task(generate_all(live.engine, requests))
        await asyncio.sleep(0.2)
        core.kill()
        return await running

    assert [completion.tokens for completion in live.run(scenario())] == [completion.tokens for completion in expected]
    assert not any(process.is_running() for process in before)
